"""Ranges of containers as a source."""

from __future__ import annotations

import struct
import zlib
from bisect import bisect_right
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import NamedTuple, Protocol, overload

import xxhash

from ..errors import BadImageError, OutageError, is_shortage
from .blobs import Blob
from .copies import Copy
from .index import Indexed
from .local import MAX_FILE_BYTES
from .remote.fetcher import Span
from .source import Item, Stamp

MAX_INFLATED_BYTES = 256 << 20
TOO_LARGE = f"it inflates to over {MAX_INFLATED_BYTES >> 20} MiB, which is the limit"
_ZIP_HEADER = struct.Struct("<4s22xHH")


class Zipped(NamedTuple):
    """The range then begins with the member's own header, whose length only that header knows."""

    is_deflated: int
    packed: int
    size: int
    crc: int


class Member(NamedTuple):
    name: str
    container: Blob
    holder: Blob | Copy  # the container itself, or what was unpacked from it
    offset: int
    size: int
    zipped: Zipped | None = None

    @classmethod
    def of(cls, name: str, indexed: Indexed, offset: int, size: int, zipped: Zipped | None = None) -> Member:
        if offset < 0:
            return cls(name, indexed.blob, indexed.unpacked or indexed.blob, ~offset, size)
        return cls(name, indexed.blob, indexed.blob, offset, size, zipped)

    @property
    def span(self) -> Span | None:
        return None if self._refusal() else self.holder.span(self.offset, self.size)

    def read(self) -> bytes:
        if reason := self._refusal():
            raise BadImageError(self.name, reason)
        try:
            data = self.holder.read(self.offset, self.size)
        except OSError as error:
            if isinstance(error, OutageError) or is_shortage(error):
                raise
            raise BadImageError(self.name, f"it cannot be read ({error.strerror})") from error
        return data if self.zipped is None else self._unzip(data, self.zipped)

    def stamp(self) -> Stamp | None:
        if not (whole := self.container.stamp()):
            return None
        # An offset among unpacked members depends on which were unpacked, so there the copy's name counts too.
        holder = "" if self.holder is self.container else self.holder.address
        place = f"{self.offset} {self.size} {holder!a}".encode()
        return Stamp(xxhash.xxh3_128_digest(whole[0] + place), self.size, whole[1])

    def _refusal(self) -> str | None:
        if self.zipped and self.zipped.is_deflated and self.zipped.size > MAX_INFLATED_BYTES:
            return TOO_LARGE
        return f"it is over the limit of {MAX_FILE_BYTES >> 30} GiB" if self.size > MAX_FILE_BYTES else None

    def _unzip(self, data: bytes, zipped: Zipped) -> bytes:
        try:
            mark, name_bytes, extra_bytes = _ZIP_HEADER.unpack_from(data)
            start = _ZIP_HEADER.size + name_bytes + extra_bytes
            data = data[start : start + zipped.packed]
            if zipped.is_deflated:
                data = zlib.decompressobj(-zlib.MAX_WBITS).decompress(data, zipped.size + 1)
        except (struct.error, zlib.error):
            mark = b""
        if mark != b"PK\3\4" or len(data) != zipped.size or zlib.crc32(data) != zipped.crc:
            raise BadImageError(self.name, "it is damaged: its bytes do not match the zip's checksum")
        return data


class Absent(NamedTuple):
    """A row or sample that has no image. It keeps its place, and is a bad file."""

    name: str
    reason: str

    def read(self) -> bytes:
        raise BadImageError(self.name, self.reason)

    def stamp(self) -> None:
        return None


class Shard(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Item: ...


class Shards:
    """Several containers, one after another."""

    def __init__(self, shards: Sequence[Shard], *, is_remote: bool) -> None:
        self.is_remote = is_remote
        self._shards = shards
        self._starts = [0, *accumulate(map(len, shards))]

    @property
    def names(self) -> Sequence[str]:
        return Names(self._starts[-1], self.__getitem__)

    def __getitem__(self, index: int) -> Item:
        number, place = self.locate(index)
        return self._shards[number][place]

    def locate(self, index: int) -> tuple[int, int]:
        index = range(self._starts[-1])[index]
        number = bisect_right(self._starts, index) - 1
        return number, index - self._starts[number]


class Names(Sequence[str]):
    """A read-only list of items' names, each made when it is asked for."""

    def __init__(self, count: int, item: Callable[[int], Item]) -> None:
        self._count, self._item = count, item

    def __len__(self) -> int:
        return self._count

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> list[str]: ...
    def __getitem__(self, index: int | slice) -> str | list[str]:
        at = range(self._count)[index]
        return [self._item(each).name for each in at] if isinstance(at, range) else self._item(at).name

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __repr__(self) -> str:
        return f"<{len(self)} names: {self[:3]}...>"
