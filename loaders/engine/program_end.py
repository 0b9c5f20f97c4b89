"""End daemon threads that are loading before the interpreter does. One that is left inside torch aborts the process."""

from __future__ import annotations

import atexit
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager

LOADING_SECONDS = 5.0  # that the program's end waits for a thread's batch
IDLE_SECONDS = 0.2  # and for a thread between batches, which may never ask for another

_is_loading: weakref.WeakKeyDictionary[threading.Thread, bool] = weakref.WeakKeyDictionary()
_is_ending = False


@contextmanager
def loading() -> Iterator[None]:
    """Once the program is ending, this ends a daemon thread, without a word."""
    thread = threading.current_thread()
    if not thread.daemon:
        yield
        return
    _is_loading[thread] = True
    try:
        if not _is_ending:
            yield
    finally:
        _is_loading[thread] = False
        if _is_ending:
            raise SystemExit


@atexit.register
def _end_threads() -> None:
    global _is_ending
    _is_ending, start = True, time.monotonic()
    for thread, is_loading in list(_is_loading.items()):
        if not isinstance(thread, threading._DummyThread):
            thread.join(max(0, start + (LOADING_SECONDS if is_loading else IDLE_SECONDS) - time.monotonic()))
