"""Keep many reads in flight, on threads of their own, so that decoding never waits for a round trip.

    start(spans) --> merge neighbours --> backlog --> threads: the local cache, or a GET --> take(span)
                                            ^  (as there is room)      |
                                            +-- it proved too large ---+

Each process has its own. A span that is taken leaves the backlog at once, and one that was never started is read
by whoever takes it.
"""

from __future__ import annotations

import os
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial
from queue import SimpleQueue
from typing import NamedTuple

from ...errors import OutageError
from ..source import Downloads
from ..urls import shown
from .plain_get import Message
from .transport import CONNECTIONS, Reserve, get, get_quickly, prepare

MAX_GAP = 32 << 10  # bytes between two spans that are cheaper to fetch than a second request
MAX_MERGED = 2 << 20
MAX_HELD = 256 << 20  # bytes that are on their way or have come, and that nobody has asked for yet
GUESSED_BYTES = 128 << 10  # the least that an object of unknown size counts as
KEPT_SECONDS = 60  # what nobody takes, as when an epoch is abandoned


class Span(NamedTuple):
    url: str
    version: int  # 0 if it is not known yet
    offset: int
    size: int  # -1 for the whole object
    downloads: Downloads | None = None
    whole_size: int = 0  # of the whole object, if that is what is read and it is known


class Fetched(NamedTuple):
    data: bytes
    version: int


def changed(name: str) -> OutageError:
    return OutageError(f"{name} has changed since the data set was made. Make the ImageDataset again.")


def start(spans: Iterable[Span]) -> None:
    _fetcher.start(spans)


def take(span: Span) -> Fetched:
    return _fetcher.take(span)


def _fetch(spans: list[Span], reserve: Reserve | None = None, message: Message | None = None) -> dict[Span, Fetched]:
    """Spans of one object, in order, by one request at most."""
    url, version, _, _, downloads, _ = spans[0]
    if downloads and not version:
        _, size, version, _, _ = get(url, (0, 1))
        if reserve:
            reserve(size)
    found: dict[Span, Fetched] = {}
    missing = spans
    if downloads:
        kept = ((span, downloads.get(url, span.offset, span.size, version)) for span in spans)
        found = {span: Fetched(data, version) for span, data in kept if data is not None}
        if not (missing := [span for span in spans if span not in found]):
            return found
    first, is_whole = missing[0].offset, missing[0].size < 0
    answer = get_quickly(url, _range(missing), reserve, message)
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


class _NoRoom(Exception):
    """The read has gone back to the backlog."""


class _Read:
    """One request."""

    def __init__(self, spans: list[Span], now: float) -> None:
        self.spans, self.time = spans, now
        first, wanted = spans[0], _range(spans)
        self.size = wanted[1] if wanted else first.whole_size  # 0 if it is not known
        # Made in one loop with its batch's others, it takes a quarter of the time that a thread takes on waking.
        self.message = None if first.downloads else prepare(first.url, wanted)
        self.untaken = len(spans)
        self.held = 0  # its share of the fetcher's
        self.is_running = self.is_done = self.is_awaited = False
        self.result: dict[Span, Fetched] | BaseException = {}
        self.unfinished = threading.Lock()  # an Event or a Future takes many times as long to make and to wait on
        self.unfinished.acquire()


class _Fetcher:
    """Its threads are daemons, so that a silent server cannot block exit."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._started: dict[Span, _Read] = {}  # the oldest first
        self._backlog: deque[_Read] = deque()
        self._queue: SimpleQueue[_Read] = SimpleQueue()
        self._held = self._running = self._threads = 0
        self._guess = GUESSED_BYTES

    def start(self, spans: Iterable[Span]) -> None:
        now = time.monotonic()
        with self._lock:
            while self._started and self._started[oldest := next(iter(self._started))].time < now - KEPT_SECONDS:
                self._remove(oldest)
            for group in _merged([span for span in dict.fromkeys(spans) if span.size and span not in self._started]):
                self._backlog.append(read := _Read(group, now))
                self._started.update(dict.fromkeys(group, read))
            self._dispatch()

    def take(self, span: Span) -> Fetched:
        with self._lock:
            if read := self._started.get(span):
                read.is_awaited = True
                if not read.is_running:
                    self._run(read)
                self._remove(span)
                self._dispatch()
        if not read:
            return _fetch([span])[span]
        with read.unfinished:
            if isinstance(read.result, BaseException):
                raise read.result
            return read.result.pop(span)  # the backlog may still refer to the read

    def _remove(self, span: Span) -> None:
        read = self._started.pop(span)
        read.untaken -= 1
        if read.is_done and not read.untaken:
            self._hold(read, 0)

    def _hold(self, read: _Read, size: int) -> None:
        self._held += size - read.held
        read.held = size

    def _dispatch(self) -> None:
        while self._backlog:
            read = self._backlog[0]
            if read.untaken and not read.is_running:
                if self._running >= CONNECTIONS or self._held + (read.size or self._guess) > MAX_HELD:
                    return
                self._run(read)
            self._backlog.popleft()

    def _run(self, read: _Read) -> None:
        self._hold(read, read.size or self._guess)
        read.is_running = True
        self._running += 1
        self._queue.put(read)
        if self._threads < min(self._running, CONNECTIONS):
            self._threads += 1
            threading.Thread(target=self._serve, name="remote-read", daemon=True).start()

    def _reserve(self, read: _Read, size: int) -> None:
        """The server has said how much is coming."""
        if size <= read.size:
            return
        with self._lock:
            if not read.size:
                self._guess = max(GUESSED_BYTES, size, self._guess // 2)
            read.size = size
            if read.is_awaited or self._held - read.held + size <= max(MAX_HELD, self._held):
                self._hold(read, size)
                return
            self._hold(read, 0)
            read.is_running = False
            self._backlog.appendleft(read)
        raise _NoRoom

    def _serve(self) -> None:
        while True:
            self._answer(self._queue.get())

    def _answer(self, read: _Read) -> None:
        result: dict[Span, Fetched] | BaseException | None
        try:
            result = _fetch(read.spans, partial(self._reserve, read), read.message)
        except _NoRoom:  # it is not kept, since its traceback holds what had come of the body
            result = None
        except BaseException as error:
            result = error
        with self._lock:
            self._running -= 1
            if result is not None:
                self._finish(read, result)
            self._dispatch()
        if result is not None:
            read.unfinished.release()  # the taker's next step needs the fetcher's lock

    def _finish(self, read: _Read, result: dict[Span, Fetched] | BaseException) -> None:
        read.result, read.is_done = result, True
        if isinstance(result, BaseException):  # a later epoch must ask again, since the server may be back by then
            for span in read.spans:
                if self._started.get(span) is read:
                    self._remove(span)
        if not read.untaken:
            self._hold(read, 0)


def _range(spans: list[Span]) -> tuple[int, int] | None:
    """The offset and the size that cover them. None for a whole object."""
    first = spans[0]
    return None if first.size < 0 else (first.offset, max(span.offset + span.size for span in spans) - first.offset)


def _merged(spans: list[Span]) -> Iterator[list[Span]]:
    """The groups come in the order in which they are needed."""
    if all(span.size < 0 for span in spans):
        return ([span] for span in spans)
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
