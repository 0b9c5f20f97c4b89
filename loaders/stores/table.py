"""Bytes under keys, in diskcache: checksummed, never unpickled, and never a reason for a run to fail."""

from __future__ import annotations

import sqlite3
import threading
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any

import diskcache
import xxhash

from . import fork_guard

CHECKSUM_BYTES = 8
LOCK_SECONDS = 20
KEYS_IN_A_QUERY = 256  # older builds of SQLite take 999 parameters
# A transaction for each batch would keep the model waiting. Values wait for one of these limits; a crash loses no more.
UNSAVED_KEYS, UNSAVED_BYTES, UNSAVED_SECONDS = 8192, 4 << 20, 1.0
ABOVE_ALL = b"\xff" * 64  # appended to a prefix, it sorts after every key with that prefix

_SETTINGS = diskcache.DEFAULT_SETTINGS | {
    "eviction_policy": "none",
    "cull_limit": 0,
    # The system caches the file already. Larger settings only make the process grow with the table.
    "sqlite_cache_size": 256,
    "sqlite_mmap_size": 0,
}


class _NoDisk(diskcache.Disk):
    """diskcache's Disk unpickles, and opens whatever file a row names. No value passes through one."""

    def __init__(self, directory: str, **settings: object) -> None:
        pass


class _Cache(diskcache.Cache):
    def reset(self, key: str, value: Any = diskcache.ENOVAL, update: bool = True) -> Any:
        """diskcache turns whatever the file's Settings table holds into attributes and PRAGMAs. Take only ours."""
        if key in _SETTINGS or key in diskcache.core.METADATA:
            return super().reset(key, _SETTINGS.get(key, value), update)
        return None


class Table:
    """For any number of threads and processes. After trouble, which is warned of once, reads miss and writes are lost.

    Rows are diskcache's raw ones, kept in the database so that a transaction covers them. They are read and written
    with SQL, since diskcache has no call that takes many keys.
    """

    def __init__(self, folder: Path, *, repair: bool = True) -> None:
        self._repair = repair
        self.folder = folder
        self.trouble: str | None = None
        self._cache: _Cache | None = None
        self._lock = threading.RLock()  # for the three below
        self._unsaved: dict[bytes, bytes] = {}
        self._unsaved_bytes = 0
        self._saved_at = time.monotonic()

    def get(self, keys: Sequence[bytes]) -> dict[bytes, memoryview]:
        """The values that are present and whole."""
        unsaved = self._unsaved
        found = {key: memoryview(unsaved[key]) for key in keys if key in unsaved}
        keys = [key for key in keys if key not in found] if found else keys
        with self._guard():
            for start in range(0, len(keys), KEYS_IN_A_QUERY):
                some = keys[start : start + KEYS_IN_A_QUERY]
                query = (
                    f"SELECT key, CAST(value AS BLOB) FROM Cache WHERE raw = 1 AND key IN (?{',?' * (len(some) - 1)})"
                )
                for key, sealed in self._open()._sql(query, some).fetchall():
                    if (value := _unseal(key, sealed)) is not None:
                        found[key] = value
        return found

    def put(self, values: Mapping[bytes, bytes]) -> None:
        """`get` finds them at once. Other processes do after a `flush`, which comes by itself once enough wait."""
        with fork_guard.delayed(), self._lock:
            self._unsaved.update(values)
            self._unsaved_bytes += sum(map(len, values.values()))
        if (
            len(self._unsaved) >= UNSAVED_KEYS
            or self._unsaved_bytes >= UNSAVED_BYTES
            or time.monotonic() - self._saved_at >= UNSAVED_SECONDS
        ):
            self.flush()

    def flush(self) -> None:
        """Save all that was put, or none of it."""
        if not (values := self._take_unsaved()):
            return
        # In order, so that each page of the index is written once.
        sealed = ((key, _checksum(key, value) + value) for key, value in sorted(values.items()))
        with self._guard(), (cache := self._open()).transact():
            while some := list(islice(sealed, KEYS_IN_A_QUERY)):
                cache._sql(
                    f"INSERT INTO Cache (key, size, value, raw, mode) VALUES {','.join(['(?,?,?,1,1)'] * len(some))} "
                    "ON CONFLICT (key, raw) DO UPDATE SET size = excluded.size, value = excluded.value",
                    [cell for key, value in some for cell in (key, len(value), value)],
                )

    def trim(self, limit: int, ranges: Sequence[tuple[bytes, bytes]]) -> int:
        """Delete the lowest keys of each range in turn, until the values fit in `limit` bytes. Returns how many."""
        self.flush()
        with self._guard(), (cache := self._open()).transact():
            excess, doomed = int(cache.reset("size")) - limit, []
            for bounds in ranges:
                rows = cache._sql("SELECT rowid, size FROM Cache WHERE key > ? AND key < ? ORDER BY key", bounds)
                while excess > 0 and (row := rows.fetchone()):
                    doomed.append(row[0])
                    excess -= row[1]
                rows.close()
            for rowid in doomed:
                cache._sql("DELETE FROM Cache WHERE rowid = ?", (rowid,))
            return len(doomed)
        return 0

    def measure(self, prefix: bytes) -> tuple[int, int]:
        """How many keys begin with `prefix`, and the bytes of their values."""
        with self._guard():
            query = "SELECT COUNT(*), TOTAL(size) FROM Cache WHERE key > ? AND key < ?"
            ((count, size),) = self._open()._sql(query, (prefix, prefix + ABOVE_ALL)).fetchall()
            return count, int(size)
        return 0, 0

    def scan(self, prefix: bytes = b"") -> Iterator[tuple[bytes, memoryview | None]]:
        """Every key that begins with `prefix`, with its value, or None if that is damaged."""
        with self._guard():
            query = "SELECT key, CAST(value AS BLOB) FROM Cache WHERE key > ? AND key < ?"
            for key, sealed in self._open()._sql(query, (prefix, prefix + ABOVE_ALL)):
                yield key, _unseal(key, sealed)

    def close(self) -> None:
        """What was not flushed is dropped. A later call opens the table again."""
        self._take_unsaved()
        cache, self._cache = self._cache, None
        if cache is not None:
            with fork_guard.delayed(), suppress(sqlite3.Error):
                cache.close()

    def warn(self, cause: object) -> None:
        if self.trouble is None:
            self.trouble = str(cause)
            warnings.warn(f"{self.folder}: {cause}. What is not cached is computed again.", RuntimeWarning, 2)

    def _take_unsaved(self) -> dict[bytes, bytes]:
        with fork_guard.delayed(), self._lock:
            values, self._unsaved, self._unsaved_bytes, self._saved_at = self._unsaved, {}, 0, time.monotonic()
        return values

    def _open(self) -> _Cache:
        cache = self._cache
        if cache is None:
            self.folder.mkdir(exist_ok=True)
            cache = self._cache = _Cache(self.folder, LOCK_SECONDS, _NoDisk, **_SETTINGS)
        return cache

    @contextmanager
    def _guard(self) -> Iterator[None]:
        with fork_guard.delayed():
            try:
                yield
            except _FAILURES as error:
                self._recover(error)

    def _recover(self, error: Exception) -> None:
        passing = isinstance(error, sqlite3.OperationalError | OSError | diskcache.Timeout | sqlite3.DataError)
        if passing or not self._repair:
            # Left open, since opening takes a write, and what is stored can still be read from a full disk.
            if (cache := self._cache) is not None:
                with suppress(*_FAILURES):
                    cache._con.rollback()
            self.warn(str(error) or "the cache is locked or cannot be written")
            return
        self.close()
        for file in self.folder.glob(f"{diskcache.core.DBNAME}*"):
            with suppress(OSError):
                file.unlink()
        self.warn(f"the database was damaged ({error}), and starts afresh")


# The last three come from rows of the wrong type, and from text that is not UTF-8.
_FAILURES = (sqlite3.Error, OSError, diskcache.Timeout, TypeError, AttributeError, ValueError)


def _checksum(key: bytes, value: bytes | memoryview) -> bytes:
    """It covers the key, so a value that damage has moved to another key is refused too."""
    return xxhash.xxh3_64_digest(value, xxhash.xxh3_64_intdigest(key))


def _unseal(key: bytes, sealed: bytes | None) -> memoryview | None:
    if not sealed:
        return None
    value = memoryview(sealed)[CHECKSUM_BYTES:]
    return value if sealed.startswith(_checksum(key, value)) else None
