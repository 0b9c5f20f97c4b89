"""Parquet and Arrow files as a source.

pyarrow reads each file once. Where an image's bytes lie in the file as they are, their range is noted, and pyarrow is
not needed to load it. The images of a compressed column are unpacked into the cache.
"""

from __future__ import annotations

import json
import os
import threading
from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext, suppress
from functools import cache, partial
from itertools import chain
from typing import Any

import numpy as np

from ..migrations.indexes import is_table_current
from . import columns, inflation, path_labels, stoppable
from .blobs import Blob, RemoteBlob, open_locally
from .cache_entry import HAS_CREDENTIALS
from .columns import ArrowColumn, Chosen
from .copies import Arrays, Unpacked
from .index import Indexed, index_all, narrow
from .members import MAX_INFLATED_BYTES, TOO_LARGE, Absent, Member, Shards
from .named_files import locate
from .source import Found, Item, Source, Wanted
from .spreadsheet import as_labels
from .table_bytes import ArrowInput, FileBytes, Finder, as_stream, copied
from .targets import Targets
from .urls import is_url, parent, shown

ROWS_AT_ONCE = 16
READ_BYTES = 1 << 20
MAX_RATIO = 8  # encoded images hardly compress, so a large page or record batch of them stays well below it
MAX_KEPT_RATIO = 64  # text compresses far better
MANY_ROWS = 1_000_000  # a file with more must hold images in proportion
MAX_ROWS_IN_A_BYTE, MAX_ROWS_OF_AN_IMAGE = 100, 1000
NO_BYTES = -1  # as a size


class Rows:
    def __init__(self, indexed: Indexed, named: Source | None) -> None:
        self._indexed, self._named = indexed, named  # the second has the rows that give a path in place of bytes
        self._offsets, self._sizes = indexed.arrays["offset"], indexed.arrays["size"]

    def __len__(self) -> int:
        return len(self._sizes)

    def __getitem__(self, row: int) -> Item:
        name = f"{self._indexed.blob.name}#{row}"
        if (size := self._sizes.item(row)) != NO_BYTES:
            return Member.of(name, self._indexed, self._offsets.item(row), size)
        return self._named[row] if self._named else Absent(name, "its image is null")


def find_in_tables(locations: Sequence[str], kind: str, wanted: Wanted) -> Found:
    try:
        import pyarrow as pa
    except ImportError:
        raise ValueError(f'Reading {shown(locations[0])} needs pyarrow, which the "parquet" extra installs.') from None

    partitions = [path_labels.partitions_of(shown(location)) for location in locations]
    keys = sorted({key for each in partitions for key in each})
    settings = kind, wanted.image, wanted.labels, wanted.fields, keys
    scan = partial(_scan, kind, wanted, keys)
    indexes = index_all(locations, scan, settings, wanted.downloads, is_table_current, _compressed_bytes)
    tables = [pa.ipc.open_stream(pa.py_buffer(each.arrays.pop("columns"))).read_all() for each in indexes]
    title, (chosen, names) = indexes[0].blob.name, _notes(tables[0])
    shards, is_remote = [], any(isinstance(each.blob, RemoteBlob) for each in indexes)
    for location, indexed, table in zip(locations, indexes, tables, strict=True):
        if _notes(table) != (chosen, names):
            raise ValueError(f"{indexed.blob.name} has other columns or class names than {title}. Give them apart.")
        paths, named = table.column("path"), None
        if paths.null_count < len(paths):
            root = parent(location) if wanted.root is None else wanted.root
            named = locate(paths.to_pylist(), root, indexed.blob.name, wanted)
            is_remote |= getattr(named, "is_remote", False)
        shards.append(Rows(indexed, named))
    for key in {*chosen.labels, *chosen.fields.values()} & {*keys}:
        values = pa.array(as_labels([each.get(key, "") for each in partitions], ",", wanted.classes or ()))
        tables = [
            table if f".{key}" in table.column_names else table.append_column(f".{key}", pa.repeat(value, len(table)))
            for table, value in zip(tables, values, strict=True)
        ]
    try:
        whole = pa.concat_tables([table.drop_columns("path") for table in tables], promote_options="permissive")
    except pa.ArrowException as error:
        raise ValueError(f"The columns of {title} and the other files differ in type: {error}") from None
    if not (count := sum(map(len, shards))):
        raise ValueError(f"{title} has no rows. Give at least one image.")
    labels = {name: columns.values_of(whole.column(f".{name}")) for name in chosen.labels}
    fields = {name: ArrowColumn(whole, f".{column}") for name, column in chosen.fields.items()}
    if labels:
        targets = columns.targets_of(title, count, labels, wanted, names)
    else:
        targets = _by_path([each.blob.name for each in indexes], list(map(len, shards)), kind, partitions, wanted)
        if not targets.doubts and targets.labels[0] < 0:
            targets = targets._replace(doubts=columns.unread_labels(title, _column_names(tables[0]), chosen, wanted))
    return Found(Shards(shards, is_remote=is_remote), *targets, fields)


def _by_path(
    files: list[str], counts: list[int], kind: str, partitions: list[dict[str, str]], wanted: Wanted
) -> Targets:
    found = path_labels.of_containers(files, counts, kind, wanted.classes)
    differing = [key for key, value in partitions[0].items() if any(each.get(key) != value for each in partitions)]
    if differing and found.labels[0] < 0:
        doubt = f"All images of {files[0]} and the other files get the label -1. Their folders give the column "
        return found._replace(doubts=[f"{doubt}{differing[0]!r}: if that is the target, pass label={differing[0]!r}."])
    return found


def _notes(table: Any) -> tuple[Chosen, dict[str, list[str]]]:
    chosen, names = json.loads(table.schema.metadata[b"notes"])
    return Chosen(*chosen), names


def _column_names(table: Any) -> list[str]:
    return json.loads(table.schema.metadata[b"names"])


def _compressed_bytes(blob: Blob) -> int:
    """Of the images in a Parquet file, by its footer. The scan says what is wrong with any other file."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    with suppress(pa.ArrowException, OSError), blob.open() as file:
        about = pq.ParquetFile(pa.PythonFile(file, mode="r")).metadata
        columns = map(about.schema.column, range(about.num_columns))
        binary = [
            at for at, each in enumerate(columns) if (each.physical_type, each.converted_type) == ("BYTE_ARRAY", "NONE")
        ]
        chunks = (about.row_group(group).column(at) for group in range(about.num_row_groups) for at in binary)
        return sum(each.total_uncompressed_size for each in chunks if each.compression != "UNCOMPRESSED")
    return 0


def _scan(kind: str, wanted: Wanted, partitions: list[str], blob: Blob, unpacked: Unpacked) -> Arrays:
    import pyarrow as pa

    with open_locally(blob) as file:
        try:
            return _scan_bytes(kind, wanted, partitions, blob.name, FileBytes(file, blob.size), unpacked)
        except (pa.ArrowException, OSError) as error:
            if isinstance(error, OSError) and (error.errno or type(error) is not OSError):
                raise
            cause = str(error).splitlines()[0][:200]
            raise ValueError(f"{blob.name} is cut short or damaged, or is not {kind.title()}: {cause}") from None


def _scan_bytes(
    kind: str, wanted: Wanted, partitions: list[str], title: str, data: FileBytes, unpacked: Unpacked
) -> Arrays:
    import pyarrow as pa
    import pyarrow.parquet as pq

    file = pa.PythonFile(source := ArrowInput(data), mode="r")
    if kind == "parquet":
        reader = pq.ParquetFile(file, buffer_size=READ_BYTES, pre_buffer=False)
        schema = reader.schema_arrow
    else:
        is_stream = data[:6] != b"ARROW1"
        parts = list(inflation.record_batches(data, is_stream=is_stream))
        reader = (pa.ipc.open_stream if is_stream else pa.ipc.open_file)(file)
        schema = reader.schema
    names = columns.class_names(schema)
    with_bytes = [field.name for field in schema if _has_bytes(field.type)]
    chosen = columns.choose(title, schema.names, wanted, with_bytes.__contains__, list(names), partitions)
    others = [name for name in dict.fromkeys([*chosen.labels, *chosen.fields.values()]) if name in schema.names]
    read = list({chosen.image, *others})
    if kind == "parquet":
        parts = list(inflation.pages(data, reader.metadata, [chosen.image]))
        largest = _largest(chain(parts, inflation.pages(data, reader.metadata, others)), title)
        count = sum(reader.metadata.row_group(at).num_rows for at in range(reader.num_row_groups))
        # Each row may repeat a dictionary's value, and that may fill its page.
        at_once = min(ROWS_AT_ONCE, max(1, 4 * MAX_INFLATED_BYTES // largest))
        batches = reader.iter_batches(at_once, columns=read, use_threads=False)
    else:
        largest, count = _largest(parts, title), sum(max(0, part.rows) for part in parts)
        batches = reader if is_stream else map(reader.get_batch, range(reader.num_record_batches))
    row_bytes = sum(part.packed for part in parts if part.rows)
    if chosen.image in with_bytes and count > max(MANY_ROWS, MAX_ROWS_IN_A_BYTE * row_bytes):
        raise _too_few_images(title, count)

    rows = _RowList(title, count, len(data), Finder(title, data, unpacked, MAX_INFLATED_BYTES))
    with _turn_for_large_parts(os.getpid()) if largest > MAX_INFLATED_BYTES else nullcontext():
        for batch in batches:
            batch.select(read).validate(full=True)  # pyarrow ends the process at a damaged offset
            rows.add_images(batch.column(chosen.image), source.origins() if kind == "arrow" else [])
            # The columns of a record batch share one buffer, so to keep a label would be to keep every image.
            rows.add_others(batch.select(others) if kind == "parquet" else copied(batch.select(others)))
            del batch  # before the next is read
    rest = pa.Table.from_batches(rows.others) if rows.others else schema.empty_table()
    notes = json.dumps([chosen, {name: names[name] for name in chosen.labels if name in names}])
    table = pa.table({"path": pa.array(rows.paths, pa.string()), **{f".{name}": rest.column(name) for name in others}})
    table = table.combine_chunks().replace_schema_metadata({"notes": notes, "names": json.dumps(schema.names)})
    offsets, sizes = np.array(rows.ranges, np.int64).reshape(-1, 2).T
    arrays = {"offset": narrow(offsets), "size": narrow(sizes), "columns": np.frombuffer(as_stream(table), np.uint8)}
    if any(path and is_url(path.strip()) and shown(path.strip()) != path.strip() for path in rows.paths):
        arrays[HAS_CREDENTIALS] = np.empty(0)
    return arrays


class _RowList:
    """What is kept of a file's rows. It refuses a file that would fill the memory with them."""

    def __init__(self, title: str, count: int, file_size: int, finder: Finder) -> None:
        self.ranges, self.paths, self.others = array("q"), list[str | None](), list[Any]()
        self._title, self._count, self._finder = title, count, finder
        self._room = max(MAX_INFLATED_BYTES, MAX_KEPT_RATIO * file_size)
        self._images: set[object] = set()  # the first different ones
        self._enough = count // MAX_ROWS_OF_AN_IMAGE if count > MANY_ROWS else 0

    def add_images(self, column: Any, origins: list[tuple[int, Any]]) -> None:
        for data, path in _images(column, self._title):
            stoppable.check()
            row = len(self.paths)
            place = (0, NO_BYTES) if data is None else (self._finder.offset_of(data, row, origins), data.size)
            self.ranges.extend(place)
            self.paths.append(path)
            if path:
                self._take_room(len(path))
            if len(self._images) < self._enough:
                self._images.add(path or (place if place[1] > 0 else None))
                if row > max(MANY_ROWS // 10, MAX_ROWS_OF_AN_IMAGE * len(self._images)):
                    raise _too_few_images(self._title, self._count)

    def add_others(self, batch: Any) -> None:
        self._take_room(batch.nbytes)
        self.others.append(batch)

    def _take_room(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            raise ValueError(f"{self._title} has a table of labels, fields and paths, and {TOO_LARGE}.")


def _too_few_images(title: str, count: int) -> ValueError:
    return ValueError(
        f"{title} has {count:,} rows, whose images are nearly all null, empty or repeats. Check image=, leave such "
        f"rows out, or write files of at most {MANY_ROWS:,} rows, which is the limit for them."
    )


@cache
def _turn_for_large_parts(process: int) -> threading.Lock:
    """Each is read whole, so only one file that has any is indexed at a time. A forked child needs its own lock."""
    return threading.Lock()


def _largest(parts: Iterable[inflation.Part], title: str) -> int:
    """Each is inflated whole, so one over the limit is refused before any is."""
    largest = 1
    for name, packed, inflated, _ in parts:
        if inflated > max(MAX_INFLATED_BYTES, MAX_RATIO * packed):
            raise ValueError(
                f"{title} has {name} of {packed:,} bytes, and {TOO_LARGE}. If no value is that large, write the file "
                "without compression, or with fewer rows at a time."
            )
        largest = max(largest, inflated)
    return largest


def _has_bytes(kind: Any) -> bool:
    import pyarrow as pa

    return ("binary" in str(kind) and not pa.types.is_nested(kind)) or (
        pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0
    )


def _images(column: Any, title: str) -> Iterator[tuple[Any, str | None]]:
    """Each row's bytes as an Arrow buffer, or else its path, or neither."""
    import pyarrow as pa

    rows: Iterable[int | None] = range(len(column))
    if pa.types.is_dictionary(column.type):  # decoding it would copy a value for each row that has it
        rows, column = (index.as_py() for index in column.indices), column.dictionary
    if pa.types.is_nested(column.type) and not _has_bytes(column.type):
        raise ValueError(f"The images of {title} must be encoded bytes, paths or ids, not {column.type}.")
    data, paths = (column, None) if _has_bytes(column.type) else (None, column)
    if pa.types.is_struct(column.type):
        parts = dict(zip((field.name for field in column.type), column.flatten(), strict=True))
        data, paths = parts["bytes"], parts.get("path")
    for row in rows:
        if row is None:
            yield None, None
        elif data is not None and data[row].is_valid:
            yield data[row].as_buffer(), None
        else:
            yield None, str(paths[row].as_py()) if paths is not None and paths[row].is_valid else None
