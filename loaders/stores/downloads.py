"""Keep remote images' bytes on the local disk, up to a limit, for later epochs and runs."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from ..sources import user_cache
from . import database
from .keys import digest
from .table import ABOVE_ALL, Table


class DownloadCache:
    """One data set's. When it is full the lowest keys go, so the same part stays however the epochs are shuffled."""

    def __init__(self, location: str, size_limit: int) -> None:
        self._location, self._size_limit = location, size_limit
        entry = user_cache.folder(user_cache.DOWNLOADS) / user_cache.digest(location)
        user_cache.make_private()
        with suppress(OSError):  # it exists, or else the table says why nothing can be stored
            user_cache.make(entry)
            user_cache.create(entry / database.NAME).close()  # SQLite gives its other files the same mode
        self._table = Table(entry)

    def __reduce__(self) -> tuple[Any, ...]:
        return DownloadCache, (self._location, self._size_limit)

    def get(self, url: str, offset: int, size: int, version: int) -> bytes | None:
        key, mark = _key(url, offset, size), version.to_bytes(8, "little")
        value = self._table.get([key]).get(key)
        return bytes(value[8:]) if value is not None and value[:8] == mark else None

    def put(self, url: str, offset: int, size: int, version: int, data: bytes) -> None:
        """A newer version takes the older one's place. Without an ETag or a date, nothing would tell the two apart."""
        if version & 1:
            self._table.put({_key(url, offset, size): version.to_bytes(8, "little") + data})
            self._table.trim(self._size_limit, [(b"", ABOVE_ALL)])


def _key(url: str, offset: int, size: int) -> bytes:
    return digest(f"{offset} {size} {url!a}")
