"""Keep many reads in flight, on threads of their own, so that decoding never waits for a round trip.

    start(spans) --> merge neighbours --> queue --> threads: the local cache, or a GET --> futures --> take(span)

Each process has its own. A span that was not started, or that there was no room for, is read by whoever takes it.
"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from queue import SimpleQueue
from typing import NamedTuple

from ...errors import OutageError
from ..source import Downloads
from ..urls import shown
from .transport import CONNECTIONS, get, get_quickly

MAX_GAP = 32 << 10  # bytes between two spans that are cheaper to fetch than a second request
MAX_MERGED = 2 << 20
MAX_HELD = 256 << 20  # bytes that were started and not yet taken
GUESSED_BYTES = 128 << 10
KEPT_SECONDS = 60  # what nobody takes, as when an epoch is abandoned


class Span(NamedTuple):
    url: str
    version: int  # 0 if it is not known yet
    offset: int
    size: int  # -1 for the whole object
    downloads: Downloads | None = None


class Fetched(NamedTuple):
    data: bytes
    version: int


def changed(name: str) -> OutageError:
    return OutageError(f"{name} has changed since the data set was made. Make the ImageDataset again.")


def start(spans: Iterable[Span]) -> None:
    _fetcher.start(spans)


def take(span: Span) -> Fetched:
    future = _fetcher.remove(span)
    return (future.result() if future else fetch([span]))[span]


def fetch(spans: list[Span]) -> dict[Span, Fetched]:
    """Spans of one object, in order, by one request at most."""
    url, version, _, _, downloads = spans[0]
    if downloads and not version:
        version = get(url, (0, 1)).version
    kept = ((span, downloads.get(url, span.offset, span.size, version)) for span in spans) if downloads else ()
    found = {span: Fetched(data, version) for span, data in kept if data is not None}
    if not (missing := [span for span in spans if span not in found]):
        return found
    first, is_whole = missing[0].offset, missing[0].size < 0
    answer = get_quickly(url, None if is_whole else (first, max(span.offset + span.size for span in missing) - first))
    if version not in (0, answer.version):
        raise changed(shown(url))
    if not (is_whole or answer.is_range):
        raise OutageError(f"{shown(url)} is no longer served by ranges. Make the ImageDataset again.")
    for span in missing:
        data = answer.data if is_whole else answer.data[span.offset - first : span.offset - first + span.size]
        found[span] = Fetched(data, answer.version)
        if downloads:
            downloads.put(url, span.offset, span.size, answer.version, data)
    return found


class _Fetcher:
    """Its threads are daemons, so that a silent server cannot block exit."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._started: dict[Span, tuple[Future[dict[Span, Fetched]], float]] = {}  # the oldest first
        self._held = 0
        self._queue: SimpleQueue[tuple[list[Span], Future[dict[Span, Fetched]]]] = SimpleQueue()
        self._threads = 0

    def start(self, spans: Iterable[Span]) -> None:
        now = time.monotonic()
        with self._lock:
            while self._started and self._started[oldest := next(iter(self._started))][1] < now - KEPT_SECONDS:
                self.remove(oldest)
            new = []
            for span in dict.fromkeys(spans):
                if span not in self._started and span.size and self._held + _bytes(span) <= MAX_HELD:
                    self._held += _bytes(span)
                    new.append(span)
            for group in _merged(new):
                future: Future[dict[Span, Fetched]] = Future()
                self._started.update(dict.fromkeys(group, (future, now)))
                self._queue.put((group, future))
                if self._threads < CONNECTIONS:
                    self._threads += 1
                    threading.Thread(target=self._serve, name="remote-read", daemon=True).start()

    def remove(self, span: Span) -> Future[dict[Span, Fetched]] | None:
        with self._lock:
            if span not in self._started:
                return None
            self._held -= _bytes(span)
            return self._started.pop(span)[0]

    def _serve(self) -> None:
        while True:
            self._answer(*self._queue.get())

    def _answer(self, group: list[Span], future: Future[dict[Span, Fetched]]) -> None:
        try:
            future.set_result(fetch(group))
        except BaseException as error:
            for span in group:  # a later epoch must ask again, since the server may be back by then
                self.remove(span)
            future.set_exception(error)


def _bytes(span: Span) -> int:
    return GUESSED_BYTES if span.size < 0 else span.size


def _merged(spans: list[Span]) -> Iterator[list[Span]]:
    """The groups come in the order in which they are needed."""
    groups: list[list[Span]] = []
    for span in sorted(spans, key=lambda span: span[:4]):
        last = groups[-1][-1] if groups else None
        if (
            last
            and last[:2] == span[:2]
            and last.size >= 0
            and span.offset - last.offset - last.size <= MAX_GAP
            and span.offset + span.size - groups[-1][0].offset <= MAX_MERGED
        ):
            groups[-1].append(span)
        else:
            groups.append([span])
    order = {span: at for at, span in enumerate(spans)}
    return iter(sorted(groups, key=lambda group: min(order[span] for span in group)))


_fetcher = _Fetcher()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _Fetcher.__init__(_fetcher))
