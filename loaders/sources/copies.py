"""A copy in the user's cache, of what cannot be read by range where it is.

Every read is checked, and a copy that is damaged or gone is made again. Its file is named after its checksums, so jobs
that unpack the same bytes share one, whatever has happened to the container's dates and mode in between.
"""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import xxhash

from ..errors import OutageError, is_shortage
from . import cache_cleanup, stoppable, user_cache
from .local import OPEN_AT_ONCE, read_at
from .remote.fetcher import changed
from .user_cache import CannotStore

BLOCK = 32 << 10  # bytes for each checksum
CHECKSUM_BYTES = 8
SUFFIX = ".unpacked"

Arrays = dict[str, np.ndarray]


class Unpacked:
    """A copy that is being written. Its file is made at the first byte, so what needs no copy needs no room."""

    def __init__(self, draft: Path) -> None:
        self._draft = draft
        self._file: BinaryIO | None = None
        self.size = 0
        self._checksums, self._rest = bytearray(), b""

    def add(self, data: bytes) -> int:
        """Returns the offset that stands for it, which is negative."""
        stoppable.check()
        if data:
            with user_cache.storing():
                self._file = self._file or user_cache.create(self._draft)
                self._file.write(data)
            unchecked = memoryview(self._rest + data)
            whole = len(unchecked) // BLOCK * BLOCK
            self._checksums += _checksums_of(unchecked[:whole])
            self._rest = bytes(unchecked[whole:])
            self.size += len(data)
        return ~(self.size - len(data))

    def read(self, offset: int, size: int) -> bytes:
        if not self._file:
            return b""
        with user_cache.storing():
            self._file.seek(~offset)
            data = self._file.read(size)
            self._file.seek(self.size)
        return data

    def discard(self) -> None:
        """What is added next is the first."""
        if self._file:
            with suppress(OSError):
                self._file.close()
            with suppress(OSError):
                self._draft.unlink()
        self._file, self.size, self._checksums, self._rest = None, 0, bytearray(), b""

    def checksums(self) -> bytes:
        return bytes(self._checksums) + _checksums_of(self._rest)

    def keep(self) -> None:
        if self._file:
            with user_cache.storing():
                self._file.close()
                os.replace(self._draft, self._draft.with_name(name_of(self.checksums())))


Make = Callable[[Unpacked], Arrays]  # writes a copy, and returns what else it has found


@contextmanager
def writing(entry: Path) -> Iterator[Unpacked]:
    with user_cache.draft(entry) as draft:
        unpacked = Unpacked(draft)
        try:
            yield unpacked
        finally:
            unpacked.discard()


def places(entry: Path, spare_name: str) -> Iterator[Path]:
    """Where to write: in the cache, or else in a temporary folder."""
    yield entry
    with suppress(CannotStore):
        yield user_cache.spare(entry, spare_name)


def no_room(title: str, root: Path, reason: CannotStore) -> OutageError:
    return OutageError(
        f"There is no room for a copy of {title} in {root} ({reason}), nor in the temporary folder. "
        "Free some, as with `loaderbench cache --clear`, or set LOADERBENCH_CACHE to another folder."
    )


def name_of(checksums: bytes) -> str:
    return xxhash.xxh3_128_hexdigest(checksums) + SUFFIX


def is_whole(path: Path) -> bool:
    with open(path, "rb") as file:
        return path.name == name_of(b"".join(map(_checksums_of, iter(lambda: file.read(32 * BLOCK), b""))))


class Copy:
    """Like a local container, it keeps no descriptor. `make` must be picklable, since a worker may need it."""

    def __init__(self, title: str, entry: Path, place: Path, size: int, checksums: bytes, make: Make) -> None:
        self.address = name_of(checksums)
        self.size = size
        self._title, self._entry, self._checksums, self._make = title, entry, checksums, make
        self._spare_name = user_cache.spare_name()
        self._use(place)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_is_marked": False}

    def read(self, offset: int, size: int) -> bytes:
        if not self._is_marked:
            self._use(Path(self._path).parent)
        data = self._checked(self._path, offset, size)
        return self._read_after_repair(offset, size) if data is None else data

    def span(self, offset: int, size: int) -> None:
        return None

    def _use(self, place: Path) -> None:
        self._path, self._is_marked = str(place / self.address), True
        cache_cleanup.mark_as_used(place / self.address, self)

    def _checked(self, path: str | Path, offset: int, size: int) -> bytes | None:
        """None if that part is damaged or gone."""
        if not size:
            return b""
        first, end = offset // BLOCK, -(-(offset + size) // BLOCK)
        try:
            descriptor = os.open(path, OPEN_AT_ONCE)
            try:
                blocks = read_at(descriptor, (end - first) * BLOCK, first * BLOCK)
            finally:
                os.close(descriptor)
        except OSError as error:
            if is_shortage(error):
                raise
            return None
        if _checksums_of(blocks) != self._checksums[first * CHECKSUM_BYTES : end * CHECKSUM_BYTES]:
            return None
        return blocks[offset % BLOCK : offset % BLOCK + size]

    def _read_after_repair(self, offset: int, size: int) -> bytes:
        """Of the threads and processes that find the damage, the first repairs it and the others wait."""
        refusal, usable = None, list(places(self._entry, self._spare_name))
        for place in usable:
            with user_cache.locked(place):
                data = self._from_any(usable, offset, size)
                if data is None:
                    try:
                        self._make_again(place)
                    except CannotStore as error:
                        refusal = refusal or error
                    data = self._from_any([place], offset, size)
                if data is not None:
                    return data
        raise no_room(self._title, self._entry.parents[1], refusal or CannotStore("what is written there is lost"))

    def _from_any(self, usable: Iterable[Path], offset: int, size: int) -> bytes | None:
        for place in usable:
            if (data := self._checked(place / self.address, offset, size)) is not None:
                self._use(place)
                return data
        return None

    def _make_again(self, place: Path) -> None:
        with suppress(OSError):  # it was cleared, or cannot be deleted
            (place / self.address).unlink()
            message = f"The copy of {self._title} in {place.parent} was damaged, and is made again. Check that disk."
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        with writing(place) as unpacked:
            try:
                self._make(unpacked)
            except (OSError, ValueError) as error:
                if isinstance(error, CannotStore | OutageError) or is_shortage(error):
                    raise
                raise OutageError(f"The copy of {self._title} is lost, and cannot be made again: {error}") from None
            if unpacked.checksums() != self._checksums:
                raise changed(self._title)
            unpacked.keep()


def _checksums_of(data: bytes | memoryview) -> bytes:
    view = memoryview(data)
    return b"".join([xxhash.xxh3_64_digest(view[at : at + BLOCK]) for at in range(0, len(view), BLOCK)])
