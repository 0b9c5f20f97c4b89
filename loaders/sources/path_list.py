"""Read a text file that lists images.

Every line is a path, a comment or a heading, or else an error that gives its number. A name may itself hold spaces and
commas, so where a line can be read in two ways, the files on disk decide. A plain path is taken without a look.
"""

from __future__ import annotations

import csv
import os
import re
import sys
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from .csv_rows import FILE_NAME, long_cells
from .folder import EXTENSIONS
from .roots import Folder, Root, with_slashes
from .text_file import pieces_of, read_text
from .texts import Texts
from .urls import shown_within

MAX_LIST_BYTES = 2 << 30
MAX_HEADINGS = 20
SAMPLED_ROWS = 100  # how many rows are looked for on disk to learn how a list is laid out
BETWEEN_CELLS = "\0"

_DELIMITERS = "\t,;|"
_BLANK = " \t,;\x1a\N{NO-BREAK SPACE}\N{ZERO WIDTH NO-BREAK SPACE}"
_SEPARATOR = re.compile(r"[\s,;|]")
_IN_A_TITLE = r"(?<=[\s*]\.)\w+ +[^\d\s#]"  # as in "All .jpg files"
_QUERY = r"""(?:\?[^\s,;|"']*(?![^\s"']))?"""  # a comma may be the query's own, so none may follow it
_ENDINGS = "|".join(each[1:] for each in EXTENSIONS)
_EXTENSION = rf"""\.(?!{_IN_A_TITLE})(?:{_ENDINGS}){_QUERY}(?:\s*"|')?(?=[\s,;|]|$)"""
_IMAGE = re.compile(_EXTENSION, re.IGNORECASE)
_REST_OF_NAME = re.compile(rf" (?! *#)[^\t,;|]*{_EXTENSION}", re.IGNORECASE)
_NUMBERS = re.compile(r"(?:[-+]?\.?\d[\d.]*(?:[eE][-+]?\d+)?\s+)+")
_BEFORE_PATH = re.compile(rf".*[\t,;|]|{_NUMBERS.pattern}")
_DATA_STRUCTURE = re.compile(r"""[\[{(]+\s*["']""")
_SPREADSHEET_ERROR = re.compile(r"#(?:N/A|[A-Z/0]+[!?])")
_NO_VALUE = re.compile(rf"|NA|[Nn]a[Nn]|NULL|null|None|{_SPREADSHEET_ERROR.pattern}")
_COMMENT = re.compile(rf"\s(?!{_SPREADSHEET_ERROR.pattern})#.*")


class Listed(NamedTuple):
    names: Texts
    others: Texts  # each row's other cells, with BETWEEN_CELLS between them
    cells_before: int  # how many of those come before the path
    delimiter: str
    heading: str  # the last


class Row(NamedTuple):
    number: int
    line: str


class Column(NamedTuple):
    """Where the path is, in a table with other cells before it. Spaces can only set off numbers."""

    delimiter: str
    position: int

    def cell(self, line: str) -> str:
        if self.delimiter == " ":
            *before, rest = line.split(maxsplit=self.position)
            return rest if len(before) == self.position and _NUMBERS.fullmatch(" ".join([*before, ""])) else ""
        return "".join(_cells(line, self.delimiter)[self.position : self.position + 1])

    def cells_before(self, line: str) -> list[str]:
        return _cells(line, self.delimiter)[: self.position]

    def others(self, line: str, rest: str) -> list[str]:
        """`rest` is what follows the path in its own cell."""
        if self.delimiter == " ":
            return [*line.split()[: self.position], *_cells_after(rest)]
        cells = _cells(_COMMENT.sub("", line), self.delimiter)
        return [*cells[: self.position], *_cells_after(rest), *cells[self.position + 1 :]]


def read_list(path: str, *, try_working_directory: bool = False) -> list[str]:
    """The paths in a text file, one to a line. A relative one starts from the file's own folder."""
    roots = [Folder(os.path.dirname(path)), *[Folder("")] * try_working_directory]

    def located(name: str) -> str:
        found = (root for root in roots if try_working_directory and root.has_file(name))
        return next(found, roots[0]).path(name)

    check_size(path)
    with long_cells():
        return [located(with_slashes(name)) for name in parse_list(read_text(path), path, roots).names]


def check_size(path: str) -> None:
    if os.path.getsize(path) > MAX_LIST_BYTES:
        raise ValueError(f"{path} is over {MAX_LIST_BYTES >> 30} GiB, the limit for a list of images.")


def parse_list(text: str, title: str, roots: Sequence[Root]) -> Listed:
    if sys.getfilesystemencoding() == "ascii":  # a bare C locale, under which the names on disk are still UTF-8
        text = os.fsdecode(text.encode())
    return _ListFile(title, text, roots).read()


class _ListFile:
    def __init__(self, title: str, text: str, roots: Sequence[Root]) -> None:
        self._title, self._text, self._roots = title, text, roots
        self._has_masks = any(len(_IMAGE.findall(row.line)) > 1 for row in islice(self._rows(), SAMPLED_ROWS))
        self._whole_names = 0  # names that seemed to start with another cell, but are files as they stand

    def read(self) -> Listed:
        headings, names, others = self._headings(), Texts(), Texts()
        sample = list(islice(self._rows(), len(headings), len(headings) + SAMPLED_ROWS))
        if not sample:
            return Listed(names, others, 0, ",", "")
        if _DATA_STRUCTURE.match(start := _up_to_extension(sample[0].line.strip(_BLANK))) and not self._exists(start):
            raise self._error(sample[0], "is JSON or Python. Read the file yourself, and give its paths as a list")
        column = self._column(sample, headings)
        self._check_headings(headings, sample[0], column)
        if len(sample) == 1 and len(_IMAGE.findall(sample[0].line)) > 2:
            raise self._error(sample[0], "names several images. Put each on a line of its own")
        repeated = {row.line for row in headings}  # as in files that were joined
        extensions = any(_IMAGE.search(row.line) for row in sample)
        for row in islice(self._rows(), len(headings), None):
            if self._has_masks and not column and row.line[0] in _DELIMITERS:  # the mask must not take the path's place
                raise self._no_image(row)
            name, rest = (column.cell(row.line) if column else row.line).strip(_BLANK), ""
            if not name.lower().endswith(EXTENSIONS) or _SEPARATOR.search(name):
                if row.line in repeated:
                    continue
                name, rest = self._name(row, name, column, extensions)
            names.append(name)
            others.append(BETWEEN_CELLS.join(column.others(row.line, rest) if column else _cells_after(rest)))
        heading = headings[-1].line if headings else ""
        return Listed(names, others, column.position if column else 0, _delimiter(sample[0], column), heading)

    def _rows(self) -> Iterator[Row]:
        lines = (line for piece in pieces_of(self._text) for line in piece.splitlines())
        for number, line in enumerate(lines, 1):
            if (name := line.strip(_BLANK)) and (name[0] not in '#"' or not self._is_comment(Row(number, name))):
                yield Row(number, line)

    def _is_comment(self, row: Row) -> bool:
        text = row.line.removeprefix('"')
        if not text.startswith("#") or _SPREADSHEET_ERROR.match(text):
            return False
        if text.startswith(("# ", "##")):
            return True
        start = _up_to_extension(row.line)
        if self._exists(start):
            return False
        if _IMAGE.search(start) and _BEFORE_PATH.match(start):
            raise self._error(row, "may be a comment or a row. Put a space after the #, or take it away")
        return True

    def _headings(self) -> list[Row]:
        """The rows above the first that names an image or any other file."""
        rows: list[Row] = []
        for row in self._rows():
            if _IMAGE.search(row.line.strip(_BLANK)) or self._exists(_unquoted(row.line.strip(_BLANK))):
                return rows
            if len(rows) == MAX_HEADINGS:
                break
            rows.append(row)
        if rows:
            raise ValueError(
                f"{self._title}, line {rows[0].number}: the file does not start with a list of images. "
                f"It should hold one path on each line, not {shown_within(rows[0].line.strip(_BLANK))[:60]!r}. "
                "If it is a table of ids, name their column with image=."
            )
        return rows

    def _column(self, sample: list[Row], headings: list[Row]) -> Column | None:
        """None if the rows start with their paths."""
        first = sample[0]
        start = _up_to_extension(first.line.strip(_BLANK))
        if not _IMAGE.search(start):
            return None
        column = _column_of(first.line)
        before = [cell for row in sample for cell in column.cells_before(row.line)] if column else []
        if any(map(_IMAGE.search, before)):
            return None
        if not _SEPARATOR.search(start):  # the path is first, or only empty cells come before it
            return column if any(before) or self._has_masks else None
        starts = [_up_to_extension(row.line.strip(_BLANK)) for row in sample]
        if any(map(self._exists, starts)):
            return None
        if column is None:
            words = start.split(" ")
            if any(self._exists(" ".join(words[at:])) for at in range(1, min(len(words), 10))):
                raise self._error(first, "has words before its path. Put the path first, or a comma before it")
            return None
        cells = [_up_to_extension(column.cell(row.line)) for row in sample]
        headed = column.delimiter != " " and any(column.cell(row.line) for row in headings[-1:])
        if headed or column.delimiter == "\t" or any(map(self._exists, cells)):
            return column
        if all(map(_IMAGE.search, cells)):
            raise self._error(
                first, f"names no file, nor does {shown_within(cells[0])!r}. Paths start from the list's folder"
            )
        return None

    def _check_headings(self, headings: list[Row], first: Row, column: Column | None) -> None:
        """A row whose path is mistyped or left out must not pass for a heading."""
        extension = os.path.splitext(_up_to_extension(first.line.strip(_BLANK)))[1].rstrip("\"'")
        delimiter = _delimiter(first, column)
        at, in_table = column.position if column else 0, False
        for row in headings:
            cells = _cells(row.line, delimiter)
            name = "".join(cells[at : at + 1])
            if not re.search(r"\w", row.line) or self._is_folder(row.line.strip()):  # as `find` prints
                continue
            is_row = in_table and (_NO_VALUE.fullmatch(name) or re.search(r"\d", name))
            path_like = FILE_NAME.fullmatch(word := name[:300].partition(" ")[0]) and re.search(r"[^\W\d]", word)
            if is_row or path_like or self._exists(name + extension) or not _IMAGE.search(first.line.strip(_BLANK)):
                raise self._no_image(row)
            in_table = len(cells) == len(_cells(first.line, delimiter)) and bool(name) and (at > 0 or any(cells[1:]))

    def _name(self, row: Row, cell: str, column: Column | None, extensions: bool) -> tuple[str, str]:
        """The path at the start of `cell`, without its quotes, and whatever follows it."""
        found = _IMAGE.search(cell)
        if not found:
            name = _unquoted(cell)
            if name and (not extensions or self._exists(name) or self._is_folder(name)):
                return name, ""
            raise self._no_image(row)
        name = _unquoted(cell[: found.end()])
        if rest := _REST_OF_NAME.match(cell, found.end()):  # `a.jpg (1).jpg`, or an image and then its mask
            if self._exists(whole := _unquoted(cell[: rest.end()])):
                return whole, cell[rest.end() :]
            if not (self._exists(name) and self._exists(_unquoted(rest[0].split()[-1]))):
                raise self._error(row, "is neither one file nor an image and its mask. Correct or remove it")
        if not column and self._whole_names < SAMPLED_ROWS and (before := _BEFORE_PATH.match(name)):
            if self._exists(name):
                self._whole_names += 1
            elif self._exists(name[before.end() :].strip(' "')):
                raise self._error(row, "has something before its path, unlike other rows. Put the path first")
        return name, cell[found.end() :]

    def _exists(self, name: str) -> bool:
        return any(root.has_file(with_slashes(name)) for root in self._roots)

    def _is_folder(self, name: str) -> bool:
        return any(root.has_folder(with_slashes(name)) for root in self._roots)

    def _no_image(self, row: Row) -> ValueError:
        return self._error(row, "names no image. Correct it, or put `# ` before it")

    def _error(self, row: Row, problem: str) -> ValueError:
        return ValueError(f"{self._title}, line {row.number}: {shown_within(row.line.strip())[:80]!r} {problem}.")


def _delimiter(first: Row, column: Column | None) -> str:
    return column.delimiter if column else next((each for each in "\t;,|" if each in first.line), ",")


def _cells_after(rest: str) -> list[str]:
    """Spaces divide numbers and paths, but not the words of a name."""
    if not rest or not (rest := _COMMENT.sub("", rest).strip(" ")):
        return []
    if rest[0] in _DELIMITERS:
        return _cells(rest[1:], rest[0])
    words = rest.split()
    if words[1:] and not any(_IMAGE.search(word) or _NUMBERS.fullmatch(f"{word} ") for word in words):
        words = [rest.strip()]
    return list(map(_unquoted, words))


def _column_of(line: str) -> Column | None:
    """Where the first image would be, if what comes before it is other cells."""
    for delimiter in _DELIMITERS:
        position = next((at for at, cell in enumerate(_cells(line, delimiter)) if _IMAGE.search(cell)), 0)
        if position:
            return Column(delimiter, position)
    numbers = _NUMBERS.match(line.strip())
    return Column(" ", len(numbers[0].split())) if numbers else None


def _cells(line: str, delimiter: str) -> list[str]:
    if '"' not in line:
        return [cell.strip() for cell in line.split(delimiter)]
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]


def _up_to_extension(text: str) -> str:
    found = _IMAGE.search(text)
    return _unquoted(text[: found.end()] if found else text)


def _unquoted(name: str) -> str:
    if len(name) > 1 and name[0] == name[-1] and name[0] in "\"'" and name[0] not in name[1:-1].replace('""', ""):
        return name[1:-1].replace('""', '"').strip()
    return name
