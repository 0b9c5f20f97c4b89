"""Whether our stand-ins act in this thread. Code that asks the libraries for their own results pauses them."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch


class _Thread(threading.local):
    session: Any = None  # an intercept.session.Session, while the thread loads a batch
    tally: Any = None  # an intercept.Tally, while it loads one without the stand-ins


thread = _Thread()


@contextmanager
def paused() -> Iterator[None]:
    """The libraries do their own work in this thread."""
    session, thread.session = thread.session, None
    try:
        yield
    finally:
        thread.session = session


def empty_tensor(shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype = torch.float32) -> torch.Tensor:
    """A dense one for our C to fill. In a worker, it may lie in the batch's buffer."""
    if (session := thread.session) and session.empty_floats and dtype is torch.float32:
        return session.empty_floats(shape, strides)
    return torch.empty_strided(shape, strides, dtype=dtype, device="cpu")
