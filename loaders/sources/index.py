"""Index each container once, and keep that in the user's cache. docs/formats.md describes the files."""

from __future__ import annotations

import errno
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import xxhash

from . import user_cache
from .blobs import Blob, LocalBlob, blob_at
from .remote.fetcher import changed
from .source import Downloads
from .urls import is_url

THREADS = 8
CHECKSUM_BYTES = 8
NOTED_BYTES = 64 << 20  # of unpacked data. Less is not worth a warning

HAS_CREDENTIALS = "has credentials"  # a key with which a scan keeps its arrays off the disk

Arrays = dict[str, np.ndarray]


class Unpacked:
    """A file in the cache for the members that cannot be read by range where they are."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.size = 0

    def add(self, data: bytes) -> int:
        """Returns the offset that stands for it, which is negative."""
        self._file.write(data)
        self.size += len(data)
        return ~(self.size - len(data))

    def read(self, offset: int, size: int) -> bytes:
        self._file.seek(~offset)
        data = self._file.read(size)
        self._file.seek(self.size)
        return data


Scan = Callable[[Blob, Unpacked], Arrays]


class Indexed(NamedTuple):
    blob: Blob
    unpacked: LocalBlob | None
    arrays: Arrays


def index_all(
    locations: Sequence[str],
    scan: Scan,
    settings: object,
    downloads: Downloads | None,
    is_current: Callable[[Arrays], bool] = lambda _: True,
) -> list[Indexed]:
    """`settings` names everything, other than the container, that decides what `scan` gives."""
    from tqdm import tqdm

    pool, fresh = ThreadPoolExecutor(THREADS), list[int]()
    try:
        # Every shard is looked for first, so that a missing one does not show only after an hour of indexing.
        each = pool.map if is_url(locations[0]) else map
        blobs = list(each(lambda location: blob_at(location, downloads), locations))
        indexed = pool.map(lambda blob: _index(blob, scan, settings, is_current, fresh), blobs)
        found = list(tqdm(indexed, "Indexing", len(blobs), leave=False, disable=None, unit="file", delay=1))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    if sum(fresh) >= NOTED_BYTES:
        warnings.warn(
            f"{sum(fresh) // 10**6:,} MB of {blobs[0].name}{' and the other files' * (len(blobs) > 1)} cannot be read "
            f"by range, and were unpacked into {user_cache.folder('indexes')}. Later runs use that copy.",
            stacklevel=2,
        )
    return found


def _index(blob: Blob, scan: Scan, settings: object, is_current: Callable[[Arrays], bool], fresh: list[int]) -> Indexed:
    with user_cache.entry("indexes", (blob.address, settings), blob.version) as path:
        side = path.with_suffix(".unpacked")
        if (arrays := _load(path, side)) is None or not is_current(arrays):
            try:
                arrays = _build(blob, scan, path, side)
            except OSError as error:
                if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                    raise
                raise OSError(
                    f"There is no room in {path.parents[1]} to index {blob.name}. Free some, or set LOADERBENCH_CACHE."
                ) from None
            fresh.append(arrays["unpacked"].item())
    return Indexed(blob, LocalBlob(str(side)) if arrays.pop("unpacked").item() else None, arrays)


def _build(blob: Blob, scan: Scan, path: Path, side: Path) -> Arrays:
    from safetensors.numpy import save

    with user_cache.writing(side) as file:
        unpacked = Unpacked(file)
        arrays = scan(blob, unpacked) | {"unpacked": np.array([unpacked.size], np.int64)}
        if blob.stamp() is None:
            raise changed(blob.name)
    if not unpacked.size:
        side.unlink()
    if arrays.pop(HAS_CREDENTIALS, None) is not None:
        return arrays
    data = save(arrays)
    with user_cache.writing(path) as file:
        file.write(xxhash.xxh3_64_digest(data) + data)
    return arrays


def _load(path: Path, side: Path) -> Arrays | None:
    """None if it is missing or damaged."""
    from safetensors.numpy import load

    with suppress(OSError), open(path, "rb") as file:
        if file.read(CHECKSUM_BYTES) == xxhash.xxh3_64_digest(data := file.read()):
            arrays = load(data)
            if not (size := arrays["unpacked"].item()) or side.stat().st_size == size:
                return arrays
    return None


def narrow(numbers: Sequence[int] | np.ndarray) -> np.ndarray:
    """In the smallest signed type that holds them."""
    wide = np.asarray(numbers, np.int64)
    most = max(wide.max(initial=0), ~wide.min(initial=0))
    return wide.astype(next(kind for kind in ("i1", "i2", "i4", "i8") if most <= np.iinfo(kind).max))
