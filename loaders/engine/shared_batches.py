"""Bring the batches of torch's own worker processes back through our reused buffers.

    worker: take a free slot --> fetch and collate into it --> a short message --> torch's queue
                  ^                                                                     |
                  +---- the user drops the batch <---- unpickling the message lends the slot

The message turns into the batch as it is unpickled, so the rest of torch's iterator needs to know nothing of this.
"""

from __future__ import annotations

import pickle
import threading
import weakref
from collections.abc import Callable
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import torch
from torch._utils import ExceptionWrapper
from torch.utils.data import IterableDataset, _DatasetKind, get_worker_info
from torch.utils.data._utils.collate import collate_tensor_fn, default_collate, default_collate_fn_map

from .. import native, seeds
from ..intercept import Interception, Tally
from .batch_pickle import PickledBatch, SlotWriter, is_plain
from .buffers import LAZY_SHARING, SPARE, Memory, Slots
from .placement import Placement

SLOT_BYTES = (1 << 30) if LAZY_SHARING else 0  # of address space; only what is written takes memory

# Given an index or a list of them, a way to collate, and a way to make a tensor in the slot.
Fetch = Callable[[Any, Callable[[Any], Any], Callable[..., torch.Tensor]], Any]

_numbers = count()
_open: weakref.WeakValueDictionary[int, Slots] = weakref.WeakValueDictionary()


class Fetched(NamedTuple):
    """What comes out of the queue. torch's thread for pinning looks into it."""

    batch: Any  # or an ExceptionWrapper
    worker: int
    generators: bytes | None  # the pickled states of the worker's global generators, after this batch
    tally: Tally


def plain_states(generators: Any) -> Any:
    """Those of a Fetched, as plain values. The training process unpickles them only when it saves its state."""
    return seeds.as_plain(pickle.loads(generators)) if isinstance(generators, bytes) else generators


class _Message(NamedTuple):
    key: int
    slot: int | None
    fetched: Fetched  # whose batch is a PickledBatch

    def __reduce__(self) -> tuple[Any, ...]:
        return _received, tuple(self)


def _received(key: int, slot: int | None, fetched: Fetched) -> Fetched:
    return fetched._replace(
        batch=fetched.batch.open(None if slot is None else _open[key].lend(slot, fetched.batch.length))
    )


class SharedBatches:
    """Made before the workers start. As their `collate_fn`, it finds its way to each, where `install` takes over."""

    def __init__(
        self, workers: int, prefetch: int, known_bytes: int, collate_fn: Callable[[Any], Any], fetch: Fetch | None
    ) -> None:
        """`fetch` takes the place of torch's own way to fetch and collate."""
        self._collate_fn, self._fetch = collate_fn, fetch
        self._is_collating = False  # by default_collate, for the last time in this batch
        self.sends_generators = True
        self._each = 2 * prefetch + SPARE  # slots of one worker: for those that it is ahead, and its share of the lent
        try:
            memory = Memory(workers * self._each, max(SLOT_BYTES, known_bytes), shared=True)
        except OSError:  # as under `ulimit -v`. The batches then go through the queue
            memory = Memory(workers * self._each, 0, shared=True)
        self._key = next(_numbers)
        self.slots = _open[self._key] = Slots(memory, most_lent=workers * prefetch + SPARE)
        # Slots on which the worker's own code may have kept a tensor.
        self._held: dict[int, weakref.ref[np.ndarray]] = {}
        self._writing: dict[int, SlotWriter] = {}  # by thread

    def install(self) -> None:
        """In a worker, whose torch is ours to change."""
        theirs, stack = _DatasetKind.create_fetcher, default_collate_fn_map[torch.Tensor]

        self._placement = Placement()
        self._interception = Interception(empty_floats=self._placement.empty)
        is_default = self._collate_fn is default_collate
        collate = self._collate if not is_default else default_collate if self._fetch else self._collate_by_default

        def create_fetcher(kind: Any, dataset: Any, is_batched: bool, collate_fn: Any, drop_last: bool) -> Any:
            if collate_fn is not self:  # of a DataLoader within the user's data set
                return theirs(kind, dataset, is_batched, collate_fn, drop_last)
            fetcher = theirs(kind, dataset, is_batched, collate, drop_last)
            usual = fetcher.fetch
            fetcher.fetch = lambda index: self._message(self._fetch or (lambda index, *_: usual(index)), index, collate)
            return fetcher

        _DatasetKind.create_fetcher = staticmethod(create_fetcher)  # type: ignore[method-assign]
        if stack is collate_tensor_fn:
            default_collate_fn_map[torch.Tensor] = self._stack

    def _message(self, fetch: Fetch, index: Any, collate: Callable[[Any], Any]) -> _Message:
        info: Any = get_worker_info()
        worker = info.id
        own = range(worker * self._each, (worker + 1) * self._each)
        slot = self.slots.take(number for number in own if number not in self._held or self._held[number]() is None)
        view = np.empty(0, np.uint8) if slot is None else self.slots.memory.slot(slot)
        writer = self._writing[threading.get_ident()] = SlotWriter(view)
        packed, tally = PickledBatch(b"", []), Tally()
        self._placement.begin(writer)
        try:
            packed = writer.pack(self._interception.run(tally, fetch, index, collate, writer.empty), as_torch_does=True)
            if self._placement.end():  # the training loop may write to its batch, which must not reach the data set
                packed = SlotWriter(view[:0]).pack(packed.open(view), as_torch_does=True)
        except Exception as error:
            if isinstance(error, StopIteration) and isinstance(info.dataset, IterableDataset):
                raise
            packed = PickledBatch(pickle.dumps(ExceptionWrapper(where=f"in DataLoader worker process {worker}")), [])
        finally:
            self._writing.clear()
            if slot is not None:
                self._held[slot] = weakref.ref(view)
                if not packed.spans:
                    self.slots.give_back(slot)
        generators = pickle.dumps(seeds.saved_globals()) if self.sends_generators else None
        return _Message(self._key, slot if packed.spans else None, Fetched(packed, worker, generators, tally))

    def _collate_by_default(self, samples: Any) -> Any:
        self._is_collating = True
        try:
            return default_collate(samples)
        finally:
            self._is_collating = False

    def _collate(self, samples: Any) -> Any:
        """The user's. What it stacks goes straight into the slot, which spares a copy."""
        stack = torch.stack

        def into_slot(tensors: Any, *rest: Any, **options: Any) -> torch.Tensor:
            is_usual = (rest, options) in (((), {}), ((0,), {}), ((), {"dim": 0})) and type(tensors) in (list, tuple)
            is_large = (
                is_usual and tensors and type(first := tensors[0]) is torch.Tensor and first.ndim == 3 and first.is_cpu
            )
            if is_large and self._can_stack(tensors):
                return self._stack_in_slot(tensors, stack)
            return stack(tensors, *rest, **options)

        torch.stack = into_slot
        try:
            return self._collate_fn(samples)
        finally:
            torch.stack = stack

    def _stack(self, batch: Any, *, collate_fn_map: Any = None) -> torch.Tensor:
        """For `default_collate`, which would allocate fresh shared memory."""
        if not self._can_stack(batch):
            return collate_tensor_fn(batch, collate_fn_map=collate_fn_map)
        ready = self._placement.stacked(batch) if self._is_collating else None
        return self._stack_in_slot(batch, torch.stack) if ready is None else ready

    def _can_stack(self, tensors: Any) -> bool:
        if not (threading.get_ident() in self._writing and tensors and type(first := tensors[0]) is torch.Tensor):
            return False
        return is_plain(first) and all(
            type(each) is torch.Tensor and each.dtype == first.dtype and not each.requires_grad for each in tensors
        )

    def _stack_in_slot(self, tensors: Any, stack: Callable[..., torch.Tensor]) -> torch.Tensor:
        first = tensors[0]
        out = self._writing[threading.get_ident()].empty((len(tensors), *first.shape), first.dtype)
        if not (
            native.kernel and first.dtype == torch.float32 and all(_has_whole_pixels(each, first) for each in tensors)
        ):
            return stack(tensors, out=out)
        for tensor, planes in zip(tensors, out.numpy(), strict=True):  # torch would copy a value at a time
            native.kernel.split_floats(tensor.numpy().transpose(1, 2, 0), planes)
        return out


def _has_whole_pixels(tensor: torch.Tensor, first: torch.Tensor) -> bool:
    is_alike = tensor.shape == first.shape and tensor.ndim == 3 and len(tensor) == 3 and is_plain(tensor)
    return is_alike and tensor.stride() == (1, 3 * tensor.shape[2], 3) and not tensor.is_neg()
