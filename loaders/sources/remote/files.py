"""Loose objects as a source."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import xxhash

from ...errors import BadImageError, OutageError, is_shortage
from ..local import LocalFile
from ..paths import Paths
from ..source import Downloads, Item, Stamp
from ..urls import is_url, origin, shown
from . import fetcher
from .answered import AnsweredServers
from .answers import Entry
from .fetcher import Span
from .patience import GaveUp

MOST_MAIN_SERVERS = 32


class RemoteFile(NamedTuple):
    name: str
    url: str
    facts: np.ndarray  # its size and its version: a view, so that the source remembers what was first seen
    downloads: Downloads | None
    is_brief: bool
    is_listed: bool

    @property
    def span(self) -> Span:
        size, version = self.facts.tolist()
        return Span(self.url, version, 0, -1, self.downloads, max(0, size), self.is_brief, self.is_listed)

    def read(self) -> bytes:
        span = self.span
        try:
            data, version = fetcher.take(span)
        except OSError as error:
            if (isinstance(error, OutageError) and not (self.is_brief and error.errno)) or is_shortage(error):
                raise
            if isinstance(error, GaveUp):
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
                answer = fetcher.look_at(self.span)
            except GaveUp as error:
                raise OutageError(f"{self.name} cannot be read: {error.strerror}.") from None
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
        # A list from all over the web is full of servers that are gone for good. Only its main ones are waited for.
        servers = Counter(origin(urls[at]) for at in range(0, len(urls), len(urls) // 1000 + 1))
        self._main = {server for server, count in servers.items() if count * MOST_MAIN_SERVERS >= servers.total()}
        self._downloads = downloads
        self._answered = AnsweredServers()

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A data set that 40d63e6 pickled has neither."""
        vars(self).update({"_main": set(), "_answered": AnsweredServers()} | state)

    def __getitem__(self, index: int) -> Item:
        if not is_url(url := self._urls[index]):
            return LocalFile(url)
        is_brief = not (self._is_listed or origin(url) in self._main)
        return RemoteFile(self.names[index], url, self._facts[index], self._downloads, is_brief, self._is_listed)
