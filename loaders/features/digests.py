"""The MD5 of files' contents, remembered under their stamps. Files that must be read are read by threads."""

from __future__ import annotations

import hashlib
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple, TypeVar

from ..sources.local import MAX_FILE_BYTES
from ..sources.read_ahead import stamps_of, start_reading
from ..sources.source import Item, Stamp
from ..stores.table import Table

T = TypeVar("T")


class Content(NamedTuple):
    item: Item
    stamp: Stamp
    md5: bytes

    def unchanged(self) -> bool:
        """Whether everything read from the file since it was hashed was this content."""
        return self.stamp.holds(self.item) and (self.stamp.proof or _hash(self.item, self.stamp) == self)


Contents = list[Content | None]  # None for a file that cannot be read, or is being written


def identify(groups: Iterable[tuple[T, list[Item]]], memo: Table, threads: int) -> Iterator[tuple[T, Contents]]:
    """The contents of each group of items, in order. While there is hashing to do, it works a few groups ahead."""
    pool = ThreadPoolExecutor(threads, "loaders-md5")
    started: deque[tuple[T, Contents, Future[dict[int, Content | None]] | None]] = deque()

    def finish() -> tuple[T, Contents]:
        tag, contents, hashing = started.popleft()
        if hashing:
            hashed = hashing.result()
            memo.put({new.stamp.id: new.md5 for new in hashed.values() if new and new.stamp.proof})
            contents = [hashed.get(at, content) for at, content in enumerate(contents)]
        return tag, contents

    try:
        for tag, items in groups:
            taken = stamps_of(items)
            known = memo.get([stamp.id for stamp in taken if stamp and stamp.proof])
            contents: Contents = [None] * len(items)
            unknown = {}
            for at, stamp in enumerate(taken):
                if stamp and stamp.id in known:
                    contents[at] = Content(items[at], stamp, bytes(known[stamp.id]))
                elif stamp and stamp.size <= MAX_FILE_BYTES:
                    unknown[at] = items[at], stamp
            started.append((tag, contents, pool.submit(_hash_all, unknown) if unknown else None))
            while started and (len(started) > threads or started[0][2] is None):
                yield finish()
        while started:
            yield finish()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _hash_all(files: dict[int, tuple[Item, Stamp]]) -> dict[int, Content | None]:
    start_reading(item for item, _ in files.values())
    return {at: _hash(*file) for at, file in files.items()}


def _hash(item: Item, stamp: Stamp) -> Content | None:
    with suppress(OSError):
        md5 = hashlib.md5(item.read(), usedforsecurity=False)
        if stamp.holds(item):
            return Content(item, stamp, md5.digest())
    return None
