"""The MD5 of files' contents, remembered under their stamps. Files that must be read are read by threads."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple, TypeVar

from ..sources.local import MAX_FILE_BYTES
from ..sources.read_ahead import stamps_of, start_reading
from ..sources.source import Item, Stamp
from ..stores.table import Table
from . import md5

T = TypeVar("T")

MOST_HELD_BYTES = 32 << 20  # by each thread, to hash them together


class Content(NamedTuple):
    item: Item
    stamp: Stamp
    md5: bytes

    def unchanged(self) -> bool:
        """Whether everything read from the file since it was hashed was this content."""
        item, stamp, _ = self
        return stamp.holds(item) and (stamp.proof or _hash_all({0: (item, stamp)})[0] == self)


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
            contents = _remembered(items, taken, memo)
            unknown = {
                at: (items[at], stamp)
                for at, stamp in enumerate(taken)
                if stamp and not contents[at] and stamp.size <= MAX_FILE_BYTES
            }
            started.append((tag, contents, pool.submit(_hash_all, unknown) if unknown else None))
            while started and (len(started) > threads or started[0][2] is None):
                yield finish()
        while started:
            yield finish()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def remembered(items: list[Item], memo: Table) -> Contents:
    """Without reading any file."""
    return _remembered(items, stamps_of(items), memo)


def _remembered(items: list[Item], stamps: Sequence[Stamp | None], memo: Table) -> Contents:
    known = memo.get([stamp.id for stamp in stamps if stamp and stamp.proof])
    return [
        Content(item, stamp, bytes(known[stamp.id])) if stamp and stamp.id in known else None
        for item, stamp in zip(items, stamps, strict=True)
    ]


def _hash_all(files: dict[int, tuple[Item, Stamp]]) -> dict[int, Content | None]:
    start_reading(item for item, _ in files.values())
    contents: dict[int, Content | None] = dict.fromkeys(files)
    for group in _read_in_groups(files):
        for at, digest in zip(group, md5.of_each(list(group.values())), strict=True):
            contents[at] = Content(*files[at], digest)
        group.clear()  # before the next is read
    return contents


def _read_in_groups(files: dict[int, tuple[Item, Stamp]]) -> Iterator[dict[int, bytes]]:
    """The bytes of those that can be read and still have their stamps."""
    group: dict[int, bytes] = {}
    held = 0
    for at, (item, stamp) in files.items():
        with suppress(OSError):
            data = item.read()
            if stamp.holds(item):
                group[at], held = bytes(data), held + len(data)
        if held >= MOST_HELD_BYTES:
            yield group
            group, held = {}, 0
    if group:
        yield group
