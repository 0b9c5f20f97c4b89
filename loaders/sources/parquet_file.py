"""Parquet and Arrow files as a source.

pyarrow reads each file once. Where an image's bytes lie in the file as they are, their range is noted, and pyarrow is
not needed to load it. The images of a compressed column are unpacked into the cache.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import xxhash

from . import columns, inflation, path_labels
from .blobs import Blob, RemoteBlob
from .columns import ArrowColumn, Chosen
from .index import HAS_CREDENTIALS, Arrays, Indexed, Unpacked, index_all, narrow
from .members import MAX_INFLATED_BYTES, TOO_LARGE, Absent, Member, Shards
from .named_files import locate
from .source import Found, Item, Source, Wanted
from .spreadsheet import as_labels
from .targets import Targets
from .urls import is_url, parent, shown

ROWS_AT_ONCE = 16
MAX_RATIO = 8  # encoded images hardly compress, so a large page or record batch of them stays well below it
MAX_KEPT_RATIO = 64  # text compresses far better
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
    indexes = index_all(locations, partial(_scan, kind, wanted, keys), settings, wanted.downloads)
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


def _scan(kind: str, wanted: Wanted, partitions: list[str], blob: Blob, unpacked: Unpacked) -> Arrays:
    import pyarrow as pa

    with blob.mapped() as mapped:
        try:
            return _scan_mapped(
                kind, wanted, partitions, blob.name, _Finder(blob.name, mapped, pa.py_buffer(mapped), unpacked)
            )
        except (pa.ArrowException, OSError) as error:
            if isinstance(error, OSError) and error.errno:
                raise
            cause = str(error).splitlines()[0][:200]
            raise ValueError(f"{blob.name} is cut short or damaged, or is not {kind.title()}: {cause}") from None


def _scan_mapped(kind: str, wanted: Wanted, partitions: list[str], title: str, finder: _Finder) -> Arrays:
    import pyarrow as pa
    import pyarrow.parquet as pq

    if kind == "parquet":
        reader = pq.ParquetFile(finder.buffer, pre_buffer=False)
        schema = reader.schema_arrow
    else:
        is_stream = finder.mapped[:6] != b"ARROW1"
        reader = (pa.ipc.open_stream if is_stream else pa.ipc.open_file)(finder.buffer)
        schema = reader.schema
    names = columns.class_names(schema)
    with_bytes = [field.name for field in schema if _has_bytes(field.type)]
    chosen = columns.choose(title, schema.names, wanted, with_bytes.__contains__, list(names), partitions)
    others = [name for name in dict.fromkeys([*chosen.labels, *chosen.fields.values()]) if name in schema.names]
    read = list({chosen.image, *others})
    if kind == "parquet":
        largest = _largest(inflation.pages(finder.mapped, reader.metadata, read), title)
        # Each row may repeat a dictionary's value, and that may fill its page.
        rows = min(ROWS_AT_ONCE, max(1, 4 * MAX_INFLATED_BYTES // largest))
        batches = reader.iter_batches(rows, columns=read, use_threads=False)
    else:
        _largest(inflation.record_batches(finder.buffer, is_stream=is_stream), title)
        batches = reader if is_stream else map(reader.get_batch, range(reader.num_record_batches))

    ranges: list[tuple[int, int]] = []
    paths, kept, kept_bytes = [], [], 0
    for batch in batches:
        batch.select(read).validate(full=True)  # pyarrow ends the process at a damaged offset
        kept.append(batch.select(others))
        kept_bytes += kept[-1].nbytes
        for data, path in _images(batch.column(chosen.image), title):
            ranges.append((0, NO_BYTES) if data is None else (finder.offset_of(data, len(ranges)), data.size))
            paths.append(path)
            kept_bytes += len(path or "")
            if kept_bytes > max(MAX_INFLATED_BYTES, MAX_KEPT_RATIO * finder.buffer.size):
                raise ValueError(f"{title} has a table of labels, fields and paths, and {TOO_LARGE}.")
    rest = pa.Table.from_batches(kept) if kept else schema.empty_table()
    notes = json.dumps([chosen, {name: names[name] for name in chosen.labels if name in names}])
    table = pa.table({"path": pa.array(paths, pa.string()), **{f".{name}": rest.column(name) for name in others}})
    table, sink = table.combine_chunks().replace_schema_metadata({"notes": notes}), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    offsets, sizes = np.array(ranges, np.int64).reshape(-1, 2).T
    arrays = {"offset": narrow(offsets), "size": narrow(sizes), "columns": np.frombuffer(sink.getvalue(), np.uint8)}
    if any(path and is_url(path.strip()) and shown(path.strip()) != path.strip() for path in paths):
        arrays[HAS_CREDENTIALS] = np.empty(0)
    return arrays


def _largest(parts: Iterable[inflation.Part], title: str) -> int:
    """Each is inflated whole, so one over the limit is refused before any is."""
    largest = 1
    for name, packed, inflated in parts:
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

    rows = range(len(column))
    if pa.types.is_dictionary(column.type):  # decoding it would copy a value for each row that has it
        rows, column = column.indices.to_pylist(), column.dictionary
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


class _Finder:
    """Looks for each value in the file's own bytes. Any place with equal bytes is right, whatever the encoding."""

    def __init__(self, title: str, mapped: Any, buffer: Any, unpacked: Unpacked) -> None:
        self.mapped, self.buffer = mapped, buffer
        self._title, self._unpacked = title, unpacked
        self._position: int | None = 0  # None once a value was not there, since each such search reads the whole file
        self._known: dict[bytes, int] = {}  # a dictionary holds equal values once

    def offset_of(self, value: Any, row: int) -> int:
        if 0 <= (offset := value.address - self.buffer.address) <= self.buffer.size - value.size:
            return offset  # Arrow's format is read without a copy
        data = value.to_pybytes()
        if (key := xxhash.xxh3_128_digest(data)) not in self._known:
            self._known[key] = self._search(data, row)
        return self._known[key]

    def _search(self, data: bytes, row: int) -> int:
        if self._position is not None:
            offset = self._position + 4  # Parquet puts the length before each
            if (
                self.mapped[offset : offset + len(data)] == data
                or (offset := self.mapped.find(data, self._position)) >= 0
            ):
                self._position = offset + len(data)
                return offset
        if len(data) > MAX_INFLATED_BYTES:
            raise ValueError(f"{self._title}#{row}: {TOO_LARGE}.")
        self._position = None
        return self._unpacked.add(data)
