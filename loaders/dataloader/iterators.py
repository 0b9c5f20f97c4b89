"""torch's iterators, made to take our fast path and to keep a Position. All use of their private parts is here."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np
import torch
from torch._utils import ExceptionWrapper
from torch.utils.data.dataloader import (
    _BaseDataLoaderIter,
    _DatasetKind,
    _MultiProcessingDataLoaderIter,
    _SingleProcessDataLoaderIter,
)

from .. import seeds
from ..engine import program_end
from ..engine.batch_pickle import SlotWriter
from ..engine.buffers import SPARE, Memory, Slots, batch_bytes
from ..engine.shared_batches import Fetched, SharedBatches, plain_states
from ..intercept import Interception, Tally, why_not
from .fast_dataset import FastDataset
from .position import Position, content_of

# Learning whether a data set draws from the global generators takes microseconds. Where a whole batch takes under
# QUICK_SECONDS, only the first batches of an epoch and one in every so many are watched.
WATCHED_BATCHES, WATCHED_EVERY, QUICK_SECONDS = 16, 16, 1e-3
_TRIM_THRESHOLD, _MMAP_MAX = -1, -4  # glibc's names for the settings of its allocator


class Epoch:
    """The loader as an iterator is to see it: with a sampler that keeps `position`, and perhaps another generator."""

    def __init__(self, loader: Any, position: Position, index_sampler: Any, generator: Any, tally: Tally) -> None:
        self.tally, self.is_resumable = tally, True
        self._loader = loader
        self.position = position
        self._index_sampler = index_sampler
        self.generator = generator
        is_wrapped = type(loader.dataset) is FastDataset
        self.dataset = loader.dataset._unwrapped() if is_wrapped else loader.dataset
        self.fast: FastDataset | None = loader.dataset if is_wrapped and loader.batch_sampler is not None else None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)


class Counting(_BaseDataLoaderIter):
    position: Position
    is_resumable: bool
    _tally: Tally
    _returned_at = 0.0  # when this epoch last gave control back to the user's loop
    _has_given = False  # a batch, in this epoch

    def _count_wait(self, start: float, *, is_new_epoch: bool = False) -> None:
        since, self._returned_at = start if is_new_epoch else self._returned_at, perf_counter()
        self._tally.loop_seconds += self._returned_at - since
        self._tally.wait_seconds += self._returned_at - start
        self._tally.steps += self._has_given and not is_new_epoch
        self._has_given = not is_new_epoch

    def _reset(self, loader: Any, first_iter: bool = False) -> None:
        start = perf_counter()
        super()._reset(loader, first_iter)
        if not first_iter:  # which the constructor counts
            self._count_wait(start, is_new_epoch=True)

    def __next__(self) -> Any:
        start = perf_counter()
        with program_end.loading():
            try:
                batch = super().__next__()
            except StopIteration:
                self.position.is_finished = True
                raise
            except Exception:  # the next call goes on with the next batch
                self.position.taken += 1
                raise
            finally:
                self._count_wait(start)
        self.position.taken += 1
        if self._dataset_kind == _DatasetKind.Iterable and self.is_resumable:
            self.position.content = content_of(batch, self.position.content)
        return batch


class InProcess(Counting, _SingleProcessDataLoaderIter):
    def __init__(self, epoch: Any) -> None:
        self.position, self.is_resumable, self._tally = epoch.position, epoch.is_resumable, epoch.tally
        start = perf_counter()
        super().__init__(epoch)
        is_map = self._dataset_kind == _DatasetKind.Map
        if not is_map:
            self.position.draws = False  # it is replayed
        self._dataset_fetcher = _OwnFetcher(self._dataset_fetcher, epoch, is_watching=is_map and epoch.is_resumable)
        self._count_wait(start, is_new_epoch=True)


class _OwnFetcher:
    """In the user's own process. It has buffers to use again too, since fresh ones cost page faults."""

    def __init__(self, theirs: Any, epoch: Epoch, *, is_watching: bool) -> None:
        self._theirs, self._fast, self._position, self._tally = theirs, epoch.fast, epoch.position, epoch.tally
        self._interception = Interception()
        self._is_watching, self._is_slow = is_watching, False
        self._slots: Slots | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_theirs"), name)

    def fetch(self, index: Any) -> Any:
        position = self._position
        is_due = self._is_slow or position.taken < WATCHED_BATCHES or position.taken % WATCHED_EVERY == 0
        before, start = self._is_watching and is_due and not position.draws and seeds.saved_globals(), perf_counter()
        try:
            return self._interception.run(self._tally, self._fetch, index)
        finally:
            self._is_slow = perf_counter() - start > QUICK_SECONDS
            if before:
                position.draws = seeds.saved_globals() != before

    def _fetch(self, index: Any) -> Any:
        if self._fast is None:
            return self._theirs.fetch(index)
        path = self._fast._fast_path()
        size = batch_bytes(path.outputs, len(index)) if isinstance(index, list | tuple) else 0
        if self._slots is None or self._slots.memory.size < size:
            self._slots = Slots(Memory(SPARE, size, shared=False))
        slot = self._slots.take() if size else None
        writer = SlotWriter(np.empty(0, np.uint8) if slot is None else self._slots.lend(slot, size))
        return path.batch(index, self._theirs.collate_fn, writer.empty)


class OnProcesses(Counting, _MultiProcessingDataLoaderIter):
    def __init__(self, epoch: Any) -> None:
        self.position, self._pid, self._shutdown = epoch.position, os.getpid(), True
        self.is_resumable, self._tally = epoch.is_resumable, epoch.tally
        start = perf_counter()
        why_not()  # its trials run once here, and not in each forked worker
        states = self.position.worker_states
        if len(states) != epoch.num_workers:
            states = self.position.worker_states = [None] * epoch.num_workers
        self._latest_states = list(states)  # after the last batch that has come from each, taken or not
        self._batches_to_pass = self.position.taken % epoch.num_workers
        fast, outputs = epoch.fast, epoch.fast._fast_path().outputs if epoch.fast is not None else ()
        self._shared = SharedBatches(
            epoch.num_workers,
            epoch.prefetch_factor,
            batch_bytes(outputs, epoch.batch_size or 0),
            epoch.collate_fn,
            None if fast is None else partial(_fetch_fast, fast),
        )
        self._shared.sends_generators = epoch.is_resumable
        epoch.collate_fn = self._shared
        epoch.worker_init_fn = partial(_start_worker, self._shared, epoch.worker_init_fn, states)
        super().__init__(epoch)
        self._count_wait(start, is_new_epoch=True)

    def restart(self, epoch: Any) -> None:
        """The next epoch, for persistent workers. They finish what they were given, and draw on from there."""
        self.position, self._index_sampler = epoch.position, epoch._index_sampler
        self._reset(epoch)
        self.position.worker_states = list(self._latest_states)

    def _try_put_index(self) -> None:
        while self._batches_to_pass:  # so that each batch of a resumed epoch goes to the worker whose turn it was
            self._batches_to_pass -= 1
            next(self._worker_queue_idx_cycle)
        super()._try_put_index()

    def _get_data(self) -> Any:
        index, data = super()._get_data()
        if isinstance(data, Fetched):
            self._latest_states[data.worker] = data.generators
        return index, data

    def _next_data(self) -> Any:
        batch, worker, self.position.worker_states[worker], tally = super()._next_data()
        self._tally.add(tally)
        if isinstance(batch, ExceptionWrapper):
            batch.reraise()
        return batch

    def _shutdown_workers(self) -> None:
        was_running = not self._shutdown
        super()._shutdown_workers()
        if was_running and self._shutdown and self._pid == os.getpid():
            self._shared.slots.close()


def _fetch_fast(
    fast: FastDataset, indices: Any, collate_fn: Callable[[Any], Any], empty: Callable[..., torch.Tensor]
) -> Any:
    return fast._fast_path().batch(indices, collate_fn, empty)


def _start_worker(shared: SharedBatches, theirs: Callable[[int], None] | None, states: list[Any], number: int) -> None:
    shared.install()
    _keep_freed_memory()
    if theirs is not None:
        theirs(number)
    if state := states[number]:
        seeds.set_global_states(plain_states(state))


def _keep_freed_memory() -> None:
    """glibc would give each batch's samples back to the system, and page faults cost a third as much as making them."""
    with suppress(OSError, AttributeError, TypeError):
        library = ctypes.CDLL(None)
        library.mallopt(_MMAP_MAX, 0)
        library.mallopt(_TRIM_THRESHOLD, 1 << 30)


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
