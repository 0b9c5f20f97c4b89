"""Index each container once, and keep that in the user's cache."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ..migrations import indexes as migrations
from . import cache_cleanup, cache_entry, stoppable, user_cache
from .blobs import Blob, CopiedBlob, blob_at
from .copies import Arrays, Copy, Unpacked
from .remote.fetcher import changed
from .source import Downloads
from .urls import is_url

NOTED_BYTES = 64 << 20  # of unpacked data. Less is not worth a warning

Scan = Callable[[Blob, Unpacked], Arrays]


class Indexed(NamedTuple):
    blob: Blob
    unpacked: Copy | None
    arrays: Arrays


def index_all(
    locations: Sequence[str],
    scan: Scan,
    settings: object,
    downloads: Downloads | None,
    is_current: Callable[[Arrays], bool] = lambda _: True,
) -> list[Indexed]:
    """`settings` names everything, other than the container, that decides what `scan` gives.

    `scan` must be picklable. `is_current` says whether an index of an older format is what it would give.
    """
    from tqdm import tqdm

    limit = cache_cleanup.limit()
    user_cache.make_private()
    # Every shard is looked for first, so that a missing one does not show only after an hour of indexing.
    if any(map(is_url, locations)):
        with stoppable.each(partial(blob_at, downloads=downloads), locations) as opened:
            blobs = list(opened)
    else:
        blobs = list(map(blob_at, locations))
    with stoppable.each(partial(_index, scan, settings, is_current), blobs) as indexed:
        found = list(tqdm(indexed, "Indexing", len(blobs), leave=False, disable=None, unit="file", delay=1))
    new = [each for each in found if each.is_new]
    unpacked = sum(each.copy.size for each in new if each.copy)
    if new:
        copied = sum(blob.size for blob in blobs if isinstance(blob, CopiedBlob))
        index_bytes = sum(array.nbytes for each in new for array in each.arrays.values())
        cache_cleanup.apply_limit(unpacked + copied + index_bytes, limit)
    if unpacked >= NOTED_BYTES:
        warnings.warn(
            f"{unpacked // 10**6:,} MB of {blobs[0].name}{' and the other files' * (len(blobs) > 1)} cannot be read "
            "by range, and were unpacked. `loaderbench cache` shows such copies, and clears them.",
            stacklevel=2,
        )
    return [Indexed(blob, each.copy, each.arrays) for blob, each in zip(blobs, found, strict=True)]


def _index(scan: Scan, settings: object, is_current: Callable[[Arrays], bool], blob: Blob) -> cache_entry.Kept:
    def make_first(unpacked: Unpacked) -> Arrays:
        if (older := migrations.index_of_format_1(blob, settings)) and is_current(older[0]):
            return migrations.take_over(*older, unpacked)
        try:
            arrays = scan(blob, unpacked)
        except Exception:  # a file that is being overwritten looks damaged in any number of ways
            if blob.stamp() is not None:
                raise
        else:
            if blob.stamp() is not None:
                return arrays
        raise changed(blob.name)

    key = blob.address, settings
    return cache_entry.get(user_cache.INDEXES, key, blob.version, blob.name, partial(scan, blob), make_first)


def narrow(numbers: Sequence[int] | np.ndarray) -> np.ndarray:
    """In the smallest signed type that holds them."""
    wide = np.asarray(numbers, np.int64)
    most = max(wide.max(initial=0), ~wide.min(initial=0))
    return wide.astype(next(kind for kind in ("i1", "i2", "i4", "i8") if most <= np.iinfo(kind).max))
