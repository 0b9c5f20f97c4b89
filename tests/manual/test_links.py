"""No link in the docs is broken, and the README leads to every page."""

import re

import pytest

from .pages import DOCS, PAGES, README, ROOT, name_of


def links(page):
    """The file and the heading of each link, except those to the web."""
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8"))
    return [((page.parent / target).resolve() if target else page, heading) for target, heading in found]


def headings(page):
    prose = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    titles = re.findall(r"^#+ (.+)", prose, re.MULTILINE)
    return [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=name_of)
def test_links_lead_somewhere(page):
    broken = [
        f"{path.name}#{heading}"
        for path, heading in links(page)
        if not path.exists() or (heading and heading not in headings(path))
    ]
    assert not broken


def test_the_readme_lists_every_page():
    assert not set(DOCS) - {path for path, _ in links(README)}


def test_every_page_that_the_code_names_exists():
    sources = [path for folder in ("loaders", "bench") for path in (ROOT / folder).rglob("*.[pch]*") if path.is_file()]
    texts = [path.read_bytes() for path in [*sources, ROOT / "Makefile"] if path.suffix != ".pyc"]
    named = {ROOT / name.decode() for text in texts for name in re.findall(rb"docs/[\w/-]+\.md", text)}
    assert named and named <= set(DOCS)
