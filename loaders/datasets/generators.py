"""Find and seed the random generators that a user's dataset keeps for itself.

Every worker process starts with a copy of them, so unless they are seeded, all workers make the same draws.
"""

from __future__ import annotations

import inspect
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import BuiltinMethodType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any

import numpy as np
import torch
from torch.utils.data import ConcatDataset, Dataset

from ..seeds import GENERATOR_TYPES, GLOBAL_GENERATORS, nth_seed, set_state, state_of

MAX_OBJECTS = 5000  # looked at, nearest first
MAX_ITEMS = 256  # a longer list or dict holds samples, not transforms
LIBRARIES = sys.stdlib_module_names | {"loaders", "numpy", "PIL", "torch", "torchvision"}
DATA = (str, bytes, int, float, type(None), np.ndarray, np.generic, torch.Tensor, ModuleType)


class Generators:
    """Plain generators, and objects with `set_random_seed`, such as Albumentations' Compose.

    Each gets a seed of its own, or two pipelines would make two equal views. Those that the user has seeded alike, as
    for an image and its mask, share one.
    """

    def __init__(self, dataset: object) -> None:
        self.has_pairs = False  # whether any were seeded alike
        self._seedable: list[tuple[Any, int]] = []  # each with the number of its seed
        self._plain: list[tuple[Any, int]] = []
        self._search(dataset, {id(each): each for each in (dataset, *GLOBAL_GENERATORS)}, 0, {})

    def __iter__(self) -> Iterator[Any]:
        return (each for each, _ in (*self._seedable, *self._plain))

    def seed(self, seed: int) -> None:
        for seedable, number in self._seedable:
            seedable.set_random_seed(nth_seed(seed, number, "transform") >> 32)
        for generator, number in self._plain:
            _seed(generator, nth_seed(seed, number, "generator"))

    @contextmanager
    def kept(self) -> Iterator[None]:
        """Put the plain generators back afterwards, since the user's sampler or training loop may share one."""
        states = [(generator, state_of(generator)) for generator, _ in self._plain]
        try:
            yield
        finally:
            for generator, state in states:
                set_state(generator, state)

    def _number_for(self, value: Any, number: int, numbers: dict[str, int]) -> int:
        """That of an earlier one which was seeded alike, or else `number`."""
        if not (seeding := _seeding_of(value)):
            return number
        self.has_pairs |= seeding in numbers
        return numbers.setdefault(seeding, number)

    def _search(self, dataset: object, seen: dict[int, object], number: int, numbers: dict[str, int]) -> None:
        queue, alternatives = deque([dataset]), []
        for _ in range(MAX_OBJECTS):
            if not queue:
                break
            holder = queue.popleft()
            if issubclass(type(holder), ConcatDataset):
                members = [member for member in vars(holder).get("datasets", ()) if id(member) not in seen]
                seen.update((id(member), member) for member in members)
                alternatives += members
            for value in _held_by(holder):
                kind = type(value)
                if issubclass(kind, DATA) or id(value) in seen:
                    continue
                seen[id(value)] = value
                if kind in GENERATOR_TYPES:
                    self._plain.append((value, self._number_for(value, len(self._plain) + 1, numbers)))
                    continue
                if _takes_seed(value):
                    self._seedable.append((value, self._number_for(value, number, numbers)))
                    number += 1
                    if not issubclass(kind, Dataset):  # a transform seeds its own parts
                        continue
                queue.append(value)
        for member in alternatives:  # a sample comes from only one of them, so they may have the same seeds
            self._search(member, seen, number, dict(numbers))


def _held_by(holder: Any) -> Iterator[Any]:
    """What an object refers to, in the same order in every process, and without running its properties."""
    kind = type(holder)
    if kind is FunctionType:
        yield from _used_by(holder)
    elif kind is BuiltinMethodType:
        yield holder.__self__
    elif issubclass(kind, type):
        for base in filter(_is_users, holder.__mro__):
            yield from list(vars(base).values())
    elif issubclass(kind, list | tuple | dict):
        base = next(base for base in (list, tuple, dict) if issubclass(kind, base))
        if base.__len__(holder) <= MAX_ITEMS:
            yield from list(dict.values(holder) if base is dict else base.__iter__(holder))
    else:
        with suppress(AttributeError):
            yield from list(object.__getattribute__(holder, "__dict__").values())
        # These are __slots__, and also the parts of a partial, a bound method or a property.
        for slot in (each for base in kind.__mro__ for each in vars(base).values()):
            if type(slot) is MemberDescriptorType:
                with suppress(AttributeError):
                    yield slot.__get__(holder)
        yield kind


def _used_by(function: FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # not yet assigned
            yield cell.cell_contents
    yield from function.__defaults__ or ()
    yield from (function.__kwdefaults__ or {}).values()
    if _is_users(function):
        names = list(_names_in(function.__code__))
        for value in map(function.__globals__.get, names):
            yield value
            if type(value) is ModuleType and value.__name__.partition(".")[0] not in LIBRARIES:
                yield from map(vars(value).get, names)


def _names_in(code: Any) -> Iterator[str]:
    yield from code.co_names
    for inner in filter(inspect.iscode, code.co_consts):  # such as a comprehension
        yield from _names_in(inner)


def _is_users(definition: Any) -> bool:
    return str(definition.__module__).partition(".")[0] not in LIBRARIES


def _takes_seed(value: Any) -> bool:
    if hasattr(type(value), "set_random_seed"):
        with suppress(TypeError):  # a method of that name with other arguments
            with suppress(ValueError):  # one written in C may have no signature
                inspect.signature(value.set_random_seed).bind(0)
            return True
    return False


def _seed(generator: Any, seed: int) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(seed).state
    elif isinstance(generator, torch.Generator):
        generator.manual_seed(seed)
    else:
        with suppress(TypeError):  # a RandomState over another algorithm than its usual one cannot be seeded again
            generator.seed(seed >> 32)


def _seeding_of(value: Any) -> str:
    """Equal for two that will make the same draws. Empty if that cannot be told."""
    if type(value) in GENERATOR_TYPES:
        return repr((type(value), state_of(value)))
    attributes = getattr(value, "__dict__", {})
    if isinstance(attributes.get("seed"), int):  # unlike its generators, this outlasts a sample that failed halfway
        return f"seed {attributes['seed']}"
    held = [_seeding_of(each) for each in attributes.values() if type(each) in GENERATOR_TYPES]
    return repr(held) if held else ""
