"""The bytes of a Parquet or Arrow file that is being indexed, and where in them each value lies.

The file is read, and never mapped: a process that touches a map of a file that has shrunk is ended by SIGBUS.
"""

from __future__ import annotations

import io
from typing import Any, BinaryIO
from weakref import WeakValueDictionary

import xxhash

from . import stoppable
from .copies import Unpacked
from .members import TOO_LARGE

SMALLEST_SEARCH, LARGEST_SEARCH = 16 << 10, 16 << 20


class FileBytes:
    """A file that can be indexed, sliced and searched as `bytes` can."""

    def __init__(self, file: BinaryIO, size: int) -> None:
        self._file, self._size = file, size

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, at: int | slice) -> Any:
        if isinstance(at, int):
            return self[at : at + 1][0]
        start, stop, _ = at.indices(self._size)
        self._file.seek(start)
        return self._file.read(max(0, stop - start))

    def find(self, data: bytes, start: int) -> int:
        step = SMALLEST_SEARCH
        while start + len(data) <= self._size:
            stoppable.check()
            if (at := self[start : start + len(data) + step].find(data)) >= 0:
                return start + at
            start, step = start + step, min(4 * step, max(LARGEST_SEARCH, len(data)))
        return -1


class ArrowInput(io.RawIOBase):
    """What pyarrow reads from. It knows where in the file the buffers came from that pyarrow still holds."""

    def __init__(self, data: FileBytes) -> None:
        self._data, self._position = data, 0
        self._held: WeakValueDictionary[tuple[int, int], Any] = WeakValueDictionary()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, len(self._data))[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        data = self._data[self._position : None if size < 0 else self._position + size]
        self._position += len(data)
        return data

    def read_buffer(self, size: int) -> Any:
        import pyarrow as pa

        start, buffer = self._position, pa.py_buffer(self.read(size))
        self._held[start, buffer.address] = buffer
        return buffer

    def origins(self) -> list[tuple[int, Any]]:
        return [(start, buffer) for (start, _), buffer in self._held.items()]


class Finder:
    """Looks for each value in the file's own bytes. Any place with equal bytes is right, whatever the encoding."""

    def __init__(self, title: str, data: FileBytes, unpacked: Unpacked, largest: int) -> None:
        self._title, self._data, self._unpacked, self._largest = title, data, unpacked, largest
        self._position: int | None = 0  # None once a value was not there, since each such search reads the whole file
        self._known: dict[bytes, int] = {}  # a dictionary holds equal values once

    def offset_of(self, value: Any, row: int, origins: list[tuple[int, Any]]) -> int:
        for start, buffer in origins:
            if 0 <= (offset := value.address - buffer.address) <= buffer.size - value.size:
                return start + offset  # Arrow's format is read without a copy
        data = value.to_pybytes()
        if (key := xxhash.xxh3_128_digest(data)) not in self._known:
            self._known[key] = self._search(data, row)
        return self._known[key]

    def _search(self, data: bytes, row: int) -> int:
        if self._position is not None:
            offset = self._position + 4  # Parquet puts the length before each
            if (
                self._data[offset : offset + len(data)] == data
                or (offset := self._data.find(data, self._position)) >= 0
            ):
                self._position = offset + len(data)
                return offset
        if len(data) > self._largest:
            raise ValueError(f"{self._title}#{row}: {TOO_LARGE}.")
        self._position = None
        return self._unpacked.add(data)


def as_stream(table: Any) -> Any:
    import pyarrow as pa

    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as writer:
        writer.write(table)
    return sink.getvalue()


def copied(batch: Any) -> Any:
    import pyarrow as pa

    return pa.ipc.open_stream(as_stream(batch)).read_next_batch()
