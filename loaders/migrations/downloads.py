"""Format 1 of the download cache. It is read where it lies, since it may be too large to copy."""

from __future__ import annotations

from ..sources import user_cache
from ..stores import database
from ..stores.table import ABOVE_ALL, Table


class EarlierDownloads:
    """One data set's. Each value is its object's version, and then its bytes."""

    def __init__(self, name: str, size_limit: int) -> None:
        entry = user_cache.root() / f"{user_cache.DOWNLOADS}-1" / name
        self._table = Table(entry) if (entry / database.NAME).exists() else None
        if self._table and self._table.measure(b"")[1] > size_limit:
            self._table.trim(size_limit, [(b"", ABOVE_ALL)])
        self.size = self._table.measure(b"")[1] if self._table else 0

    def get(self, key: bytes) -> memoryview | None:
        return self._table.get([key]).get(key) if self._table else None

    def drop(self, key: bytes) -> None:
        if self._table:
            self._table.exchange([key], {})
