"""Batch buffers that are reused, but only once the user holds nothing on them.

A fresh tensor for each batch would cost up to a quarter of the throughput, in page faults.
"""

from __future__ import annotations

import math
import mmap
import os
import weakref
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import filterfalse, starmap
from multiprocessing import Pipe, heap, reduction
from typing import Any

import numpy as np
import torch

from ..contracts import Output

SPARE = 4  # slots that may be lent to the user at once; pages that are never written cost nothing
ALIGNMENT = 64
LARGE_SLOT = 8 << 20  # from here on, huge pages waste little, and spare a new loader most of its page faults
LAZY_SHARING = hasattr(os, "memfd_create")


class Memory:
    """Equal slots in one block, which stays mapped while any view of it is alive.

    On Linux a shared block is an anonymous file: /dev/shm's size does not limit it, and no crash can leave it behind.
    """

    def __init__(self, count: int, size: int, *, shared: bool) -> None:
        self.count = count
        self.shared = shared
        self.size = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
        length = max(1, count * self.size)
        self._block: Any
        try:
            if not shared:
                self._block = mmap.mmap(-1, length, access=mmap.ACCESS_COPY)
                if self.size >= LARGE_SLOT:
                    with suppress(AttributeError, OSError):
                        self._block.madvise(mmap.MADV_HUGEPAGE)
            elif LAZY_SHARING:
                self._map(os.memfd_create("loaders"), length)
            else:
                self._arena = heap.Arena(length)  # what RawArray is built on, but RawArray writes to every page
                self._block = self._arena.buffer
        except (OSError, OverflowError) as error:
            raise OSError(
                f"The loader's buffers need {length / 2**20:,.0f} MiB ({error}). "
                "Lower batch_size, num_workers or prefetch_factor."
            ) from error

    def slot(self, number: int) -> np.ndarray:
        return np.frombuffer(self._block, np.uint8, self.size, number * self.size)

    def discard(self, number: int) -> None:
        """Give the slot's pages back to the system, where it offers a way."""
        with suppress(AttributeError, OSError):
            if self.size:
                advice = mmap.MADV_REMOVE if self.shared else mmap.MADV_DONTNEED
                self._block.madvise(advice, number * self.size, self.size)

    def _map(self, descriptor: int, length: int) -> None:
        self._descriptor = descriptor
        weakref.finalize(self, os.close, descriptor)
        os.ftruncate(descriptor, length)
        self._block = mmap.mmap(descriptor, length)

    def __getstate__(self) -> tuple[Any, ...]:
        block = reduction.DupFd(self._descriptor) if LAZY_SHARING else self._arena
        return self.count, self.size, len(self._block), block

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.count, self.size, length, block = state
        self.shared = True
        if LAZY_SHARING:
            self._map(block.detach(), length)
        else:
            self._arena, self._block = block, block.buffer


class PinnedMemory(Memory):
    """Slots that a device copies from directly. Each is allocated when it is first used."""

    def __init__(self, count: int, size: int, device: torch.device) -> None:
        self.count, self.size, self.shared = count, size, False
        self._device = device
        self._slots: dict[int, torch.Tensor] = {}

    def slot(self, number: int) -> np.ndarray:
        if number not in self._slots:
            with torch.get_device_module(self._device).device(self._device):  # or the first device would get a context
                self._slots.setdefault(number, torch.empty(self.size, dtype=torch.uint8, device="cpu", pin_memory=True))
        return self._slots[number].numpy()

    def discard(self, number: int) -> None:
        self._slots.pop(number, None)


class Slots:
    """Which slots are free and which are lent. Workers that share the memory may each take from slots of their own."""

    def __init__(self, memory: Memory, most_lent: int = SPARE) -> None:
        self.memory = memory
        self._most_lent = most_lent
        self._is_taken = Memory(1, memory.count, shared=memory.shared)
        self._lent: dict[int, weakref.ref[np.ndarray]] = {}
        self._forked: dict[int, Any] = {}  # for a slot that was lent during a fork, the reading end of its pipe
        if memory.shared:
            _SHARED.add(self)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_lent": {}, "_forked": {}}

    def take(self, among: Iterable[int] | None = None) -> int | None:
        """The first free one, so that the spare ones stay untouched."""
        self._collect()
        is_taken = self._is_taken.slot(0).data
        for number in range(self.memory.count) if among is None else among:
            if not is_taken[number]:
                is_taken[number] = 1
                return number
        return None

    def give_back(self, number: int) -> None:
        self._is_taken.slot(0)[number] = 0

    def lend(self, number: int, length: int) -> np.ndarray:
        """The slot's first bytes, for as long as the very array that is returned lives.

        When the user is keeping batches, they get a copy: waiting for a free slot would deadlock `list(loader)`.
        """
        view = self.memory.slot(number)[:length]
        self._collect()
        if len(self._lent) >= self._most_lent:
            view = view.copy()
            self.give_back(number)
            return view
        self._lent[number] = weakref.ref(view, self._callback_to_free(number))
        return view

    def _callback_to_free(self, number: int) -> Callable[[object], object]:
        """It runs no Python, since a Ctrl-C that is raised within a weak reference's callback is discarded."""
        steps = zip(  # one after another, up to the first that gives nothing
            filter(os.getpid().__eq__, starmap(os.getpid, [()])),  # only in the process that lent it
            filterfalse(self._forked.__contains__, [number]),  # and only if no child has it too
            map(self._lent.__delitem__, [number]),
            map(self._is_taken.slot(0).__setitem__, [number], [0]),
            strict=False,
        )
        return partial(next, steps)

    def close(self) -> None:
        """One kept batch, or a process forked meanwhile, keeps the whole block mapped. It need not stay filled."""
        self._collect()
        for number in set(range(self.memory.count)) - set(self._lent):
            self.memory.discard(number)

    def before_fork(self) -> None:
        """A child sees all that is later written to a lent slot, so the slot must stay lent while the child has it.

        Each process holds the writing end of a pipe for as long as it holds the batch. The pipe ends with the last.
        """
        for number, reference in list(self._lent.items()):
            if number not in self._forked and (view := reference()) is not None:
                self._forked[number] = None  # if no pipe can be had, the slot is lent for good
                with suppress(OSError):
                    self._forked[number], writer = Pipe(duplex=False)
                    weakref.finalize(view, writer.close)

    def _collect(self) -> None:
        for number, reader in list(self._forked.items()):
            if reader is not None and self._lent[number]() is None and reader.poll():
                del self._lent[number]
                self._forked.pop(number).close()
                self.give_back(number)


_SHARED: weakref.WeakSet[Slots] = weakref.WeakSet()


def _before_fork() -> None:
    for slots in list(_SHARED):
        slots.before_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork)


def batch_bytes(outputs: Sequence[Output], samples: int) -> int:
    return sum(-(-samples * output.nbytes // ALIGNMENT) * ALIGNMENT for output in outputs)


def tensors_in(memory: np.ndarray, outputs: Sequence[Output], samples: int) -> list[torch.Tensor]:
    """A batch's outputs, one after another in `memory`. Each, and every view of it, keeps that very array alive."""
    tensors = []
    for number, (shape, dtype, memory_format) in enumerate(outputs):
        start = batch_bytes(outputs[:number], samples)
        flat = torch.frombuffer(memory, dtype=dtype, count=samples * math.prod(shape), offset=start)
        if memory_format == torch.channels_last:
            tensors.append(flat.view(samples, *shape[1:], shape[0]).permute(0, 3, 1, 2))
        else:
            tensors.append(flat.view(samples, *shape))
    return tensors
