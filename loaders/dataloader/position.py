"""Where a DataLoader is in its epoch, and how to get there again.

The order is never stored. What decides it is: the generators' states, and those of samplers that have one. To resume,
the sampler runs again from those states, and the batches that were taken are passed over.
"""

from __future__ import annotations

import copy
import random
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from .. import seeds
from ..plan import launched_as

FORMAT = 1
States = dict[str, Any]


@dataclass
class Position:
    """Only tensors and plain values, so that `torch.load` takes it as it is."""

    taken: int = 0  # batches that the user has had; prefetched ones don't count
    is_finished: bool = False
    seed_source: torch.Tensor | None = None  # the state of the generator that the workers' seed was drawn from
    restarts: int = 0  # epochs that these workers had before
    sampler_epoch: int | None = None
    at_iter: States = field(default_factory=dict)  # before `iter(sampler)`
    at_first: States = field(default_factory=dict)  # before its first `next`, where most samplers draw


class Deciders:
    """All that decides a loader's order."""

    def __init__(self, loader: Any) -> None:
        self._samplers = list(_samplers_in(loader._index_sampler))
        held = (getattr(each, "generator", None) for each in (loader, *self._samplers))
        self._generators = [each for each in held if isinstance(each, torch.Generator)]
        self._stateful = [each for each in self._samplers if is_stateful(each)][:1]  # the outermost holds the rest

    @property
    def with_epoch(self) -> Any:
        """A sampler such as DistributedSampler, if there is one."""
        found = (each for each in self._samplers if hasattr(each, "set_epoch"))
        return next((each for each in found if isinstance(getattr(each, "epoch", None), int)), None)

    def states(self, *, with_samplers: bool = False) -> States:
        return {
            "rank": launched_as()[0],
            "torch": [(each.initial_seed(), each.get_state()) for each in (torch.default_generator, *self._generators)],
            "python": random.getstate(),
            "numpy": tree_map_only(np.ndarray, np.ndarray.tolist, np.random.get_state(legacy=False)),
            "samplers": [copy.deepcopy(each.state_dict()) for each in self._stateful if with_samplers],
        }

    def restore(self, states: States) -> None:
        """Lightning gives rank 0's state to every rank. One that is seeded differently must not get the same order."""
        if not states:
            return
        is_own = states["rank"] == launched_as()[0]
        generators = (torch.default_generator, *self._generators)
        for generator, (seed, state) in zip(generators, states["torch"], strict=False):
            if is_own or generator.initial_seed() == seed:
                generator.set_state(state.cpu())
                if generator is torch.default_generator:
                    version, words, spare = states["python"]
                    random.setstate((version, tuple(words), spare))
                    np.random.set_state(states["numpy"])
        for sampler, state in zip(self._stateful, states["samplers"], strict=False):
            sampler.load_state_dict(copy.deepcopy(state))


class NotingSampler:
    """The loader's sampler, which notes in `position` what decides its order."""

    def __init__(self, sampler: Any, deciders: Deciders, position: Position) -> None:
        self._sampler = sampler
        self._deciders = deciders
        self._position = position

    def __len__(self) -> int:
        return len(self._sampler)

    def __iter__(self) -> Iterator[Any]:
        self._position.at_iter = self._deciders.states(with_samplers=True)
        return self._from_first(iter(self._sampler))

    def _from_first(self, indices: Iterator[Any]) -> Iterator[Any]:
        self._position.at_first = self._deciders.states()
        self._position.sampler_epoch = getattr(self._deciders.with_epoch, "epoch", None)
        yield from indices


class ResumedSampler(NotingSampler):
    """What is left of the epoch in `position`. The global generators are left as they are."""

    def __iter__(self) -> Iterator[Any]:
        with seeds.globals_kept():
            self._deciders.restore(self._position.at_iter)
            indices = iter(self._sampler)
            self._deciders.restore(self._position.at_first)
            first = list(islice(indices, self._position.taken, self._position.taken + 1))
        yield from chain(first, indices)


def is_stateful(value: object) -> bool:
    return callable(getattr(value, "state_dict", None)) and callable(getattr(value, "load_state_dict", None))


def length_of(sampler: Any) -> int | None:
    with suppress(TypeError, NotImplementedError):
        return len(sampler)
    return None


def read(state: Mapping[str, Any]) -> Position:
    if state.get("dataloader_format") != FORMAT:
        raise ValueError(
            f"This release reads DataLoader states of format {FORMAT}, not {state.get('dataloader_format')!r}. "
            "A state from loaders.create or from another library is for that loader only."
        )
    return Position(**state["position"])


def _samplers_in(sampler: Any) -> Iterable[Any]:
    """From the outside in. Lightning's wrapper keeps the user's sampler in a data set."""
    for _ in range(8):
        yield sampler
        inner = (getattr(sampler, name, None) for name in ("batch_sampler", "sampler"))
        sampler = next(
            (each for each in inner if each is not None), getattr(getattr(sampler, "dataset", None), "_sampler", None)
        )
        if sampler is None:
            return
