"""Write a table as CSV or xlsx, so that text stays text and a missing value reads "n/a"."""

from __future__ import annotations

import csv
import math
import os
from collections.abc import Iterable, Sequence
from itertools import chain, islice
from numbers import Real
from pathlib import Path
from typing import TextIO

from .addresses import refuse_as_output
from .atomic_write import replacing

XLSX_ROWS = 1_048_576
FORMULA_STARTS = ("=", "+", "-", "@")

Row = Sequence[object]


def check_path(path: str | os.PathLike[str]) -> Path:
    """Refuse, before any work is done, a path that `write` could not save to. Makes its folder."""
    refuse_as_output(os.fspath(path))
    path = Path(path).expanduser().absolute()
    if path.suffix.lower() not in (".csv", ".xlsx"):
        raise ValueError(f"{path}: the name must end in .csv or .xlsx.")
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Give the name of a file.")
    path.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(path.parent, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
        raise PermissionError(f"{path} can't be written. Choose another place.")
    return path


def write(path: str | os.PathLike[str], header: Sequence[str], rows: Iterable[Row]) -> None:
    """Save in the format that the suffix names. An earlier file is replaced only once the new one is whole."""
    path = check_path(path)
    with replacing(path) as temporary:
        if path.suffix.lower() == ".xlsx":
            write_xlsx(temporary, header, rows)
        else:
            with open_csv(temporary) as file:
                append_csv(file, chain([header], rows))


def open_csv(path: Path) -> TextIO:
    return path.open("w", encoding="utf-8", newline="")


def append_csv(file: TextIO, rows: Iterable[Row]) -> None:
    """Text is quoted and numbers are not. Spreadsheets run formulas even so, hence the apostrophe before one."""
    csv.writer(file, quoting=csv.QUOTE_NONNUMERIC).writerows(
        [f"'{c}" if isinstance(c, str) and c.lstrip().startswith(FORMULA_STARTS) else c for c in map(cell, row)]
        for row in rows
    )
    file.flush()


def write_xlsx(path: Path, header: Sequence[str], rows: Iterable[Row]) -> None:
    """Rows past a sheet's limit go on in another sheet."""
    import xlsxwriter

    rows = iter(rows)
    with path.open("wb") as file:
        book = xlsxwriter.Workbook(file, {"constant_memory": True})
        bold = book.add_format({"bold": True})
        ahead = list(islice(rows, 1))
        while ahead or not book.worksheets():
            sheet = book.add_worksheet()
            sheet.freeze_panes(1, 0)
            sheet.set_row(0, None, bold)
            for x, name in enumerate(header):
                sheet.set_column(
                    x, x, max([len(name), *(min(len(str(c)), 40) for r in ahead for c in r[x : x + 1])]) + 3
                )
            for y, row in enumerate(chain([header], ahead, islice(rows, XLSX_ROWS - 2))):
                for x, value in enumerate(map(cell, row)):
                    if not isinstance(value, str):
                        sheet.write(y, x, value)
                    elif value.startswith("<r>") and value.endswith("</r>"):
                        # XlsxWriter would take it for its own XML.
                        sheet.write_rich_string(y, x, value[0], value[1], value[2:])
                    else:
                        sheet.write_string(y, x, value)
            ahead = list(islice(rows, 1))
        try:
            book.close()
        except xlsxwriter.exceptions.FileCreateError as error:
            raise OSError(str(error)) from error


def cell(value: object) -> str | Real:
    if isinstance(value, Real):
        return value if math.isfinite(value) else "n/a"
    # A file name that is not UTF-8 holds surrogates, which neither format can store.
    return "n/a" if value is None else str(value).encode(errors="backslashreplace").decode()
