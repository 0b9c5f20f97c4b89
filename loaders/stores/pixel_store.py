"""Arrays of bytes made from image files, kept in an append-only file that is read through a memory map.

    a file's stamp ----+
                       +--> index: offset, shape and checksum --> FINGERPRINT.pixels
    a file's content --+

A record is written before the index names it, and checked each time it is read, so nothing needs an fsync.
"""

from __future__ import annotations

import io
import math
import mmap
import os
import struct
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xxhash

from ..migrations import caches as migrations
from ..sources.read_ahead import stamps_of, start_reading
from ..sources.source import Item, Stamp
from . import folder, fork_guard
from .keys import digest
from .table import Table

INDEX = "index"
CONTENT, STAMP, TITLE = b"c", b"s", b"t"  # what a key begins with; the fingerprint follows
PLACE = struct.Struct("<2Q5Ix")  # offset, checksum, the array's three sides, the picture's height and width


class Stored(NamedTuple):
    pixels: np.ndarray  # uint8, with three dimensions
    size: tuple[int, int]  # the upright picture's own height and width


Render = Callable[[str, bytes], Stored]


class Lookup(NamedTuple):
    """What the index says of an item's stamp."""

    item: Item
    stamp: Stamp | None
    key: bytes | None
    place: memoryview | None


class Records:
    """One `.pixels` file, which other processes may be appending to."""

    def __init__(self, store: Path, fingerprint: bytes) -> None:
        self.path = store / f"{fingerprint.hex()}.pixels"
        self._map: mmap.mmap | bytes = b""
        self._file: io.FileIO | None = None
        # Appending is not atomic on Windows. Re-entrant, since the collector may close a loader inside `append`.
        self._lock = threading.RLock()

    def size(self) -> int:
        try:
            return self.path.stat().st_size
        except (FileNotFoundError, NotADirectoryError):
            return 0

    def has_shrunk(self) -> bool:
        return self.size() < len(self._map)

    def read(self, place: bytes | memoryview | None) -> Stored | None:
        """A read-only view, or None if the record is missing or damaged."""
        if place is None or len(place) != PLACE.size:
            return None
        offset, checksum, *shape, height, width = PLACE.unpack(place)
        end, mapped = offset + math.prod(shape), self._map
        if end > len(mapped):
            # The old map lives on for as long as views of it do.
            with suppress(OSError, ValueError), open(self.path, "rb", buffering=0) as file:
                mapped = self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        if not offset < end <= len(mapped):
            return None
        pixels = np.ndarray(shape, np.uint8, mapped, offset)
        if xxhash.xxh3_64_intdigest(pixels.data) != checksum:
            self._map = b""  # the file may have been replaced by another
            return None
        return Stored(pixels, (height, width))

    def append(self, stored: Stored) -> bytes:
        """Returns the record's place. It uses write(): on a full disk, a store through a map kills the process."""
        data = stored.pixels.data
        with fork_guard.delayed(), self._lock:
            file = self._file = self._file or io.FileIO(self.path, "a")
            if file.write(data) != data.nbytes:
                raise OSError("the disk is full")
            offset = file.tell() - data.nbytes
        return PLACE.pack(offset, xxhash.xxh3_64_intdigest(data), *stored.pixels.shape, *stored.size)

    def stop_appending(self) -> None:
        """The next `append` opens whichever file then has the path."""
        with fork_guard.delayed(), self._lock:
            file, self._file = self._file, None
        if file:
            file.close()

    def close(self) -> None:
        self._map = b""
        self.stop_appending()


class PixelStore:
    """For any number of threads and processes.

    Args:
        recipe: text that names everything, other than the file, that decides what `render` gives.
        expected_bytes: of all the records. A disk without room for them is refused.
    """

    def __init__(self, directory: str | os.PathLike[str], recipe: str, expected_bytes: int) -> None:
        self._folder = folder.Prepared(directory, folder.PIXELS)
        self._fingerprint = digest(recipe)
        self._title = {TITLE + self._fingerprint: recipe.encode()}
        self._records = Records(self._folder.path, self._fingerprint)
        self._index = Table(self._folder.path / INDEX)
        self._writable = True
        self._began_empty = False
        self._check_room(expected_bytes)

    def look_up(self, items: Sequence[Item]) -> Iterator[Lookup]:
        """Find items that are about to be fetched, in one query. One each would keep threads from scaling."""
        stamps = stamps_of(items)
        keys = [STAMP + self._fingerprint + stamp.id if stamp and stamp.proof else None for stamp in stamps]
        places, missed = self._index.get(list(filter(None, keys))), set()
        start_reading(item for item, key in zip(items, keys, strict=True) if key not in places)
        for item, stamp, key in zip(items, stamps, keys, strict=True):
            if key and key not in places:
                if key in missed:  # a repeat, which has been stored since
                    places.update(self._index.get([key]))
                missed.add(key)
            yield Lookup(item, stamp, key, places.get(key or b""))

    def fetch(self, lookup: Lookup, render: Render) -> Stored:
        """What `render(name, data)` gives, or once gave, for the item's present bytes. Don't write to the pixels."""
        item, stamp, by_stamp, _ = lookup
        if stored := self._records.read(lookup.place):
            return stored
        # The bytes that are hashed are the bytes that are decoded, so a change meanwhile cannot mismatch them.
        data = item.read()
        by_content = CONTENT + self._fingerprint + xxhash.xxh3_128_digest(data)
        keys = [by_stamp] if by_stamp and stamp and stamp.holds(item) else []
        # In the very first epoch the query would find only copies, and the disk was checked for room for those too.
        found = None if keys and self._began_empty else self._index.get([by_content]).get(by_content)
        place = migrations.pixel_place(found, item.name, data)
        stored = self._records.read(place)
        if stored is None:
            pixels, size = render(item.name, data)
            stored = Stored(np.ascontiguousarray(pixels, np.uint8), size)
            place = self._append(stored)
        if place is not found:
            keys.append(by_content)
        if place and keys:
            self._index.put(dict.fromkeys(keys, bytes(place)) | self._title)
        return stored

    def refresh(self) -> None:
        """Call between epochs. The store may have been cleared or cut short, and reading past a map's file is fatal."""
        if self._folder.renew() or self._records.has_shrunk():
            self._index.close()
            self._records.close()
        self._records.stop_appending()  # a forked process must not share its parent's position in the file
        self._writable, self._began_empty = True, not self._records.size()

    def flush(self) -> None:
        """Let other processes find all that was stored so far."""
        self._index.flush()

    def close(self) -> None:
        """A later `fetch` opens the store again."""
        try:
            self.flush()
        finally:
            self._index.close()
            self._records.close()

    def _append(self, stored: Stored) -> bytes | None:
        if self._writable:
            try:
                return self._records.append(stored)
            except OSError as error:
                self._writable = False
                cause, advice = folder.why_unusable(self._records.path, error)
                self._index.warn(f"no more pixels can be stored: {cause}", advice)
        return None

    def _check_room(self, expected_bytes: int) -> None:
        needed = expected_bytes - self._records.size()
        free = folder.free_bytes(self._folder.path)
        if needed > free:
            raise OSError(
                f"pixel-cache needs {math.ceil(needed / 1e6):,} MB more in {self._folder.path.parent}, and "
                f"{free // 10**6:,} MB are free. Free some space, or choose another cache_dir or a smaller size."
            )


OpenStore = Callable[[str, int], PixelStore]  # given the recipe and the expected bytes
