"""Where a DataLoader is in its epoch, and how to get there again.

The order is never stored. What decides it is: the generators' states, and those of samplers that have one. To resume,
the sampler runs again from those states, and the batches that were taken are passed over.
"""

from __future__ import annotations

import copy
import random
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any

import numpy as np
import torch
import xxhash
from torch.utils._pytree import tree_leaves, tree_map_only

from .. import seeds
from ..migrations.loader_states import position_from_format_1
from ..ranks import launched_as
from ..samplers import checksum_of

FORMAT = 2
MAX_AHEAD = 4096  # batches between the sampler and the user; with more, a resume is not checked
RESTART = "Resume from the end of an epoch, or without the loader's state, which starts the epoch again."
States = dict[str, Any]


@dataclass
class Position:
    """Only tensors and plain values, so that `torch.load` takes it as it is."""

    taken: int = 0  # batches that the user has had; prefetched ones don't count
    is_finished: bool = False
    seed_source: torch.Tensor | None = None  # the state of the generator that the workers' seed was drawn from
    # Of each worker's global generators, after the last of its batches that was taken. None for one as it was seeded.
    worker_states: list[Any] = field(default_factory=list)
    draws: bool | None = (
        None  # without workers: whether the data set draws from the global generators, once that is seen
    )
    sampler_epoch: int | None = None
    checksum: int | None = None  # of the batches that were taken
    content: int | None = None  # a checksum of their labels and names, for an iterable data set, which has no indices
    at_iter: States = field(default_factory=dict)  # before `iter(sampler)`
    at_first: States = field(default_factory=dict)  # before its first `next`, where most samplers draw
    at_save: States = field(default_factory=dict)

    @property
    def is_own(self) -> bool:
        """Lightning gives rank 0's state to every rank."""
        return self.at_save.get("rank") == launched_as()[0]


class GlobalsCopy:
    """What stands for the global generators in the loader's draws after a resume. It is made from them as they are."""

    def __init__(self) -> None:
        self.generator = torch.Generator("cpu").set_state(torch.get_rng_state())
        self._saved = seeds.saved_globals()

    @contextmanager
    def in_place(self) -> Iterator[None]:
        with seeds.globals_kept():
            seeds.restore_globals(self._saved)
            torch.set_rng_state(self.generator.get_state())
            yield
            self.generator.set_state(torch.get_rng_state())
            self._saved = seeds.saved_globals()


class OrderSources:
    """All that decides a loader's order. For the loader's draws, `stand_in` takes the global generators' place."""

    def __init__(self, loader: Any, stand_in: GlobalsCopy | None = None) -> None:
        self._stand_in = stand_in
        self._samplers = list(_samplers_in(loader._index_sampler))
        held = (getattr(each, "generator", None) for each in (loader, *self._samplers))
        self._generators = [each for each in held if isinstance(each, torch.Generator)]
        self._stateful = [each for each in self._samplers if is_stateful(each)][:1]  # the outermost holds the rest

    @property
    def with_epoch(self) -> Any:
        """A sampler such as DistributedSampler, if there is one."""
        found = (each for each in self._samplers if hasattr(each, "set_epoch"))
        return next((each for each in found if isinstance(getattr(each, "epoch", None), int)), None)

    def drawing(self) -> AbstractContextManager[None]:
        return self._stand_in.in_place() if self._stand_in else nullcontext()

    def states(self, *, with_samplers: bool = False) -> States:
        return {
            "rank": launched_as()[0],
            "torch": [(each.initial_seed(), each.get_state()) for each in (torch.default_generator, *self._generators)],
            "python": random.getstate(),
            "numpy": tree_map_only(np.ndarray, np.ndarray.tolist, np.random.get_state(legacy=False)),
            "samplers": [copy.deepcopy(each.state_dict()) for each in self._stateful if with_samplers],
        }

    def restore(self, states: States, *, only_global: bool = False) -> None:
        """Lightning gives rank 0's state to every rank. One that is seeded differently must not get the same order."""
        if not states:
            return
        is_own = states["rank"] == launched_as()[0]
        generators = (torch.default_generator, *(() if only_global else self._generators))
        for generator, (seed, state) in zip(generators, states["torch"], strict=False):
            if is_own or generator.initial_seed() == seed:
                generator.set_state(state.cpu())
                if generator is torch.default_generator:
                    version, words, spare = states["python"]
                    random.setstate((version, tuple(words), spare))
                    np.random.set_state(states["numpy"])
        for sampler, state in zip(() if only_global else self._stateful, states["samplers"], strict=False):
            sampler.load_state_dict(copy.deepcopy(state))


class NotingSampler:
    """The loader's sampler, which notes in `position` what decides its order, and keeps checksums of that order."""

    def __init__(self, sampler: Any, sources: OrderSources, position: Position) -> None:
        self.checksums: deque[tuple[int, int]] = deque(maxlen=MAX_AHEAD)  # of the first so many batches
        self._sampler = sampler
        self._sources = sources
        self._position = position

    def __len__(self) -> int:
        return len(self._sampler)

    def __iter__(self) -> Iterator[Any]:
        with self._sources.drawing():
            self._position.at_iter = self._sources.states(with_samplers=True)
            return self._from_first(self._summed(iter(self._sampler)))

    def _from_first(self, batches: Iterator[Any]) -> Iterator[Any]:
        with self._sources.drawing():
            self._position.at_first = self._sources.states()
            self._position.sampler_epoch = getattr(self._sources.with_epoch, "epoch", None)
            first = list(islice(batches, 1))
        yield from chain(first, batches)

    def _summed(self, batches: Iterator[Any]) -> Iterator[Any]:
        checksum = 0
        for count, indices in enumerate(batches, 1):
            checksum = checksum_of(indices, checksum)
            self.checksums.append((count, checksum))
            yield indices


class ResumedSampler(NotingSampler):
    """What is left of the epoch in `position`. The global generators are left as they are."""

    def __iter__(self) -> Iterator[Any]:
        saved = self._position
        with seeds.globals_kept():
            self._sources.restore(saved.at_iter)
            batches = self._summed(iter(self._sampler))
            self._sources.restore(saved.at_first or saved.at_save)
            first = list(islice(batches, saved.taken, saved.taken + 1)) if saved.at_first else []
        if not saved.at_first:  # it was saved before the sampler had drawn
            batches = self._from_first(batches)
        if first and saved.is_own and saved.checksum not in (None, dict(self.checksums).get(saved.taken)):
            raise ValueError(
                "The sampler does not repeat the saved epoch's batches, so resuming would repeat some samples and miss "
                f"others. Keep the batch size, and give the sampler a state_dict and load_state_dict. {RESTART}"
            )
        yield from chain(first, batches)


def content_of(batch: Any, before: int | None) -> int | None:
    """Images are left out, since the same samples may come with other crops."""
    values = []
    for leaf in tree_leaves(batch):
        if isinstance(leaf, int | float | str):
            values.append(leaf)
        elif _is_row(leaf):
            values += leaf.reshape(-1)[:8].tolist()
    return xxhash.xxh3_64_intdigest(repr(values).encode(errors="replace"), before or 0) if values else before


def _is_row(value: Any) -> bool:
    if isinstance(value, torch.Tensor):
        return value.ndim <= 1 and value.is_cpu and value.layout == torch.strided
    return isinstance(value, np.ndarray | np.generic) and value.ndim <= 1 and value.dtype != object


def is_stateful(value: object) -> bool:
    return callable(getattr(value, "state_dict", None)) and callable(getattr(value, "load_state_dict", None))


def length_of(sampler: Any) -> int | None:
    with suppress(TypeError, NotImplementedError):
        return len(sampler)
    return None


def read(state: Mapping[str, Any]) -> Position:
    if state.get("dataloader_format") == 1:
        return Position(**position_from_format_1(state["position"]))
    if state.get("dataloader_format") != FORMAT:
        raise ValueError(
            f"This release reads DataLoader states of formats 1 and {FORMAT}, not {state.get('dataloader_format')!r}. "
            "A state from loaders.create or from another library is for that loader only."
        )
    return Position(**state["position"] | {"worker_states": list(state["position"]["worker_states"])})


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
