"""Whether our stand-ins act in this thread. Code that asks the libraries for their own results pauses them."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class _Thread(threading.local):
    session: Any = None  # an intercept.session.Session, while the thread loads a batch


thread = _Thread()


@contextmanager
def paused() -> Iterator[None]:
    """The libraries do their own work in this thread."""
    session, thread.session = thread.session, None
    try:
        yield
    finally:
        thread.session = session
