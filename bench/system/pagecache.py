"""Drop files from the page cache, so that the next read goes to storage. It needs no privileges."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from contextlib import suppress

from loaders.internals import item_at


def evict(paths: Iterable[str]) -> None:
    if sys.platform != "linux":
        raise OSError("--cold needs Linux. Leave it out to measure with a warm page cache.")
    for path in set(map(_file_of, paths)):
        with open(path, "rb", buffering=0) as file:
            with suppress(OSError):  # a read-only file system, such as SquashFS, refuses
                os.fdatasync(file.fileno())  # pages that are not yet written would stay
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _file_of(name: str) -> str:
    holder = getattr(item_at(name), "holder", None)  # of a container's member
    return holder.address if holder else name
