"""Give a user's sampler a new order in each epoch, and the same order again to resume one."""

from __future__ import annotations

import warnings
from array import array
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from itertools import chain, islice
from typing import Any

import numpy as np
import torch
import xxhash

from . import seeds
from .contracts import Task

RESTART = 'To start the epoch again, load {**state, "step": 0}.'


class _Counted:
    """Stands in for a sampler's `set_epoch`. The epoch alone cannot show that a user has set the same one again."""

    def __init__(self, set_epoch: Callable[..., Any]) -> None:
        self.set_epoch = set_epoch
        self.calls = 0

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        self.calls += 1
        return self.set_epoch(*arguments, **options)


class SamplerEpoch:
    """The epoch of a sampler such as DistributedSampler, if there is one among `samplers`."""

    def __init__(self, samplers: list[Any]) -> None:
        settable = (each for each in samplers if hasattr(each, "set_epoch") and hasattr(each, "__dict__"))
        self._sampler = next((each for each in settable if isinstance(getattr(each, "epoch", None), int)), None)
        self._last: tuple[int, int] | None = None  # its epoch and the calls so far, when it was last run
        self._loaders_epoch = 0  # then

    def begin(self, loaders_epoch: int, restored: int | None) -> int | None:
        """The epoch that it is about to give: the next one, if nobody has set any since the last."""
        if (sampler := self._sampler) is None:
            return None
        if not isinstance(sampler.set_epoch, _Counted):
            vars(sampler)["set_epoch"] = _Counted(sampler.set_epoch)
        is_later, self._loaders_epoch = loaders_epoch > self._loaders_epoch, loaders_epoch
        if restored not in (None, sampler.epoch):
            sampler.set_epoch(restored)
        elif restored is None and is_later and self._last == (sampler.epoch, sampler.set_epoch.calls):
            sampler.set_epoch(sampler.epoch + 1)
        self._last = sampler.epoch, sampler.set_epoch.calls
        return sampler.epoch


class SampledEpoch:
    """One run of the sampler, from step `start` on. `saved` is what `state` gave for that step.

    The order is never stored. The generators that it was drawn from are, with a checksum that proves a replay right.
    """

    def __init__(self, samplers: list[Any], rank: int, start: int, saved: Mapping[str, Any] | None) -> None:
        held = (value for each in samplers for value in getattr(each, "__dict__", {}).values())
        generators = [*seeds.GLOBAL_GENERATORS, *(each for each in held if type(each) in seeds.GENERATOR_TYPES)]
        self._generators = {f"{type(each).__name__} {at}": each for at, each in enumerate(generators)}
        self._has_replacement = any(getattr(each, "replacement", None) is True for each in samplers)
        self._rank = rank
        self._start = start
        self._saved = saved if start else None
        self._checksums = array("I", [0])  # of the first so many batches
        self._began: dict[str, Any] | None = None

    def state(self, step: int) -> Mapping[str, Any] | None:
        if self._began is None:
            return self._saved
        return {"rank": self._rank, "checksum": self._checksums[step], **self._began}

    def tasks(self, run: Callable[[], Iterator[Task]], begin: Callable[[int | None], int | None]) -> Iterator[Task]:
        """`begin` is `SamplerEpoch.begin`, for this epoch."""
        saved = self._saved
        epoch = begin(saved["epoch"] if saved else None)
        with seeds.globals_kept() if saved else nullcontext():
            expected = self._prepare_replay(run, saved) if saved else None
            before = {name: seeds.state_of(each) for name, each in self._generators.items()}
            tasks = self._summed(run())
            first = list(islice(tasks, self._start, self._start + 1))
            drawn = {name: state for name, state in before.items() if state != seeds.state_of(self._generators[name])}
        if first and expected not in (None, self._checksums[self._start]):
            raise ValueError(self._why_no_replay())
        if first and self._start and drawn and not saved:
            warnings.warn(
                "The state does not record the sampler's random draws. The epoch goes on in the order that the sampler "
                f"gives now, which is right only if you have seeded it as before. {RESTART}",
                stacklevel=2,
            )
        self._began = {"epoch": epoch, "generators": drawn}
        yield from chain(first, tasks)

    def _prepare_replay(self, run: Callable[[], Iterator[Task]], saved: Mapping[str, Any]) -> int | None:
        """The checksum that the batches already taken must have, if that is known."""
        if saved["rank"] == self._rank:
            for name in saved["generators"].keys() & self._generators.keys():
                seeds.set_state(self._generators[name], saved["generators"][name])
            return saved["checksum"]
        if not saved["generators"] or self._has_replacement:  # with replacement, any fresh draws are right
            return None
        deque(islice(self._summed(run()), self._start), maxlen=0)  # one that seeds itself will give these again
        return self._checksums[-1]

    def _why_no_replay(self) -> str:
        fix = "Make its order depend only on set_epoch, or on a generator that is one of its attributes."
        if self._saved and self._saved["rank"] != self._rank:
            fix = f"The state is rank {self._saved['rank']}'s, so give each rank the state that it saved itself."
        return (
            "The sampler does not repeat the saved epoch's order, so resuming would repeat some samples and miss "
            f"others. {fix} {RESTART}"
        )

    def _summed(self, tasks: Iterator[Task]) -> Iterator[Task]:
        del self._checksums[1:]
        for task in tasks:
            self._checksums.append(checksum_of(task.indices, self._checksums[-1]) >> 32)
            yield task


def checksum_of(indices: Any, before: int) -> int:
    """Of a batch's indices, and of those `before`."""
    return xxhash.xxh3_64_intdigest(repr(_first_of(indices)).encode(errors="replace"), before)


def _first_of(indices: Any) -> object:
    """Enough of a batch to tell it from another, and quick to print."""
    if isinstance(indices, list | tuple):
        return len(indices), *map(_first_of, indices[:4])
    if isinstance(indices, torch.Tensor | np.ndarray | np.generic):
        return _first_of(indices.tolist())
    return indices if isinstance(indices, int | str) else None
