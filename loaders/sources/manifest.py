"""A row for each image: a CSV, TSV or JSON Lines file, a list file, a DataFrame, or a Hugging Face Dataset."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

from ..errors import BadImageError
from . import columns
from .columns import SAMPLED_ROWS, ArrowColumn
from .csv_rows import find_header, long_cells
from .encoded import BYTES, Encoded
from .list_labels import labels_of
from .locations import kind_of, split_archive
from .named_files import locate
from .path_list import check_size, parse_list
from .remote.transport import get_file
from .roots import InArchive, root_at
from .source import Found, Source, Wanted
from .spreadsheet import Sheet, as_labels, read_csv, read_jsonl
from .text_file import decode_text, pieces_of, read_bytes
from .urls import is_url, joined, parent, shown, without_query


def find_in_file(location: str, wanted: Wanted) -> Found:
    """What it holds decides whether it is a table or a list, wherever it lies."""
    title = shown(location)
    if without_query(location).lower().endswith(".json"):
        raise ValueError(f"{title} is not read. Give it as a DataFrame, or as JSON Lines in a .jsonl file.")
    text, folder = decode_text(_bytes_of(location, wanted), title, wanted.encoding), _folder_of(location)
    folder = folder if wanted.root is None else wanted.root
    with long_cells():
        if kind_of(location) == "jsonl":
            sheet = read_jsonl(text, title, wanted)
        elif header := find_header(text, title, wanted):
            sheet = read_csv(text, title, header, wanted)
        else:
            return _in_list(text, title, folder, wanted)
    del text  # before the paths are made, which take as much
    return _in_sheet(sheet, title, folder, wanted)


def column_names(location: str, wanted: Wanted) -> list[str]:
    """Of a CSV's header, or of the first lines of JSON Lines. A list has none."""
    title = shown(location)
    text = decode_text(_bytes_of(location, wanted), title, wanted.encoding)
    if kind_of(location) == "jsonl":
        return read_jsonl(next(pieces_of(text), ""), title, wanted).names
    with long_cells():
        header = find_header(text, title, Wanted())
    return [name.strip() for name in header.cells] if header else []


def _in_list(text: str, title: str, folder: str, wanted: Wanted) -> Found:
    root = root_at(folder, title, wanted)
    listed = parse_list(text, title, [root])
    if not listed.names:
        raise ValueError(f"{title} is empty. Give at least one image.")
    return Found(locate(listed.names, root, title, wanted), *labels_of(listed, title, wanted))


def _in_sheet(sheet: Sheet, title: str, folder: str, wanted: Wanted) -> Found:
    if not sheet.count_of_rows:
        raise ValueError(f"{title} has no rows. Give at least one image.")
    table = sheet.columns

    def labels(name: str) -> list[Any]:
        if sheet.delimiter:
            return as_labels(table[name], sheet.delimiter, wanted.classes or ())
        return [sys.intern(value) if isinstance(value, str) else value for value in table[name]]

    chosen = columns.choose(title, sheet.names, wanted, lambda name: _holds_images(table.get(name, ())))
    found = columns.targets_of(title, sheet.count_of_rows, {name: labels(name) for name in chosen.labels}, wanted, {})
    doubts = [*found.doubts, *columns.unread_labels(title, sheet.names, chosen, wanted)]
    fields = {name: table[column] for name, column in chosen.fields.items()}
    return Found(locate(table[chosen.image], folder, title, wanted), found.labels, found.classes, doubts, fields)


def is_table(value: object) -> bool:
    return hasattr(type(value), "columns") or hasattr(type(value), "column_names")


def find_in_table(table: Any, wanted: Wanted) -> Found:
    if isinstance(table, Mapping):
        raise TypeError(f"That holds the splits {list(table)}. Give one of them, such as data[{next(iter(table))!r}].")
    if not hasattr(table, "__len__"):
        raise TypeError(f"A {type(table).__name__} cannot be read by index. Give its files, by path or address.")
    if not len(table):
        raise ValueError(f"The {type(table).__name__} has no rows. Give at least one image.")
    return _in_arrow(table, wanted) if hasattr(type(table), "column_names") else _in_frame(table, wanted)


def _in_frame(frame: Any, wanted: Wanted) -> Found:
    """Of pandas or Polars. Rows count by their place, whatever the frame's own index says."""
    title, key_of = f"the {type(frame).__name__}", {str(key): key for key in frame.columns}

    def values(name: str, rows: Any = frame) -> list[Any]:
        return rows[key_of[name]].to_list()

    names = list(map(str, frame.columns))
    chosen = columns.choose(title, names, wanted, lambda name: _holds_images(values(name, frame.head(SAMPLED_ROWS))))
    found = columns.targets_of(title, len(frame), {name: values(name) for name in chosen.labels}, wanted, {})
    source = _source(values(chosen.image), type(frame).__name__, wanted)
    found = found._replace(doubts=[*found.doubts, *columns.unread_labels(title, names, chosen, wanted)])
    return Found(source, *found, {name: values(column) for name, column in chosen.fields.items()})


def _in_arrow(given: Any, wanted: Wanted) -> Found:
    """A pyarrow Table, or a Hugging Face Dataset, whose `select`, `filter` and `shuffle` only note some rows."""
    title, table, rows, schema = f"the {type(given).__name__}", given, None, getattr(given, "schema", None)
    if hasattr(given, "features"):
        table, schema = given.data, given.features.arrow_schema
        rows = None if given._indices is None else given._indices.column(0).to_numpy()

    def column(name: str) -> ArrowColumn:
        return ArrowColumn(table, name, rows)

    def labels(name: str) -> Any:
        return columns.values_of(table.column(name) if rows is None else table.column(name).take(rows))

    names = columns.class_names(schema)
    chosen = columns.choose(title, table.column_names, wanted, lambda name: _holds_images(column(name)), list(names))
    found = columns.targets_of(title, len(given), {name: labels(name) for name in chosen.labels}, wanted, names)
    source = _source(column(chosen.image), type(given).__name__, wanted)
    found = found._replace(doubts=[*found.doubts, *columns.unread_labels(title, table.column_names, chosen, wanted)])
    return Found(source, *found, {name: column(each) for name, each in chosen.fields.items()})


def _source(cells: Any, title: str, wanted: Wanted) -> Source:
    """Paths, unless any row holds the bytes themselves."""
    paths = []
    for row in range(len(cells)):
        cell = cells[row]
        if isinstance(cell, BYTES) or (isinstance(cell, Mapping) and cell.get("bytes") is not None):
            return Encoded(title, cells, len(cells), wanted.root or "")
        paths.append(cell.get("path") if isinstance(cell, Mapping) else cell)
    return locate(paths, wanted.root or "", title, wanted)


def _holds_images(cells: Any) -> bool:
    return any(columns.is_image(cells[row]) for row in range(min(len(cells), SAMPLED_ROWS)))


def _bytes_of(location: str, wanted: Wanted) -> bytes:
    archive, inside = split_archive(location)
    if not inside:
        if is_url(location):
            return get_file(location).data
        check_size(location)
        return read_bytes(location)
    root = InArchive(archive, "", wanted)
    if not root.has_file(inside):
        raise FileNotFoundError(f"{root.title} has no member {inside}.")
    try:
        return root.archive.member(root.rows[root.spelled(inside)]).read()
    except BadImageError as error:  # on_error is for images, so its advice would mislead
        raise ValueError(f"{error.path}: {error.reason}.") from None


def _folder_of(location: str) -> str:
    archive, inside = split_archive(location)
    if not inside:
        return parent(location)
    path, mark, query = archive.partition("?") if is_url(archive) else (archive, "", "")
    return joined(path, parent(inside)) + mark + query
