"""torch's iterators, made to keep a Position. All use of their private parts is here and in threaded.py."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from torch.utils.data.dataloader import (
    _BaseDataLoaderIter,
    _DatasetKind,
    _MultiProcessingDataLoaderIter,
    _SingleProcessDataLoaderIter,
)

from .position import Position, content_of


class Epoch:
    """The loader as an iterator is to see it: with a sampler that keeps `position`, and perhaps another generator."""

    def __init__(self, loader: Any, position: Position, index_sampler: Any, generator: Any) -> None:
        self._loader = loader
        self.position = position
        self._index_sampler = index_sampler
        self.generator = generator

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)


class Counting(_BaseDataLoaderIter):
    def __init__(self, epoch: Any) -> None:
        self.position: Position = epoch.position
        super().__init__(epoch)

    def restart(self, epoch: Any) -> None:
        """The next epoch, for persistent workers."""
        self.position, self._index_sampler = epoch.position, epoch._index_sampler
        self._reset(epoch)

    def __next__(self) -> Any:
        try:
            batch = super().__next__()
        except StopIteration:
            self.position.is_finished = True
            raise
        except Exception:  # the next call goes on with the next batch
            self.position.taken += 1
            raise
        self.position.taken += 1
        if self._dataset_kind == _DatasetKind.Iterable:
            self.position.content = content_of(batch, self.position.content)
        return batch

    def close(self) -> None:
        pass


class InProcess(Counting, _SingleProcessDataLoaderIter):
    pass


class OnProcesses(Counting, _MultiProcessingDataLoaderIter):
    def close(self) -> None:
        self._shutdown_workers()


class Deferred:
    """Starts its epoch at the first `next`. After a resume, Lightning calls `iter()` before it names the epoch."""

    def __init__(self, start: Callable[[], Iterator[Any]], length: Callable[[], int]) -> None:
        self._start = start
        self._length = length
        self._batches: Iterator[Any] | None = None

    def __iter__(self) -> Deferred:
        return self

    def __len__(self) -> int:
        return self._length()

    def __next__(self) -> Any:
        if self._batches is None:
            self._batches = self._start()
        return next(self._batches)
