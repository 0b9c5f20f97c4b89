"""Keep a model's page faults out of the comparison of loaders.

glibc gives a CPU model's activations back to the system after a layer or a batch, or doesn't, depending on what else
the process has allocated. Faulting them in again can be a third of the model's time. Each row has a process of its
own, so a row would keep its luck in every round, and it would pass for the loader's doing.
"""

from __future__ import annotations

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

GLIBC = platform.libc_ver()[0] == "glibc"
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # from malloc.h
NOTE = (
    "The model reuses its freed memory here, which can make it faster than in your program. "
    "For the same, set MALLOC_MMAP_MAX_=0 and MALLOC_TRIM_THRESHOLD_=4000000000."
)


@contextmanager
def reused() -> Iterator[None]:
    """Freed memory stays in the process until the block ends. It needs glibc, whose settings can't be put back."""
    libc = ctypes.CDLL(None)
    libc.mallopt(M_MMAP_MAX, 0)
    libc.mallopt(M_TRIM_THRESHOLD, -1)  # never
    try:
        yield
    finally:
        libc.malloc_trim(0)  # or every idle row would hold a batch's activations
