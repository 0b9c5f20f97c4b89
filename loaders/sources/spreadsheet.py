"""Read CSV, TSV and JSON Lines, as spreadsheets and scripts save them, into columns."""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from .columns import IMAGE_NAMES, LABEL_NAMES, is_image, same
from .source import Wanted
from .targets import number_in

MAX_TITLE_ROWS = 20
_DELIMITERS = ",\t;|"
_NO_VALUE = re.compile(r"#?N/?A|nan|null|none|#[A-Z/0]+[!?]", re.IGNORECASE)
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+(?:[eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


class Sheet(NamedTuple):
    names: list[str]
    columns: list[list[Any]]
    delimiter: str | None = None  # with one, all cells are text


def read_jsonl(text: str, title: str) -> Sheet:
    rows = []
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if line.strip():
            try:
                row = json.loads(line)
            except (ValueError, RecursionError):
                row = None
            if not isinstance(row, dict):
                raise ValueError(f"{title}, line {number}: it is not a JSON object. Each line must hold one.")
            rows.append(row)
    names = list(dict.fromkeys(name for row in rows for name in row))
    return Sheet(names, [[row.get(name) for row in rows] for name in names])


def read_csv(text: str, title: str, wanted: Wanted) -> Sheet:
    delimiter, skipped, header = _find_header(text, title, wanted)
    try:
        rows = list(_rows(text, delimiter, title))
    except ValueError:
        if delimiter != "\t":
            raise
        rows = list(_rows(text, delimiter, title, quoting=csv.QUOTE_NONE))  # many TSVs give quotes no meaning
    body = []
    for number, row in rows[skipped + 1 :]:
        if any(cell.strip() for cell in row[len(header) :]):
            raise ValueError(
                f"{title}, line {number}: it has {len(row)} cells, and the header has {len(header)}. "
                f"Put quotes around a cell that holds {delimiter!r}."
            )
        if row != header:  # as in files that were joined
            body.append(row + [""] * (len(header) - len(row)))
    return Sheet([name.strip() for name in header], [[row[at] for row in body] for at in range(len(header))], delimiter)


def as_labels(cells: Sequence[str], delimiter: str, classes: Sequence[str]) -> list[Any]:
    """Numbers if all are, apart from gaps. Otherwise names, among which `None` is one more."""
    texts = {cell: cell.strip() for cell in set(cells)}
    gaps = {cell for cell, text in texts.items() if _NO_VALUE.fullmatch(text) and text not in classes}
    comma = "." if _has_decimal_commas(list(texts.values()), delimiter) else ","
    meaning = {cell: None if cell in gaps else number_in(text.replace(",", comma)) for cell, text in texts.items()}
    if any(isinstance(value, str) for value in meaning.values()):
        gaps = {cell for cell in gaps if texts[cell].lower() != "none"}
        meaning = {cell: None if cell in gaps else text or None for cell, text in texts.items()}
    return [meaning[cell] for cell in cells]


def _has_decimal_commas(texts: list[str], delimiter: str) -> bool:
    """`1,234` may be a thousand and more, unless semicolons divide the cells. Beside `0,5`, so may `1.234`."""
    found = list(filter(_DECIMAL_COMMA.fullmatch, texts))
    if delimiter == "," or not found or any("." in text for text in texts):
        return False
    return delimiter == ";" or not all(map(_THOUSANDS.fullmatch, found))


def _rows(text: str, delimiter: str, title: str, **options: Any) -> Iterator[tuple[int, list[str]]]:
    """Those that are not blank, with their line numbers."""
    lines = io.StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, **{"strict": True, **options})
    start = 1
    try:
        for row in reader:
            if any(cell.strip() for cell in row):
                yield start, row
            start = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"{title}, line {start}: a quote there is misplaced or never closed ({error}).") from None


def _find_header(text: str, title: str, wanted: Wanted) -> tuple[str, int, list[str]]:
    """The delimiter, the number of rows above the header, and the header: the row that names the most columns."""
    names = [*([wanted.image] if wanted.image else IMAGE_NAMES), *(wanted.labels or LABEL_NAMES), *wanted.fields]
    candidates, starts_with_data = [], False
    for delimiter in _DELIMITERS:
        rows = islice(_rows(text[:100_000], delimiter, title, strict=False), MAX_TITLE_ROWS + 1)
        for at, (_, row) in enumerate(rows):
            if any(map(is_image, row)):
                starts_with_data |= not at
                continue
            named = sum(any(same(cell, name) for cell in row) for name in names)
            filled = sum(bool(cell.strip()) for cell in row)
            # Where no name is known, the fullest row is the likeliest, and the error lists its cells.
            candidates.append(((named, filled, -at), delimiter, at, row))
    if not candidates or (starts_with_data and not any(score[0] for score, *_ in candidates)):
        raise ValueError(f"{title} has no header. Name its columns in a first line, such as `image,label`.")
    return max(candidates, key=lambda candidate: candidate[0])[1:]
