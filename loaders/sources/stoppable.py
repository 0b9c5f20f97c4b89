"""Work on several threads that ends when its caller does, as at Ctrl-C.

Python waits for a ThreadPoolExecutor's threads before it exits. These are asked to stop, and one that cannot hear that,
because it waits for a silent server, is left behind as a daemon.
"""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

THREADS = 8
STOP_SECONDS = 0.5

Given = TypeVar("Given")
Made = TypeVar("Made")


class _Work(threading.local):
    """What the threads of one `each` share. In any other thread, nothing stops the work."""

    def __init__(self) -> None:
        self.stop = threading.Event()
        self.drafts: set[Path] = set()


_work = _Work()


def check() -> None:
    """Long work calls this often."""
    if _work.stop.is_set():
        raise CancelledError


def sleep(seconds: float) -> None:
    _work.stop.wait(seconds)
    check()


@contextmanager
def draft(path: Path) -> Iterator[None]:
    """The file is deleted afterwards, even if this thread is left behind."""
    _work.drafts.add(path)
    try:
        check()
        yield
    finally:
        _delete(path)
        _work.drafts.discard(path)


@contextmanager
def each(function: Callable[[Given], Made], items: Sequence[Given]) -> Iterator[Iterator[Made]]:
    """Gives the results in order."""
    stop, drafts = threading.Event(), set[Path]()
    futures = [Future[Made]() for _ in items]
    waiting = deque(zip(items, futures, strict=True))

    def serve() -> None:
        _work.stop, _work.drafts = stop, drafts
        with suppress(IndexError):
            while not stop.is_set():
                item, future = waiting.popleft()
                try:
                    future.set_result(function(item))
                except BaseException as error:
                    future.set_exception(error)

    threads = [threading.Thread(target=serve, name="indexing", daemon=True) for _ in items[:THREADS]]
    try:
        for thread in threads:
            thread.start()
        yield (future.result() for future in futures)
    finally:
        stop.set()
        deadline = time.monotonic() + STOP_SECONDS
        try:
            for thread in filter(threading.Thread.is_alive, threads):
                thread.join(max(0, deadline - time.monotonic()))
        finally:
            for path in drafts.copy():
                _delete(path)


def _delete(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
