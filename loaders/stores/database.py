"""The SQLite file behind a table, and the connections to it."""

from __future__ import annotations

import os
import sqlite3
import time
import weakref
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

NAME = "cache.db"
LOCK_SECONDS = 20

# The layout is diskcache's, as in every table that users have stored. Hence the columns that stay empty.
_SCHEMA = """
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS Cache (
    rowid INTEGER PRIMARY KEY, key BLOB, raw INTEGER, store_time REAL, expire_time REAL, access_time REAL,
    access_count INTEGER DEFAULT 0, tag BLOB, size INTEGER DEFAULT 0, mode INTEGER DEFAULT 0, filename TEXT, value BLOB
);
CREATE UNIQUE INDEX IF NOT EXISTS Cache_key_raw ON Cache (key, raw);
CREATE TABLE IF NOT EXISTS Settings (key TEXT NOT NULL UNIQUE, value);
INSERT OR IGNORE INTO Settings VALUES ('size', 0);
CREATE TRIGGER IF NOT EXISTS Settings_size_insert AFTER INSERT ON Cache
    BEGIN UPDATE Settings SET value = value + NEW.size WHERE key = 'size'; END;
CREATE TRIGGER IF NOT EXISTS Settings_size_update AFTER UPDATE ON Cache
    BEGIN UPDATE Settings SET value = value + NEW.size - OLD.size WHERE key = 'size'; END;
CREATE TRIGGER IF NOT EXISTS Settings_size_delete AFTER DELETE ON Cache
    BEGIN UPDATE Settings SET value = value - OLD.size WHERE key = 'size'; END;
COMMIT;
"""
_HAS_SCHEMA = "SELECT 1 FROM sqlite_master WHERE name = 'Settings_size_delete'"

_databases: weakref.WeakSet[Database] = weakref.WeakSet()


class Database:
    """Lends each connection to one thread at a time. Use it inside `fork_guard.delayed()`."""

    def __init__(self, folder: Path) -> None:
        self._file = folder.absolute() / NAME
        self._idle: list[sqlite3.Connection] = []
        _databases.add(self)

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        idle = self._idle
        try:
            connection = self._borrow(idle)
        except sqlite3.OperationalError as refusal:
            # Opening takes two more files, which a read-only or full disk refuses. Without them there are no locks, so
            # a read may overlap someone's write. Checksums catch a wrong value, and an error is no proof of damage.
            try:
                with closing(sqlite3.connect(f"{self._file.as_uri()}?mode=ro&immutable=1", uri=True)) as unlocked:
                    yield unlocked
            except sqlite3.DatabaseError:
                raise refusal from None
            return
        try:
            yield connection
        finally:
            self._give_back(idle, connection)

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """One transaction, during which no one else writes."""
        idle = self._idle
        connection = self._borrow(idle)
        try:
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                yield connection
        finally:
            self._give_back(idle, connection)

    def close(self) -> None:
        """A connection that is in use closes when it is given back. A later call opens the file again."""
        idle, self._idle = self._idle, []
        _close_all(idle)

    def delete(self) -> None:
        self.close()
        for ending in ("", "-wal", "-shm"):
            with suppress(OSError):
                os.unlink(f"{self._file}{ending}")

    def _borrow(self, idle: list[sqlite3.Connection]) -> sqlite3.Connection:
        with suppress(IndexError):
            return idle.pop()
        self._file.parent.mkdir(exist_ok=True)
        connection = sqlite3.connect(self._file, timeout=LOCK_SECONDS, isolation_level=None, check_same_thread=False)
        try:
            _prepare(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    def _give_back(self, idle: list[sqlite3.Connection], connection: sqlite3.Connection) -> None:
        idle.append(connection)
        if idle is not self._idle:
            _close_all(idle)


def _prepare(connection: sqlite3.Connection) -> None:
    # The system caches the file already. Larger settings only make the process grow with the table.
    connection.executescript("PRAGMA cache_size = 256; PRAGMA mmap_size = 0; PRAGMA synchronous = NORMAL")
    deadline = time.monotonic() + LOCK_SECONDS
    while not connection.execute(_HAS_SCHEMA).fetchall():
        try:
            connection.executescript(f"PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL; {_SCHEMA}")
            return
        except sqlite3.OperationalError as error:  # the change of journal does not wait for a lock by itself
            if "locked" not in str(error) or time.monotonic() > deadline:
                raise
            connection.rollback()
            time.sleep(0.001)


def _close_all(connections: list[sqlite3.Connection]) -> None:
    with suppress(IndexError):
        while True:  # another thread may be emptying the list too
            connections.pop().close()


def _close_inherited() -> None:
    """A child has none of its parent's locks, but SQLite believes that it has while any such connection is open."""
    for database in list(_databases):
        database.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_inherited)
