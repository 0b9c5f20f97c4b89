"""Read a text file that lists images."""

from __future__ import annotations

import csv
import os
import re
import sys
from pathlib import Path

import charset_normalizer

from .folder import EXTENSIONS

MAX_LIST_BYTES = 2 << 30
_FIRST_CELL = re.compile(rf'(.*?(?:{"|".join(map(re.escape, EXTENSIONS))})"?)(?: *[,;\t]| +-?\d+$)', re.IGNORECASE)


def read_list(path: str) -> list[str]:
    """The paths in a text file, one to a line. A relative one starts from the file's own folder."""
    if os.path.getsize(path) > MAX_LIST_BYTES:
        raise ValueError(f"{path} is over {MAX_LIST_BYTES >> 30} GiB, the limit for a list of paths.")
    text = read_text(path)
    if sys.getfilesystemencoding() == "ascii":  # a bare C locale, under which the names on disk are still UTF-8
        text = os.fsdecode(text.encode())
    folder = os.path.join(os.path.dirname(path), "")
    names = [name for line in text.splitlines() if (name := _cell(line)) and not name.startswith("# ")]
    if any(name.lower().endswith(EXTENSIONS) for name in names):
        # A title or a column's heading has no extension, and is no file.
        while not names[0].lower().endswith(EXTENSIONS) and not os.path.isfile(os.path.join(folder, names[0])):
            del names[0]
    elif names and not os.path.isfile(os.path.join(folder, names[0])):
        raise ValueError(f"{path} lists no images. It should hold one path on each line, not {names[0][:60]!r}.")
    return [name if os.path.isabs(name) else folder + name.removeprefix("./") for name in names]


def read_text(path: str | os.PathLike[str]) -> str:
    """A text file as editors, spreadsheets and PowerShell save it."""
    encodings = ["utf_8", "utf_16", "cp1252"]
    match = charset_normalizer.from_bytes(Path(path).read_bytes(), cp_isolation=encodings, threshold=10).best()
    if match is None:
        raise ValueError(f"{os.fspath(path)} is not a text file. Save it as UTF-8.")
    return str(match)


def _cell(line: str) -> str:
    """One path, without the quotes and the other cells that a spreadsheet puts around it."""
    name = line.strip(" \t,;\x1a\N{NO-BREAK SPACE}\N{ZERO WIDTH NO-BREAK SPACE}")
    plain = name.lower().endswith(EXTENSIONS) and not ("," in name or ";" in name or "\t" in name)
    if not plain and (row := _FIRST_CELL.match(name)):
        name = row[1]
    if name.startswith('"') and name.endswith('"'):
        name = next(csv.reader([name]))[0].strip()
    return name.replace("\\", "/")
