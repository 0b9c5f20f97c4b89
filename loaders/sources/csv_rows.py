"""Split a CSV or TSV into rows, and find its header."""

from __future__ import annotations

import csv
import io
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any, NamedTuple

from .columns import IMAGE_NAMES, is_image, is_label_name, same
from .folder import EXTENSIONS
from .source import Wanted
from .text_file import pieces_of

DELIMITERS = ",\t;|"
MAX_TITLE_ROWS = 20
HEADER_WITHIN = 1 << 22  # characters
# R writes headings such as `file.name`.
FILE_NAME = re.compile(r"\S*\.(?!(?:name|path|file|id|url)$)[a-z]\w{1,4}|\S*/\S*\d\S*|\S+/\S+/\S+", re.IGNORECASE)

_LONGEST_CELL = 2**31 - 1  # the most that Windows allows
_LIMIT_LOCK = threading.RLock()


class QuoteError(ValueError):
    pass


class Header(NamedTuple):
    delimiter: str
    rows_above: int
    cells: list[str]


@contextmanager
def long_cells() -> Iterator[None]:
    """The csv module's limit on a cell is one for the whole program, so it is put back."""
    with _LIMIT_LOCK:
        limit = csv.field_size_limit(_LONGEST_CELL)
        try:
            yield
        finally:
            csv.field_size_limit(limit)


def rows_of(text: str, delimiter: str, title: str, **options: Any) -> Iterator[tuple[int, list[str]]]:
    """Those that are not blank, with their line numbers."""
    lines = (line for piece in pieces_of(text) for line in io.StringIO(piece, newline=""))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, **{"strict": True, **options})
    start = 1
    try:
        for row in reader:
            if any(map(str.strip, row)):
                yield start, row
            start = reader.line_num + 1
    except csv.Error as error:
        raise QuoteError(f"{title}, line {start}: a quote there is misplaced or never closed ({error}).") from None


def find_header(text: str, title: str, wanted: Wanted) -> Header | None:
    """The row that names the most columns. None if the text is only a list of paths, with or without a heading."""
    names = [*([wanted.image] if wanted.image else IMAGE_NAMES), *wanted.labels, *wanted.fields]
    candidates, starts_with_data = [], False
    for delimiter in DELIMITERS:
        numbered = rows_of(text[:HEADER_WITHIN], delimiter, title, strict=False)
        rows = [row for _, row in islice(numbered, 2 * MAX_TITLE_ROWS)]
        data_widths = set()
        for at, row in enumerate(rows[: MAX_TITLE_ROWS + 1]):
            if any(map(is_image, row)):
                starts_with_data |= not at
                data_widths.add(len(row))
                continue
            named = sum(any(same(cell, name) for cell in row) for name in names)
            named += not wanted.labels and any(map(is_label_name, row))
            if len(row) in data_widths or (data_widths and not named):
                continue
            is_header = _is_header(row, rows[at + 1 :], is_named=named > 0)
            if is_header or wanted.names_columns:
                # Where no name is known, the fullest row is the likeliest, and the error lists its cells.
                score = named, is_header, sum(bool(cell.strip()) for cell in row), -at
                candidates.append((score, Header(delimiter, at, row)))
    score, header = max(candidates, key=lambda candidate: candidate[0], default=((0, False, 0, 0), None))
    if header and (score[0] or not starts_with_data):
        return header
    if wanted.names_columns:
        raise ValueError(f"{title} has no header. Name its columns in a first line, such as `image,label`.")
    return None


def _is_header(row: list[str], below: list[list[str]], *, is_named: bool) -> bool:
    if len(row) == 1:  # above ids. Paths may be followed by anything that a list allows
        text = " ".join(cell for each in below for cell in each).lower()
        return is_named and not any(each in text for each in EXTENSIONS)
    if is_named:
        return not below or any(len(each) > 1 for each in below)
    if not below or len(below[0]) != len(row) or row[0].startswith("#"):
        return False
    if not any(map(str.strip, row[1:])):  # a title, which a spreadsheet pads with empty cells, or its `sep=,`
        return False
    # A row whose path is mistyped or left out must not pass for a header. pandas calls a column without a name 0.
    above = [cell.strip() for cell, value in zip(row, below[0], strict=True) if is_image(value)]
    return bool(above) and (above[0] == "0" or not (re.search(r"^$|\d|^#", above[0]) or FILE_NAME.fullmatch(above[0])))
