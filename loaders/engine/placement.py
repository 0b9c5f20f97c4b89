"""Have the floats of each sample written where its batch will hold them, which spares a copy.

The user's code decides what becomes of a tensor, so this goes by the batch before: if the third tensor that we made
then became the second of a stack, the third is made there now. Where that turns out wrong, it is copied as usual.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from .batch_pickle import LARGE_BYTES, SlotWriter, tensor_on

Shape = tuple[int, ...]


class _Stack(NamedTuple):
    number: int  # of its first tensor
    count: int  # type: ignore[assignment]
    shape: Shape  # of each


class Placement:
    """For one worker. Tensors are numbered as they are made within a batch."""

    def __init__(self) -> None:
        self.is_on = True
        self._next_plan: dict[int, tuple[_Stack | None, int]] = {}
        self.begin(SlotWriter(np.empty(0, np.uint8)))

    def begin(self, writer: SlotWriter) -> None:
        self._writer, self._plan, self._next_plan = writer, self._next_plan if self.is_on else {}, {}
        self._made = 0
        self._numbers: dict[int, int] = {}  # by address
        self._stacks: dict[_Stack, np.ndarray | None] = {}
        self._handed_out: list[weakref.ref[np.ndarray]] = []

    def empty(self, shape: Shape, strides: Shape) -> torch.Tensor:
        """Dense floats."""
        if (size := 4 * math.prod(shape)) < LARGE_BYTES:
            return torch.empty_strided(shape, strides, dtype=torch.float32, device="cpu")
        if (memory := self._room(shape, size)) is None:
            tensor = torch.empty_strided(shape, strides, dtype=torch.float32, device="cpu")
        else:
            self._handed_out.append(weakref.ref(memory))
            tensor = tensor_on(memory, torch.float32, shape, strides)
        self._numbers[tensor.data_ptr()] = self._made
        self._made += 1
        return tensor

    def stacked(self, tensors: Sequence[torch.Tensor]) -> torch.Tensor | None:
        """Their stack, if they lie in one already. It shares their memory, so the caller must be their last user."""
        first = tensors[0]
        numbers = [self._numbers.pop(each.data_ptr(), -1) for each in tensors]
        if -1 in numbers or not all(each.shape == first.shape and each.is_contiguous() for each in tensors):
            return None
        stack = _Stack(numbers[0], len(tensors), tuple(first.shape))
        self._next_plan.update((number, (stack, at)) for at, number in enumerate(numbers))
        if (memory := self._stacks.get(stack)) is None or first.dtype != torch.float32:
            return None
        if [each.data_ptr() for each in tensors] != list(memory.ctypes.data + first.nbytes * np.arange(len(tensors))):
            return None
        shape = len(tensors), *first.shape
        return tensor_on(memory[:], torch.float32, shape, tuple(math.prod(shape[at + 1 :]) for at in range(len(shape))))

    def end(self) -> bool:
        """After the batch is packed and dropped: whether the user's code has kept a tensor that lies in the slot."""
        self._next_plan.update(
            (self._numbers[each], (None, 0)) for each in self._writer.sources if each in self._numbers
        )
        self._stacks, self._writer = {}, SlotWriter(np.empty(0, np.uint8))
        is_kept = any(each() is not None for each in self._handed_out)
        self.is_on &= not is_kept
        return is_kept

    def _room(self, shape: Shape, size: int) -> np.ndarray | None:
        if self._made not in self._plan:
            return None
        stack, at = self._plan[self._made]
        if stack is None:
            return self._writer.room(size)
        if stack.shape == shape and stack not in self._stacks:
            self._stacks[stack] = self._writer.room(stack.count * size)
        memory = self._stacks[stack] if stack.shape == shape else None
        return None if memory is None else memory[at * size : (at + 1) * size]
