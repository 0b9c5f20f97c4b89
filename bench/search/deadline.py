"""End work that blocks, from another thread, once its deadline has passed."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

AGAIN_SECONDS = 0.2
OUT_OF_TIME = "it ran out of time"


@contextmanager
def alarm(deadline: float, action: Callable[[], None]) -> Iterator[threading.Event]:
    """Once `time.monotonic()` reaches the deadline, call `action` again and again until the block ends."""
    rang, ended = threading.Event(), threading.Event()

    def ring() -> None:
        pause = min(deadline - time.monotonic(), threading.TIMEOUT_MAX)
        while not ended.wait(pause):
            rang.set()
            action()
            pause = AGAIN_SECONDS

    thread = threading.Thread(target=ring, name="alarm", daemon=True)
    thread.start()
    try:
        yield rang
    finally:
        ended.set()
        thread.join()
