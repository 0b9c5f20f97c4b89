"""The manual's pages, and the blocks of code in them."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
README, DOCS = ROOT / "README.md", sorted(ROOT.glob("docs/**/*.md"))
PAGES = [README, ROOT / "results/README.md", ROOT / "datasets/README.md", *DOCS]
# A block whose first line is a comment with a file's name is that file, which a command then uses.
FILE = re.compile(r"^```\w+\n(# ([\w.]+\.(?:py|yml))\n.*?)^```\n", re.DOTALL | re.MULTILINE)


def text_of(page):
    return page.read_text(encoding="utf-8")


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def files_in(page):
    return {name: content for content, name in FILE.findall(text_of(page))}


def blocks_in(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", text_of(page), re.DOTALL | re.MULTILINE)
