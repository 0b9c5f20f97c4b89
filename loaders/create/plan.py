"""Plan an epoch as tasks. The order depends only on the seed, the epoch and the rank."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sized
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils.data import BatchSampler, DistributedSampler

from ..checks import whole_number
from ..contracts import Task
from ..options import Options
from ..ranks import RankSeeds, launched_as, rank_and_count
from ..samplers import RESTART, SampledEpoch, SamplerEpoch

MOST_IN_ARRAY = 1 << 28  # indices counted in four bytes each; a data set may claim any length
MAX_SEED = 2**64 - 1
PER_RANK = 1 << 32  # numbers that each rank has for its repeats


class Plan:
    def __init__(self, dataset: Sized, options: Options) -> None:
        self.seed = options.seed
        self._is_dealt_by_seed = False  # as a restored state without `rank_seeds` was
        self._rank_seeds: RankSeeds | None = None
        self._dataset = dataset
        self._place = (0, 1)
        self._options = options
        self._theirs: Any = options.batch_sampler
        if options.sampler is not None:
            self._theirs = BatchSampler(options.sampler, options.batch_size, options.drop_last)
        self._sampler_epoch = SamplerEpoch(self.samplers)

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

    @property
    def is_dealt_by_epoch(self) -> bool:
        """Whether ranks that are in different epochs would load the same images."""
        if self.samplers:
            return any(getattr(each, "num_replicas", None) not in (None, 1) for each in self.samplers)
        return self._options.shuffle and self.place[1] > 1

    def __len__(self) -> int:
        if self._theirs is not None:
            return len(self._theirs)
        steps = self._share() / self._options.batch_size
        return math.floor(steps) if self._options.drop_last else math.ceil(steps)

    def state(self) -> dict[str, Any]:
        """Often only rank 0's state is saved, so it holds the others' seeds."""
        if not self._is_dealt_by_seed and (seeds := self._seeds()):
            return {"seed": self.seed, "rank_seeds": seeds.known()}
        return {"seed": self.seed}

    def restore(self, state: Mapping[str, Any], step: int) -> None:
        seed, seeds = whole_number("seed", state.get("seed"), 0, MAX_SEED), state.get("rank_seeds")
        if seeds and (own := seeds[self.place[0]]) is not None:
            seed = whole_number("seed", own, 0, MAX_SEED)
        elif seeds and 0 < step < len(self) and seed != self.seed:
            raise ValueError(
                "The state is another rank's, and lacks this rank's seed. Give each rank the state that it saved "
                f"itself, or pass the same seed= on all ranks, both when you save and when you resume. {RESTART}"
            )
        self.seed, self._is_dealt_by_seed, self._rank_seeds = seed, not seeds, None
        self._seeds(seeds or ())

    def check_ranks(self) -> None:
        """Refuse to go on if the ranks would load the same images unasked."""
        options = self._options
        if not (options.shard or options.may_load_all or self.samplers) and (ranks := launched_as()[1]) > 1:
            raise ValueError(
                f"This loader would give its whole data set to each of the {ranks} ranks. To divide it, pass "
                'shard="even" for training or shard="exact" for evaluation. Pass shard="none" if each rank is meant to '
                "load all of it, or if only one rank uses this loader, as for validation on rank 0."
            )
        if seeds := self._seeds():
            seeds.tell()
            for rank, seed in enumerate(seeds.known() if self._is_dealt_by_seed else []):
                if seed not in (None, self.seed):
                    raise ValueError(
                        f"This rank's state has seed={self.seed} and rank {rank}'s has seed={seed}, so their shards "
                        "would repeat some images and miss others. Load the same state on all ranks."
                    )

    def sampled(self, start: int, saved: Mapping[str, Any] | None) -> SampledEpoch | None:
        """None unless the user's sampler decides the order."""
        return SampledEpoch(self.samplers, self._sampler_place()[0], start, saved) if self.samplers else None

    def tasks(self, epoch: int, start: int, sampled: SampledEpoch | None) -> Iterator[Task]:
        """This rank's batches, from step `start` on."""
        if sampled:
            # The steps before `start` are numbered too, so that a resumed epoch has the draws of an unbroken one.
            begin = partial(self._sampler_epoch.begin, epoch)
            return sampled.tasks(lambda: self._numbered(map(_plain, self._theirs), epoch), begin)
        rank, ranks = self.place
        # Ranks may have different seeds. So the epoch alone deals the images out, and each shuffles its own.
        is_own_order = not self._is_dealt_by_seed and self._options.shuffle and ranks > 1
        order = self._order(0 if is_own_order else self.seed, epoch)
        # Reading past the end wraps around, which is how an even shard is filled up.
        mine = order.take(rank + ranks * np.arange(self._share()), mode="wrap")
        if is_own_order:
            _generator(self.seed, epoch, rank).shuffle(mine)
        size = self._options.batch_size
        return (Task(mine[step * size : (step + 1) * size].tolist(), epoch) for step in range(start, len(self)))

    def stand_ins(self, epoch: int, step: int) -> Iterator[Task]:
        """Batches to try in place of one that was all bad. Together they cover the data set, other ranks' part too."""
        size = self._options.batch_size
        rank, ranks = self.place
        order = np.roll(self._order(self.seed, epoch), -((step + 1) * ranks + rank) * size)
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

    def _seeds(self, known: Iterable[int | None] = ()) -> RankSeeds | None:
        """None unless the seeds decide the order of several ranks' shards."""
        rank, ranks = self.place
        if self._rank_seeds is None and self._options.shuffle and ranks > 1:
            seeds = list(known) or [None] * ranks
            seeds[rank] = self.seed
            self._rank_seeds = RankSeeds(f"{self.size} {self._options.shard}", rank, seeds)
        return self._rank_seeds

    def _order(self, seed: int, epoch: int) -> np.ndarray:
        return _generator(seed, epoch).permutation(self.size) if self._options.shuffle else np.arange(self.size)

    def _share(self) -> int:
        rank, ranks = self.place
        return math.ceil(self.size / ranks) if self._options.shard == "even" else len(range(rank, self.size, ranks))


def _generator(seed: int, *more: int) -> np.random.RandomState:
    """RandomState's stream is frozen, unlike Generator's, so a saved state outlives an upgrade of NumPy."""
    return np.random.RandomState([*divmod(seed, 2**32), *more])


def _plain(batch: Iterable[Any]) -> list[Any]:
    return [index.tolist() if isinstance(index, torch.Tensor | np.generic) else index for index in batch]
