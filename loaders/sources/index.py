"""Index each container once, and keep that in the user's cache."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ..migrations import indexes as migrations
from . import cache_cleanup, cache_entry, stoppable, user_cache
from .blobs import Blob, CopiedBlob, RemoteBlob, blob_at
from .copies import Arrays, Copy, Unpacked
from .progress import counted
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
    copied_bytes: Callable[[Blob], int] = lambda _: 0,
) -> list[Indexed]:
    """`settings` names everything, other than the container, that decides what `scan` gives.

    `scan` must be picklable. `is_current` says whether an index of an older format is what it would give.
    `copied_bytes` estimates how much of a container the scan will have to unpack.
    """
    limit = cache_cleanup.limit()
    user_cache.make_private()
    # Every shard is looked for first, so that a missing one does not show only after an hour of indexing.
    if any(map(is_url, locations)):
        with stoppable.each(partial(blob_at, downloads=downloads), locations) as opened:
            blobs = list(counted(opened, "Looking up", len(locations)))
    else:
        blobs = list(map(blob_at, locations))
    is_said = _announce_copies(blobs, settings, downloads, copied_bytes)
    with stoppable.each(partial(_index, scan, settings, is_current), blobs) as indexed:
        found = list(counted(indexed, "Indexing", len(blobs)))
    new = [each for each in found if each.is_new]
    unpacked = sum(each.copy.size for each in new if each.copy)
    if new:
        copied = sum(blob.size for blob in blobs if isinstance(blob, CopiedBlob))
        index_bytes = sum(array.nbytes for each in new for array in each.arrays.values())
        cache_cleanup.apply_limit(unpacked + copied + index_bytes, limit)
    if unpacked >= NOTED_BYTES and not is_said:
        warnings.warn(
            f"{unpacked // 10**6:,} MB of {blobs[0].name}{' and the other files' * (len(blobs) > 1)} cannot be read "
            "by range, and were unpacked. `loaderbench cache` shows such copies, and clears them.",
            stacklevel=2,
        )
    return [Indexed(blob, each.copy, each.arrays) for blob, each in zip(blobs, found, strict=True)]


def _announce_copies(
    blobs: list[Blob], settings: object, downloads: Downloads | None, copied_bytes: Callable[[Blob], int]
) -> bool:
    """Before a remote data set is fetched to be unpacked: refuse it if it cannot fit, and warn if it is large."""
    remote = [blob for blob in blobs if isinstance(blob, RemoteBlob)]
    new = [each for each in remote if not cache_entry.has(user_cache.INDEXES, (each.address, settings), each.version)]
    share = copied_bytes(first) / first.size if (first := next((each for each in new if each.size), None)) else 0
    whole, needed = (int(share * sum(blob.size for blob in each)) for each in (remote, new))
    if not needed:
        return False
    title = f"{remote[0].name}{', like the other files,' * (len(remote) > 1)}"
    what = f"{title} is compressed, so about {whole / 10**6:,.1f} MB must be unpacked into {user_cache.root()}"
    advice = "store the images without compression, as a plain tar and `datasets` 4.6 or later do"
    if downloads and whole > downloads.size_limit:
        raise ValueError(f"{what}, which is more than cache_size. Raise that, or {advice}.")
    if needed > (free := cache_cleanup.free_bytes()):
        raise OSError(f"{what}, where {free / 10**6:,.1f} MB are free. Set LOADERBENCH_CACHE, or {advice}.")
    if needed >= NOTED_BYTES:
        warnings.warn(f"{what}. That begins now. To avoid it, {advice}.", stacklevel=2)
    return needed >= NOTED_BYTES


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
