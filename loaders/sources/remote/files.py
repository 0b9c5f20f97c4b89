"""Loose objects as a source."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xxhash

from ...errors import BadImageError, OutageError, is_shortage
from ..local import LocalFile
from ..paths import Paths
from ..source import Downloads, Item, Stamp
from ..urls import is_url, shown
from . import fetcher
from .fetcher import Span
from .listing import Entry
from .transport import get


class RemoteFile(NamedTuple):
    name: str
    url: str
    facts: np.ndarray  # its size and its version: a view, so that the source remembers what was first seen
    downloads: Downloads | None
    is_listed: bool  # by its store. Any other address may belong to a server that is gone for good

    @property
    def span(self) -> Span:
        size, version = self.facts.tolist()
        return Span(self.url, version, 0, -1, self.downloads, max(0, size))

    def read(self) -> bytes:
        span = self.span
        try:
            data, version = fetcher.take(span)
        except OSError as error:
            if isinstance(error, OutageError) or is_shortage(error):
                raise
            if self.is_listed and isinstance(error, ConnectionError):
                raise OutageError(f"{self.name} cannot be read: {error.strerror}.") from None
            raise BadImageError(self.name, str(error.strerror)) from error
        if not span.version:  # or the fetcher has checked it
            if self.facts[1] not in (0, version):
                raise fetcher.changed(self.name)
            self.facts[:] = len(data), version
        return data

    def stamp(self) -> Stamp | None:
        if not self.facts[1]:
            try:
                answer = get(self.url, (0, 1))
            except OSError:
                return None
            self.facts[:] = answer.size, answer.version
        size, version = self.facts.tolist()
        return Stamp(xxhash.xxh3_128_digest(f"{version} {self.url!a}".encode()), size, bool(version & 1))


class RemoteFiles:
    """Addresses, among which there may be paths. `listed` has an entry for each, if a listing found them."""

    is_remote = True

    def __init__(self, urls: Sequence[str], downloads: Downloads | None, listed: Sequence[Entry] = ()) -> None:
        self.names = Paths(map(shown, urls))
        self._urls = self.names if self.names == urls else Paths(urls)
        self._facts = np.array([entry[1:] for entry in listed], np.int64) if listed else np.zeros((len(urls), 2), "i8")
        self._is_listed = bool(listed)
        self._downloads = downloads

    def __getitem__(self, index: int) -> Item:
        if not is_url(url := self._urls[index]):
            return LocalFile(url)
        return RemoteFile(self.names[index], url, self._facts[index], self._downloads, self._is_listed)
