"""Learn how far the parts of a Parquet or Arrow file inflate, before pyarrow is given them.

pyarrow sets aside whatever a page or a record batch says that it needs, and has no way to ask first. So those sizes are
read here, from Parquet's Thrift headers and from Arrow's flatbuffers. A damaged one raises ArrowInvalid.
"""

from __future__ import annotations

import struct
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from . import stoppable

_TRUE, _FALSE, _BYTE, _DOUBLE, _BINARY, _STRUCT = 1, 2, 3, 7, 8, 12  # of Thrift's compact protocol
_INTEGERS = 4, 5, 6
_PAGE_KIND, _PAGE_INFLATED, _PAGE_PACKED = 1, 2, 3
_DATA_HEADERS = {0: 5, 3: 8}  # for each kind of data page, the field whose first value counts the page's values
_MESSAGES = {2: "a dictionary", 3: "a record batch"}  # of Arrow's MessageHeader
_OLD_COMPRESSION = b"ARROW:experimental_compression"  # how version 4 of the format says so


class Part(NamedTuple):
    name: str
    packed: int
    inflated: int
    rows: int = 0  # none, for a dictionary


def pages(data: Any, metadata: Any, columns: Collection[str]) -> Iterator[Part]:
    """Those of a Parquet file that are read for `columns`. The footer's sums of their sizes are not relied on."""
    import pyarrow as pa

    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        for chunk in map(group.column, range(group.num_columns)):
            if not any(f"{chunk.path_in_schema}.".startswith(f"{column}.") for column in columns):
                continue
            name, left = f"a page of the column {chunk.path_in_schema}", chunk.num_values
            at = min(chunk.dictionary_page_offset or chunk.data_page_offset, chunk.data_page_offset)
            while left > 0:
                stoppable.check()
                try:
                    header, at = _thrift_struct(data, at)
                    part = Part(name, header[_PAGE_PACKED], header[_PAGE_INFLATED])
                    if not 0 <= part.packed <= len(data) - at:
                        raise ValueError
                    if field := _DATA_HEADERS.get(header[_PAGE_KIND]):
                        part = part._replace(rows=header[field][1])
                        left -= part.rows
                except (LookupError, TypeError, ValueError, RecursionError):
                    raise pa.ArrowInvalid(f"{name} has no valid header") from None
                at += part.packed
                yield part


def _thrift_struct(data: Any, at: int) -> tuple[dict[int, Any], int]:
    """Its integers and structs by field, and where it ends. A page's header holds no lists or maps."""
    found: dict[int, Any] = {}
    field = 0
    while mark := data[at]:
        kind, field, at = mark & 15, field + (mark >> 4), at + 1
        if mark < 16:
            field, at = _signed(data, at)
        if kind in _INTEGERS:
            found[field], at = _signed(data, at)
        elif kind == _STRUCT:
            found[field], at = _thrift_struct(data, at)
        elif kind == _BINARY:
            at = sum(_varint(data, at))
        else:
            at += {_TRUE: 0, _FALSE: 0, _BYTE: 1, _DOUBLE: 8}[kind]
    return found, at + 1


def _varint(data: Any, at: int) -> tuple[int, int]:
    number = 0
    for count, byte in enumerate(data[at : at + 10]):
        number |= (byte & 127) << 7 * count
        if byte < 128:
            return number, at + count + 1
    raise ValueError


def _signed(data: Any, at: int) -> tuple[int, int]:
    number, at = _varint(data, at)
    return number >> 1 ^ -(number & 1), at


def record_batches(data: Any, *, is_stream: bool) -> Iterator[Part]:
    """Those of an Arrow file, with its dictionaries."""
    import pyarrow as pa

    try:
        for message, body, size in _streamed_messages(data) if is_stream else _listed_messages(data):
            stoppable.check()
            if not (name := _MESSAGES.get(message.number(1, "<B"))):
                continue
            is_dictionary, batch = name == "a dictionary", message.table(2)
            batch, inflated = batch.table(1) if is_dictionary else batch, size
            if batch.has(3) or _OLD_COMPRESSION in message.data:
                # Each buffer begins with its inflated size, which is -1 if it was left as it is.
                starts = [body + start for start, length in batch.structs(2, "<qq") if length]
                inflated = sum(max(0, struct.unpack("<q", data[start : start + 8])[0]) for start in starts)
            yield Part(name, size, inflated, 0 if is_dictionary else batch.number(0, "<q"))
    except (struct.error, IndexError):
        raise pa.ArrowInvalid("a record batch has no valid header") from None


def _streamed_messages(data: Any) -> Iterator[tuple[_Table, int, int]]:
    at = 0
    while at < len(data) and (found := _message(data, at)):
        yield found
        at = found[1] + found[2]


def _listed_messages(data: Any) -> Iterator[tuple[_Table, int, int]]:
    end = len(data) - len(b"sizeARROW1")
    footer = _Table.root(data[end - struct.unpack("<i", data[end : end + 4])[0] : end])
    for (start,) in [*footer.structs(2, "<q16x"), *footer.structs(3, "<q16x")]:
        if found := _message(data, start):
            yield found


def _message(data: Any, at: int) -> tuple[_Table, int, int] | None:
    """Its header, and its body's offset and size. None for the mark at a stream's end."""
    at += 4 * (data[at : at + 4] == b"\xff" * 4)  # the oldest files lack this
    (length,) = struct.unpack("<I", data[at : at + 4])
    if not length:
        return None
    if (body := at + 4 + length) > len(data):
        raise IndexError
    header = _Table.root(data[at + 4 : body])
    if not 0 <= (size := header.number(3, "<q")) <= len(data) - body:
        raise IndexError
    return header, body, size


class _Table(NamedTuple):
    """Of a flatbuffer. Its fields are numbered as in Arrow's Message.fbs and File.fbs."""

    data: bytes
    at: int

    @classmethod
    def root(cls, data: bytes) -> _Table:
        return cls(data, struct.unpack_from("<I", data)[0])

    def has(self, field: int) -> bool:
        return bool(self._offset(field))

    def number(self, field: int, layout: str) -> int:
        return self._number(layout, self.at + self._offset(field)) if self.has(field) else 0

    def table(self, field: int) -> _Table:
        at = self.at + self._offset(field)
        return _Table(self.data, at + self._number("<I", at))

    def structs(self, field: int, layout: str) -> Iterator[tuple[int, ...]]:
        if self.has(field):
            start = self.table(field).at + 4
            end = start + self._number("<I", start - 4) * struct.calcsize(layout)
            yield from struct.iter_unpack(layout, self.data[start:end])

    def _offset(self, field: int) -> int:
        offsets, entry = self.at - self._number("<i", self.at), 4 + 2 * field
        return self._number("<H", offsets + entry) if entry < self._number("<H", offsets) else 0

    def _number(self, layout: str, at: int) -> int:
        return struct.unpack_from(layout, self.data, at)[0]
