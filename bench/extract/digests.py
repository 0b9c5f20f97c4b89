"""The digest of each image's bytes, taken by whichever worker reads them, so that no file is read twice.

Workers may be processes, so the digests go into a temporary file that all of them map.
"""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from copy import copy
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from loaders import ImageDataset

Digests = Callable[[int], bytes | None]  # by index; None for an image that no worker has read

DIGEST_BYTES = 16
ROWS_IN_A_WRITE = 1 << 16


class _Source:
    """Stands in for another source."""

    def __init__(self, source: Any, file: Path) -> None:
        self.source, self._file = source, file
        self.names, self.is_remote = source.names, getattr(source, "is_remote", False)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Source, (self.source, self._file)

    def __getitem__(self, index: int) -> _Item:
        return _Item(self.source[index], self._rows[index])

    def digest(self, index: int) -> bytes | None:
        digest = self._rows[index].tobytes()
        return digest if any(digest) else None

    @cached_property
    def _rows(self) -> np.ndarray:
        return np.asarray(np.memmap(self._file, np.uint8, "r+")).reshape(-1, DIGEST_BYTES)


class _Item:
    def __init__(self, item: Any, row: np.ndarray) -> None:
        self._item, self._row = item, row

    def __getattr__(self, name: str) -> Any:
        return getattr(self._item, name)

    def read(self) -> bytes:
        data = self._item.read()
        self._row.data[:] = xxhash.xxh3_128_digest(data)
        return data


@contextmanager
def digesting(dataset: ImageDataset) -> Iterator[tuple[ImageDataset, Digests]]:
    """The data set to load from, and its images' digests. Without room for them, none is ever known."""
    source = None
    with ExitStack() as stack:
        with suppress(OSError):
            folder = tempfile.TemporaryDirectory(prefix="loaderbench-extract-", ignore_cleanup_errors=True)
            file = Path(stack.enter_context(folder), "digests")
            with file.open("wb") as zeros:  # written out, since on a full disk a mapped hole would kill a worker
                for start in range(0, len(dataset), ROWS_IN_A_WRITE):
                    zeros.write(bytes(DIGEST_BYTES * min(ROWS_IN_A_WRITE, len(dataset) - start)))
            dataset = copy(dataset)
            dataset._source = source = _Source(dataset._source, file)
        yield dataset, source.digest if source else lambda index: None
