"""Read CSV, TSV and JSON Lines, as spreadsheets and scripts save them, into columns."""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain, islice, repeat
from typing import Any, NamedTuple

from .columns import SAMPLED_ROWS, is_image, may_be_chosen
from .csv_rows import Header, QuoteError, rows_of
from .source import Wanted
from .targets import number_in
from .text_file import pieces_of
from .texts import JsonValues, Texts

REMEMBERED_LABELS = 1 << 15  # equal cells then share one object

_NO_VALUE = re.compile(r"#?N/?A|nan|null|none|#[A-Z/0]+[!?]", re.IGNORECASE)
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+(?:[eE][-+]?\d+)?")
_RULE = re.compile(r"[-: ]*")  # under the header of a table in Markdown
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


class Sheet(NamedTuple):
    names: list[str]
    columns: dict[str, Texts]  # only those that may be chosen
    count_of_rows: int
    delimiter: str | None = None  # with one, all cells are text


def read_jsonl(text: str, title: str, wanted: Wanted) -> Sheet:
    rows = _objects(text, title)
    first = list(islice(rows, SAMPLED_ROWS))
    with_images = {name for row in first for name, value in row.items() if is_image(value)}
    names: dict[str, None] = {}
    columns: dict[str, Texts] = {}
    count = 0
    for row in chain(first, rows):
        if not row.keys() <= names.keys():
            for name in (name for name in row if name not in names):
                names[name] = None
                if name in with_images or may_be_chosen(name, wanted):
                    columns[name] = JsonValues(repeat(None, count))
        for name, column in columns.items():
            column.append(row.get(name))
        count += 1
    return Sheet(list(names), columns, count)


def _objects(text: str, title: str) -> Iterator[dict[str, Any]]:
    lines = (line for piece in pieces_of(text) for line in io.StringIO(piece, newline=None))
    for number, line in enumerate(lines, 1):
        if line.strip():
            try:
                row = json.loads(line)
            except (ValueError, RecursionError):
                row = None
            if not isinstance(row, dict):
                raise ValueError(f"{title}, line {number}: it is not a JSON object. Each line must hold one.")
            yield row


def read_csv(text: str, title: str, header: Header, wanted: Wanted) -> Sheet:
    try:
        return _sheet(_body(text, title, header), header, wanted)
    except QuoteError:
        if header.delimiter != "\t":
            raise
        return _sheet(_body(text, title, header, quoting=csv.QUOTE_NONE), header, wanted)  # as many TSVs are meant


def _sheet(rows: Iterator[list[str]], header: Header, wanted: Wanted) -> Sheet:
    names, first = [name.strip() for name in header.cells], list(islice(rows, SAMPLED_ROWS))
    kept = [
        (at, Texts())
        for at, name in enumerate(names)
        if may_be_chosen(name, wanted) or any(is_image(row[at]) for row in first)
    ]
    count = 0
    for row in chain(first, rows):
        for at, column in kept:
            column.append(row[at])
        count += 1
    return Sheet(names, {names[at]: column for at, column in kept}, count, header.delimiter)


def _body(text: str, title: str, header: Header, **options: Any) -> Iterator[list[str]]:
    """Each row has at least the header's cells."""
    width, delimiter = len(header.cells), header.delimiter
    for number, row in islice(rows_of(text, delimiter, title, **options), header.rows_above + 1, None):
        if len(row) > width and any(map(str.strip, row[width:])):
            raise ValueError(
                f"{title}, line {number}: it has {len(row)} cells, and the header has {width}. "
                f"Put quotes around a cell that holds {delimiter!r}."
            )
        is_comment = len(row) == 1 and row[0].startswith(("# ", "##", "\x1a"))  # the last ends a file from DOS
        is_rule = delimiter == "|" and all(map(_RULE.fullmatch, row))
        # Files that were joined repeat the header, and with it their byte order mark.
        is_header = row[1:] == header.cells[1:] and row[0].strip('\ufeff"') == header.cells[0]
        if not (is_comment or is_rule or is_header):
            yield row + [""] * (width - len(row))


def as_labels(cells: Sequence[str], delimiter: str, classes: Sequence[str]) -> list[Any]:
    """Numbers if all are, apart from gaps. Otherwise names, among which `None` is one more."""
    comma, known = "." if _has_decimal_commas(cells, delimiter) else ",", set(classes)

    def is_gap(text: str) -> bool:
        return not text or (bool(_NO_VALUE.fullmatch(text)) and text not in known)

    @lru_cache(REMEMBERED_LABELS)
    def number(cell: str) -> Any:
        return None if is_gap(cell.strip()) else number_in(cell.replace(",", comma))

    @lru_cache(REMEMBERED_LABELS)
    def name(cell: str) -> str | None:
        return None if is_gap(text := cell.strip()) and text.lower() != "none" else text

    numbers = []
    for cell in cells:
        if isinstance(value := number(cell), str):
            return list(map(name, cells))
        numbers.append(value)
    return numbers


def _has_decimal_commas(cells: Sequence[str], delimiter: str) -> bool:
    """`1,234` may be a thousand and more, unless semicolons divide the cells. Beside `0,5`, so may `1.234`."""
    if delimiter == "," or any("." in cell for cell in cells):
        return False
    found = filter(_DECIMAL_COMMA.fullmatch, map(str.strip, cells))
    return any(delimiter == ";" or not _THOUSANDS.fullmatch(text) for text in found)
