"""What passes between a loader, its strategy and its job."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch

from .errors import Skipped
from .seeds import nth_seed, sample_seed

# Told the position in the task of each sample before it is loaded, so that an error can name a stuck file.
Progress = Callable[[int], object]


class Task(NamedTuple):
    indices: list[Any]
    epoch: int
    # For each index: 0 where it first occurs in the epoch, or else a number that its other occurrences do not have.
    repeats: list[int] | None = None  # None stands for all 0

    def seeds(self, seed: int) -> list[int]:
        """What decides each sample's random draws, given the loader's seed."""
        firsts = [sample_seed(seed, self.epoch, index) for index in self.indices]
        if self.repeats is None:
            return firsts
        return [nth_seed(first, repeat, "repeat") for first, repeat in zip(firsts, self.repeats, strict=True)]

    def part(self, start: int, stop: int) -> Task:
        return Task(self.indices[start:stop], self.epoch, self.repeats and self.repeats[start:stop])


class Loaded(NamedTuple):
    """The answer to a Task. `data` holds the samples of `indices`, and is None if all were bad."""

    indices: list[Any]
    data: Any
    bad: dict[int, Skipped]  # by position in the task

    @classmethod
    def of(cls, task: Task, data: Any, bad: dict[int, Skipped]) -> Loaded:
        return cls([index for at, index in enumerate(task.indices) if at not in bad], data, bad)


Load = Callable[[Iterator[Task]], Iterator[Loaded]]


class Output(NamedTuple):
    """A tensor whose shape is known before it is loaded, so that workers can write straight into the batch."""

    shape: tuple[int, ...]  # of one sample
    dtype: torch.dtype
    memory_format: torch.memory_format = torch.contiguous_format

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def empty(self, count: int) -> torch.Tensor:
        return torch.empty((count, *self.shape), dtype=self.dtype, device="cpu", memory_format=self.memory_format)


class Filled(NamedTuple):
    """What a job returns after writing into its outputs."""

    bad: dict[int, Skipped]  # by position in the task; their places are left as they were
    rest: Any = None  # small values whose shapes were not known, such as boxes


class Strategy(Protocol):
    def load(self, tasks: Iterator[Task]) -> Iterator[Loaded]:
        """One answer for each task, in order, on the loader's device. It may read ahead in `tasks`.

        A new call abandons the previous one, whose iterator is not advanced again.
        """

    def close(self) -> None:
        """Stop the workers. A later `load` starts new ones."""


def as_array(tensor: torch.Tensor) -> np.ndarray:
    """A NumPy view of the tensor. NumPy has no bfloat16, so 2-byte floats come as their bits."""
    return (tensor.view(torch.int16) if tensor.element_size() == 2 else tensor).numpy()
