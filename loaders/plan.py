"""Plan an epoch as tasks. The order depends only on the seed, the epoch and the rank."""

from __future__ import annotations

import math
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sized
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np
import torch.distributed
from torch.utils.data import BatchSampler, DistributedSampler

from .contracts import Task
from .options import Options

MOST_IN_ARRAY = 1 << 28  # indices counted in four bytes each; a data set may claim any length
PER_RANK = 1 << 32  # numbers that each rank has for its repeats


class Plan:
    def __init__(self, dataset: Sized, options: Options) -> None:
        self.seed = options.seed
        self._dataset = dataset
        self._place = (0, 1)
        self._options = options
        self._theirs: Any = options.batch_sampler
        if options.sampler is not None:
            self._theirs = BatchSampler(options.sampler, options.batch_size, options.drop_last)

    @property
    def size(self) -> int:
        return len(self._dataset)

    @property
    def place(self) -> tuple[int, int]:
        """This rank, and the number of ranks. A loader may be made before the process group, and may outlive it."""
        if self._options.shard and self._place == (0, 1):
            self._place = rank_and_count()
        return self._place

    @property
    def samplers(self) -> list[Any]:
        """The user's, from the outside in."""
        batch_sampler = self._options.batch_sampler
        given = (self._options.sampler, batch_sampler, getattr(batch_sampler, "sampler", None))
        return [sampler for sampler in given if sampler is not None]

    def __len__(self) -> int:
        if self._theirs is not None:
            return len(self._theirs)
        steps = self._share() / self._options.batch_size
        return math.floor(steps) if self._options.drop_last else math.ceil(steps)

    def tasks(self, epoch: int, start: int = 0) -> Iterator[Task]:
        """This rank's batches, from step `start` on."""
        if self._theirs is not None:
            # The steps before `start` are numbered too, so that a resumed epoch has the draws of an unbroken one.
            return islice(self._numbered(map(_plain, self._theirs), epoch), start, None)
        rank, ranks = self.place
        # Reading past the end wraps around, which is how an even shard is filled up.
        mine = self._order(epoch).take(rank + ranks * np.arange(self._share()), mode="wrap")
        size = self._options.batch_size
        return (Task(mine[step * size : (step + 1) * size].tolist(), epoch) for step in range(start, len(self)))

    def stand_ins(self, epoch: int, step: int) -> Iterator[Task]:
        """Batches to try in place of one that was all bad. Together they cover the data set, other ranks' part too."""
        size = self._options.batch_size
        rank, ranks = self.place
        order = np.roll(self._order(epoch), -((step + 1) * ranks + rank) * size)
        for at in range(0, self.size, size):
            indices = order[at : at + size].tolist()
            yield Task(indices, epoch, [rank * PER_RANK + step + 1] * len(indices))

    def _numbered(self, batches: Iterator[list[Any]], epoch: int) -> Iterator[Task]:
        """A sampler's batches, with each repeat of an index told apart from the earlier ones and from other ranks'."""
        rank, ours_alone = self._sampler_place()
        counts = np.zeros(min(self.size, MOST_IN_ARRAY), np.uint32).data
        others: Counter[str] = Counter()  # by their text, as they are seeded; a key need not be hashable
        taken, size = 0, len(counts)
        for indices in batches:
            repeats = []
            for index in indices:
                if type(index) is int and 0 <= index < size:
                    repeat = counts[index]
                    counts[index] = repeat + 1
                else:
                    repeat = others[key := str(index)]
                    others[key] = repeat + 1
                repeats.append(repeat)
            if rank and taken + len(indices) > ours_alone:
                first = max(0, ours_alone - taken)
                repeats[first:] = [rank * PER_RANK + repeat for repeat in repeats[first:]]
            taken += len(indices)
            yield Task(indices, epoch, repeats if any(repeats) else None)

    def _sampler_place(self) -> tuple[int, int]:
        """The sampler's rank, and how many of its first indices are known to occur on no other rank.

        Any other index may be rank 0's too, as under repeated augmentation, and so counts as a repeat.
        """
        for sampler in reversed(self.samplers):
            if getattr(type(sampler), "__iter__", None) is DistributedSampler.__iter__:
                return sampler.rank, len(range(sampler.rank, len(sampler.dataset), sampler.num_replicas))
            if isinstance(rank := getattr(sampler, "rank", None), int):
                return max(0, rank), 0
        return launched_as()[0], 0

    def _order(self, epoch: int) -> np.ndarray:
        if not self._options.shuffle:
            return np.arange(self.size)
        # RandomState's stream is frozen, unlike Generator's, so a saved state outlives an upgrade of NumPy.
        return np.random.RandomState([*divmod(self.seed, 2**32), epoch]).permutation(self.size)

    def _share(self) -> int:
        rank, ranks = self.place
        return math.ceil(self.size / ranks) if self._options.shard == "even" else len(range(rank, self.size, ranks))


def rank_and_count() -> tuple[int, int]:
    """From the process group, or else from torchrun's variables, or else one rank alone."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))


def launched_as() -> tuple[int, int]:
    """`rank_and_count` for a loader that was not asked to shard, where the variables may mean something else."""
    with suppress(ValueError):
        rank, ranks = rank_and_count()
        if 0 <= rank < ranks:
            return rank, ranks
    return 0, 1


def _plain(batch: Iterable[Any]) -> list[Any]:
    return [index.tolist() if isinstance(index, torch.Tensor | np.generic) else index for index in batch]
