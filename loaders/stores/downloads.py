"""Keep remote images' bytes on the local disk, up to a limit, for later epochs and runs."""

from __future__ import annotations

import os
import shutil
import sqlite3
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import diskcache

from ..migrations.downloads import EarlierDownloads
from ..sources import user_cache
from . import fork_guard
from .keys import digest
from .table import checksum

NAME = diskcache.core.DBNAME
EMPTY_BYTES = 32 << 10  # of a database without entries
LEAST_FILE = 40 << 10  # smaller values stay in the database, so that blocks of 4 KiB waste at most a tenth
HEAD_BYTES = 16  # of a value: its checksum, and its object's version
# SQLite's write-ahead log grows without bound while processes take turns to read. A checksum covers each value.
_SETTINGS = {"sqlite_journal_mode": "truncate", "sqlite_synchronous": 0, "sqlite_mmap_size": 0, "sqlite_cache_size": 64}


class _BytesOnly(diskcache.Disk):
    """Whatever the database says, it unpickles nothing."""

    def filename(self, *_: Any, **__: Any) -> tuple[str, str]:
        """In 16 folders. diskcache's own layout takes nearly one for each file, which its `volume` does not count."""
        name = os.urandom(16).hex()
        return os.path.join(name[0], name), os.path.join(self._directory, name[0], name)

    def get(self, key: Any, raw: bool) -> Any:
        return key

    def fetch(self, mode: int, filename: str, value: Any, read: bool) -> Any:
        is_bytes = mode in (diskcache.core.MODE_RAW, diskcache.core.MODE_BINARY)
        return super().fetch(mode, filename, value, read) if is_bytes else b""


def open_cache(entry: Path) -> diskcache.Cache:
    return diskcache.Cache(
        str(entry), timeout=20, disk=_BytesOnly, eviction_policy="none", disk_min_file_size=LEAST_FILE, **_SETTINGS
    )


def unsealed(key: bytes, value: Any) -> bytes | None:
    """The version and the bytes, unless they are damaged."""
    return value[8:] if type(value) is bytes and value[:8] == checksum(key, memoryview(value)[8:]) else None


class DownloadCache:
    """One data set's. Once it is full it takes no more, so the same part stays however the epochs are shuffled.

    Trouble with its disk is warned of once, and is never a reason for a run to fail.
    """

    def __init__(self, location: str, size_limit: int) -> None:
        self._location, self.size_limit = location, size_limit
        self._entry = user_cache.folder(user_cache.DOWNLOADS) / user_cache.digest(location)
        self._earlier = EarlierDownloads(user_cache.digest(location), size_limit)
        self._room = size_limit - self._earlier.size
        self._cache: Any = None
        self._opening = threading.Lock()
        self._has_warned = False
        user_cache.make_private()
        with self._guard():
            cache = self._opened()
            for key in list(cache) if self._held(cache) > self._room else ():  # the limit has been lowered
                if self._held(cache) > self._room:
                    cache.delete(key, retry=True)

    def __reduce__(self) -> tuple[Any, ...]:
        return DownloadCache, (self._location, self.size_limit)

    def get(self, url: str, offset: int, size: int, version: int, expected: int) -> bytes | None:
        """`expected` is how many bytes it must have, or -1 if that is not known."""
        key, sealed = _key(url, offset, size), None
        with self._guard():
            sealed = self._opened().get(key, retry=True)
        # An earlier release may have kept a cut answer, which shows only by its length.
        value = self._earlier.get(key) if sealed is None else unsealed(key, sealed)
        is_right = value is not None and value[:8] == version.to_bytes(8, "little")
        if value is not None and is_right and (len(value) - 8 == expected or (expected < 0 and sealed is not None)):
            return bytes(value[8:])
        if value is not None or sealed is not None:
            self.drop(url, offset, size)
        return None

    def put(self, url: str, offset: int, size: int, version: int, data: bytes) -> None:
        """Without an ETag or a date, nothing would tell two versions apart."""
        key, value = _key(url, offset, size), version.to_bytes(8, "little") + data
        with self._guard():
            cache, room = self._opened(), self._room - HEAD_BYTES - len(data)
            if version & 1 and self._held(cache) <= room:  # a full cache is only read
                with cache.transact(retry=True):
                    if self._held(cache) <= room:
                        cache.set(key, checksum(key, value) + value)

    def drop(self, url: str, offset: int, size: int) -> None:
        self._earlier.drop(key := _key(url, offset, size))
        with self._guard():
            self._opened().delete(key, retry=True)

    def _held(self, cache: Any) -> int:
        return cache.volume() - EMPTY_BYTES

    def _opened(self) -> Any:
        with self._opening:
            if self._cache is None:
                user_cache.make(self._entry)
                with suppress(FileExistsError):
                    user_cache.create(self._entry / NAME).close()  # SQLite gives its journal the same mode
                self._cache = open_cache(self._entry)
            return self._cache

    @contextmanager
    def _guard(self) -> Iterator[None]:
        with fork_guard.delayed():
            try:
                yield
            except (sqlite3.DatabaseError, diskcache.Timeout, OSError) as error:
                self._cache = None
                if type(error) is sqlite3.DatabaseError:  # it is damaged, and starts afresh
                    shutil.rmtree(self._entry, ignore_errors=True)
                if not self._has_warned:
                    self._has_warned = True
                    message = f"{self._entry} cannot be used ({error}). What is not cached is downloaded again."
                    warnings.warn(message, RuntimeWarning, stacklevel=3)


def _key(url: str, offset: int, size: int) -> bytes:
    return digest(f"{offset} {size} {url!a}")
