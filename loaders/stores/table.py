"""Bytes under keys, in SQLite, with checksums. A damaged file or a full disk is never a reason for a run to fail."""

from __future__ import annotations

import sqlite3
import threading
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path

import xxhash

from . import fork_guard
from .database import Database
from .folder import why_unusable

CHECKSUM_BYTES = 8
KEYS_IN_A_QUERY = 256  # older builds of SQLite take 999 parameters
# A transaction for each batch would keep the model waiting. Values wait for one of these limits; a crash loses no more.
UNSAVED_KEYS, UNSAVED_BYTES, UNSAVED_SECONDS = 8192, 4 << 20, 1.0
RETAINING_BYTES = 450  # that Python takes to keep a value under its key
ABOVE_ALL = b"\xff" * 64  # appended to a prefix, it sorts after every key with that prefix

_SELECT = "SELECT CAST(key AS BLOB), CAST(value AS BLOB) FROM Cache"
_INSERT = "INSERT INTO Cache (key, size, value, raw, mode) VALUES"
_ROW = "(?,?,?,1,1)"


class Table:
    """For any number of threads and processes. In trouble, which is warned of once, reads miss and writes are lost."""

    def __init__(self, folder: Path, *, repair: bool = True, retained_bytes: int = 0) -> None:
        """The first `retained_bytes` of the values that are read stay in memory. That needs a single thread."""
        self._retained: dict[bytes, memoryview] = {}
        self._retained_bytes = self._room = retained_bytes
        self._repair = repair
        self.folder = folder
        self.trouble: str | None = None
        self._database = Database(folder)
        self._lock = threading.RLock()  # for the three below
        self._unsaved: dict[bytes, bytes] = {}
        self._unsaved_bytes = 0
        self._saved_at = time.monotonic()

    def get(self, keys: Sequence[bytes]) -> dict[bytes, memoryview]:
        """The values that are present and whole."""
        unsaved, retained = self._unsaved, self._retained
        found = {key: retained[key] for key in keys if key in retained} if retained else {}
        if unsaved:
            found.update((key, memoryview(unsaved[key])) for key in keys if key in unsaved)
        if len(found) == len(keys):
            return found
        keys = [key for key in keys if key not in found] if found else keys
        with self._guard(), self._database.reading() as connection:
            for start in range(0, len(keys), KEYS_IN_A_QUERY):
                some = keys[start : start + KEYS_IN_A_QUERY]
                query = f"{_SELECT} WHERE raw = 1 AND key IN (?{',?' * (len(some) - 1)})"
                for key, sealed in connection.execute(query, some).fetchall():
                    if (value := _unseal(key, sealed)) is not None:
                        found[key] = value
                        if self._room > 0 and self._room >= (size := len(sealed) + RETAINING_BYTES):
                            retained[key], self._room = value, self._room - size
        return found

    def forget(self) -> None:
        """Drop the values that are retained in memory."""
        self._retained, self._room = {}, self._retained_bytes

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

    def put_first(self, key: bytes, value: bytes) -> None:
        """Save the value at once, unless the key has one. Of processes that try together, one succeeds."""
        sealed = checksum(key, value) + value
        with self._guard(), self._database.writing() as connection:
            connection.execute(f"{_INSERT} {_ROW} ON CONFLICT DO NOTHING", (key, len(sealed), sealed))

    def flush(self) -> None:
        """Save all that was put, or none of it."""
        if values := self._take_unsaved():
            self._save([], values)

    def exchange(self, keys: Sequence[bytes], values: Mapping[bytes, bytes]) -> None:
        """Delete these keys and save those values, at once: both or neither."""
        unsaved, deleted = self._take_unsaved(), set(keys)
        self._save(keys, {key: value for key, value in unsaved.items() if key not in deleted} | dict(values))

    def _save(self, deleted: Sequence[bytes], values: Mapping[bytes, bytes]) -> None:
        if self._retained and not self._retained.keys().isdisjoint(chain(deleted, values)):
            self.forget()
        # In order, so that each page of the index is written once.
        sealed = ((key, checksum(key, value) + value) for key, value in sorted(values.items()))
        with self._guard(), self._database.writing() as connection:
            connection.executemany("DELETE FROM Cache WHERE key = ? AND raw = 1", zip(deleted))
            while some := list(islice(sealed, KEYS_IN_A_QUERY)):
                connection.execute(
                    f"{_INSERT} {','.join([_ROW] * len(some))} "
                    "ON CONFLICT (key, raw) DO UPDATE SET size = excluded.size, value = excluded.value",
                    [cell for key, value in some for cell in (key, len(value), value)],
                )

    def trim(self, limit: int, ranges: Sequence[tuple[bytes, bytes]]) -> int:
        """Delete the lowest keys of each range in turn, until the values fit in `limit` bytes. Returns how many."""
        self.flush()
        with self._guard(), self._database.writing() as connection:
            ((size,),) = connection.execute("SELECT TOTAL(value) FROM Settings WHERE key = 'size'").fetchall()
            excess, evicted = size - limit, []
            query = "SELECT rowid, IFNULL(size + 0, 0) FROM Cache WHERE key > ? AND key < ? ORDER BY key"
            for bounds in ranges:
                rows = connection.execute(query, bounds)
                while excess > 0 and (row := rows.fetchone()):
                    evicted.append(row[:1])
                    excess -= row[1]
                rows.close()
            connection.executemany("DELETE FROM Cache WHERE rowid = ?", evicted)
            return len(evicted)
        return 0

    def has(self, prefix: bytes) -> bool:
        """Whether any key begins with `prefix`."""
        with self._guard(), self._database.reading() as connection:
            query = "SELECT 1 FROM Cache WHERE key > ? AND key < ? LIMIT 1"
            return bool(connection.execute(query, (prefix, prefix + ABOVE_ALL)).fetchall())
        return False

    def measure(self, prefix: bytes) -> tuple[int, int]:
        """How many keys begin with `prefix`, and the bytes of their values."""
        with self._guard(), self._database.reading() as connection:
            query = "SELECT COUNT(*), TOTAL(size) FROM Cache WHERE key > ? AND key < ?"
            ((count, size),) = connection.execute(query, (prefix, prefix + ABOVE_ALL)).fetchall()
            return count, int(size)
        return 0, 0

    def scan(self, prefix: bytes = b"") -> Iterator[tuple[bytes, memoryview | None]]:
        """Every key that begins with `prefix`, with its value, or None if that is damaged."""
        with self._guard(), self._database.reading() as connection:
            for key, sealed in connection.execute(f"{_SELECT} WHERE key > ? AND key < ?", (prefix, prefix + ABOVE_ALL)):
                yield key or b"", _unseal(key, sealed)

    def close(self) -> None:
        self.forget()
        """What was not flushed is dropped. A later call opens the table again."""
        self._take_unsaved()
        with fork_guard.delayed():
            self._database.close()

    def warn(self, cause: str, advice: str = "") -> None:
        if self.trouble is None:
            self.trouble = cause
            message = f"{self.folder}: {cause}. What is not cached is computed again. {advice}"
            warnings.warn(message.rstrip(), RuntimeWarning, 2)

    def _take_unsaved(self) -> dict[bytes, bytes]:
        with fork_guard.delayed(), self._lock:
            values, self._unsaved, self._unsaved_bytes, self._saved_at = self._unsaved, {}, 0, time.monotonic()
        return values

    @contextmanager
    def _guard(self) -> Iterator[None]:
        """Only what the disk or the file's contents can cause is caught. Any other error is a fault in the program."""
        with fork_guard.delayed():
            try:
                yield
            except sqlite3.ProgrammingError:
                raise
            except (sqlite3.OperationalError, sqlite3.DataError, OSError) as error:
                self.warn(*why_unusable(self.folder, error))
            except (sqlite3.DatabaseError, UnicodeDecodeError) as error:  # SQLite's message may quote the damage
                if self._repair:
                    self._database.delete()
                self.warn(f"the database was damaged ({error}), and starts afresh" if self._repair else str(error))


def checksum(key: bytes, value: bytes | memoryview) -> bytes:
    """It covers the key, so a value that damage has moved to another key is refused too."""
    return xxhash.xxh3_64_digest(value, xxhash.xxh3_64_intdigest(key))


def _unseal(key: bytes | None, sealed: bytes | None) -> memoryview | None:
    if not key or not sealed:
        return None
    value = memoryview(sealed)[CHECKSUM_BYTES:]
    return value if sealed.startswith(checksum(key, value)) else None
