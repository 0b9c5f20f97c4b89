"""A table with a row for each image: a CSV, TSV or JSON Lines file, a DataFrame, or a Hugging Face Dataset."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..errors import BadImageError
from . import columns
from .archives import open_whole
from .columns import ArrowColumn
from .encoded import BYTES, Encoded
from .local import read
from .locations import kind_of, split_archive
from .named_files import locate
from .path_list import MAX_LIST_BYTES
from .remote.transport import get
from .source import Found, Source, Wanted
from .spreadsheet import as_labels, read_csv, read_jsonl
from .text_file import decode_text
from .urls import is_url, joined, parent, shown, without_query

SAMPLED_ROWS = 20


def find_in_file(location: str, wanted: Wanted) -> Found:
    title = shown(location)
    if without_query(location).lower().endswith(".json"):
        raise ValueError(f"{title} is not read. Give it as a DataFrame, or as JSON Lines in a .jsonl file.")
    data, folder = _contents(location, wanted)
    text = decode_text(data, title)
    sheet = read_jsonl(text, title) if kind_of(location) == "jsonl" else read_csv(text, title, wanted)
    if not sheet.columns or not sheet.columns[0]:
        raise ValueError(f"{title} has no rows. Give at least one image.")
    table = dict(zip(sheet.names, sheet.columns, strict=True))
    chosen = columns.choose(title, sheet.names, wanted, lambda name: _holds_images(table[name]))
    labels = {name: table[name] for name in chosen.labels}
    if sheet.delimiter:
        labels = {name: as_labels(cells, sheet.delimiter, wanted.classes or ()) for name, cells in labels.items()}
    images = table[chosen.image]
    found = columns.targets_of(title, len(images), labels, wanted, {})
    source = locate(images, folder if wanted.root is None else wanted.root, title, wanted)
    return Found(source, *found, {name: table[column] for name, column in chosen.fields.items()})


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


def _contents(location: str, wanted: Wanted) -> tuple[bytes, str]:
    """The file's bytes, and the folder that it lies in."""
    archive, inside = split_archive(location)
    try:
        if not inside:
            return get(location).data if is_url(location) else read(location, MAX_LIST_BYTES), parent(location)
        opened = open_whole(archive, wanted.downloads)
        row = next((row for row in range(len(opened.keys)) if opened.path(row) == inside), None)
        if row is None:
            raise FileNotFoundError(f"{opened.name} has no member {inside}.")
        path, mark, query = archive.partition("?") if is_url(archive) else (archive, "", "")
        return opened.member(row).read(), joined(path, parent(inside)) + mark + query
    except BadImageError as error:  # on_error is for images, so its advice would mislead
        raise ValueError(f"{error.path}: {error.reason}.") from None
