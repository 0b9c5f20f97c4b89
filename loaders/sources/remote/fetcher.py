"""Keep many reads in flight, so that decoding never waits for a round trip.

    start(spans) --> merge neighbours --> backlog --> a first try, in the client --------> take(span)
                                            ^   +---> threads: the local cache, or all else --^
                                            +-- it proved too large

Each process has its own. A span that is taken leaves the backlog at once, and one that was never started is read
by whoever takes it.
"""

from __future__ import annotations

import os
import re
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial
from queue import SimpleQueue
from typing import Any, NamedTuple

from ...errors import OutageError
from ..source import Downloads
from ..urls import shown
from . import transport
from .answers import Answer
from .client import CONNECTIONS
from .patience import TryAgain
from .transport import Get, Reserve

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
    is_brief: bool = False  # its server is one among many, and may be gone for good
    is_listed: bool = False  # by its server, which therefore has it


class Fetched(NamedTuple):
    data: bytes
    version: int


def changed(name: str) -> OutageError:
    return OutageError(f"{name} has changed since the data set was made. Make the ImageDataset again.")


def start(spans: Iterable[Span]) -> None:
    _fetcher.start(spans)


def take(span: Span) -> Fetched:
    return _fetcher.take(span)


def look_at(span: Span) -> Answer:
    """For its object's size and version."""
    return _get(span, (0, 1))


def _get(span: Span, wanted: tuple[int, int] | None, **more: Any) -> Answer:
    more |= {"is_known": bool(span.version or span.is_listed), "is_brief": span.is_brief, "may_blame": span.size < 0}
    return transport.get(span.url, wanted, check=partial(_refuse_pages, span.version), **more)


def _fetch(spans: list[Span], reserve: Reserve | None = None, failed: Any = None) -> dict[Span, Fetched]:
    """Spans of one object, in order, by one request at most."""
    url, version, _, _, downloads, whole_size, *_ = spans[0]
    if downloads and not version:
        _, whole_size, version, *_ = look_at(spans[0])
        if reserve:
            reserve(whole_size)
    found: dict[Span, Fetched] = {}
    for span in spans if downloads else ():
        expected = span.size if span.size >= 0 else whole_size or -1
        if downloads and (data := downloads.get(url, span.offset, span.size, version, expected)) is not None:
            found[span] = Fetched(data, version)
    if missing := [span for span in spans if span not in found]:
        found |= _cut(missing, version, _get(spans[0], _range(missing), reserve=reserve, failed=failed))
    for span in missing if downloads else ():
        downloads.put(url, span.offset, span.size, found[span].version, found[span].data)  # type: ignore[union-attr]
    return found


def _refuse_pages(version: int, answer: Answer) -> None:
    """No image is plain text either, but for a PPM."""
    is_text = answer.content_type.startswith("text/") and not answer.is_range and answer.version != version
    if answer.is_page(version) or (is_text and re.fullmatch(rb"(?!P\d\s)[^\0]+", answer.data[:1024])):
        raise TryAgain("a page of text in the place of the file")


def _cut(spans: list[Span], version: int, answer: Answer) -> dict[Span, Fetched]:
    url, first, is_whole = spans[0].url, spans[0].offset, spans[0].size < 0
    if version not in (0, answer.version, answer.measured_version):
        raise changed(shown(url))
    if not (is_whole or answer.is_range):
        raise OutageError(f"{shown(url)} is no longer served by ranges. Make the ImageDataset again.")
    parts = (
        answer.data if is_whole else answer.data[each.offset - first : each.offset - first + each.size]
        for each in spans
    )
    return {span: Fetched(data, version or answer.version) for span, data in zip(spans, parts, strict=True)}


class _NoRoom(Exception):
    """The read has gone back to the backlog."""


class _Read:
    """One request."""

    def __init__(self, spans: list[Span], now: float) -> None:
        self.spans, self.time = spans, now
        first, wanted = spans[0], _range(spans)
        self.size = wanted[1] if wanted else first.whole_size  # 0 if it is not known
        self.failed: tuple[float, TryAgain] | None = None  # when its first try began, and how that ended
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
        first, wanted = read.spans[0], _range(read.spans)
        if request := None if first.downloads else transport.ready_request(first.url, wanted):
            get = Get(first.url, wanted, partial(self._reserve, read))
            get.start(request, partial(self._tried, read, get))
        else:
            self._give_to_threads(read)

    def _tried(self, read: _Read, get: Get) -> None:
        """In the client's thread, which must never wait."""
        try:
            if answer := get.plain_answer():
                _refuse_pages(read.spans[0].version, answer)
                return self._end(read, _cut(read.spans, read.spans[0].version, answer))
        except _NoRoom:
            return self._end(read, None)
        except TryAgain as again:
            read.failed = get.since, again.with_traceback(None)
        except Exception as error:
            return self._end(read, error)
        with self._lock:
            self._give_to_threads(read)

    def _give_to_threads(self, read: _Read) -> None:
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
            result = _fetch(read.spans, partial(self._reserve, read), read.failed)
        except _NoRoom:  # it is not kept, since its traceback holds what had come of the body
            result = None
        except BaseException as error:
            result = error
        self._end(read, result)

    def _end(self, read: _Read, result: dict[Span, Fetched] | BaseException | None) -> None:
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
