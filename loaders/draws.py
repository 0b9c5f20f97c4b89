"""Random numbers, drawn with the very calls that torchvision and timm make, so that a seed gives the same."""

from __future__ import annotations

import math
import random
import threading
import weakref
from array import array
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np
import torch

from . import native

FIRST_WORDS = 32  # enough for most crops
_SPARE: list[np.random.RandomState] = []  # making one takes a hundred times as long as seeding it


class _Scalars(threading.local):
    """Tensors to draw into, and quick ways to read them."""

    def __init__(self) -> None:
        real, whole = np.zeros(1, np.float32), np.zeros(1, np.int64)
        with torch.inference_mode(False):
            self.real, self.whole = (torch.from_numpy(real), real.data), (torch.from_numpy(whole), whole.data)


_scalars = _Scalars()


class Draws:
    """From the global generators. The methods draw from torch's."""

    def __init__(self) -> None:
        self.generator = torch.default_generator
        self.python: Any = random
        self.numpy: Any = np.random

    def uniform(self, low: float = 0.0, high: float = 1.0) -> float:
        tensor, value = _scalars.real
        tensor.uniform_(low, high, generator=self.generator)
        return value[0]

    def sides(self, area: float, log_ratio: tuple[float, float]) -> tuple[int, int]:
        """Of a rectangle with about that area. The first over the second is the exponential of a uniform number."""
        exponent = self.uniform(*log_ratio)
        ratio = math.exp(exponent)
        first, second = math.sqrt(area * ratio), math.sqrt(area / ratio)
        if min(abs(first % 1 - 0.5), abs(second % 1 - 0.5)) < 1e-6 * (first + second):  # the last bit decides
            ratio = torch.tensor([exponent], dtype=torch.float32, device="cpu").exp().item()
            first, second = math.sqrt(area * ratio), math.sqrt(area / ratio)
        return round(first), round(second)

    def python_sides(self, area: float, log_ratio: tuple[float, float]) -> tuple[int, int]:
        """The same, from Python's generator, as timm draws them."""
        ratio = math.exp(self.python.uniform(*log_ratio))
        return round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))

    def below(self, count: int) -> int:
        tensor, value = _scalars.whole
        tensor.random_(0, count, generator=self.generator)
        return value[0]

    def permutation(self, count: int) -> list[int]:
        return torch.randperm(count, generator=self.generator, device="cpu").tolist()

    def normal(self, shape: tuple[int, ...]) -> torch.Tensor:
        return torch.empty(shape, dtype=torch.float32, device="cpu").normal_(generator=self.generator)


class SeededDraws(Draws):
    """What the global generators would give after `seeds.seed_globals(seed)`, for threads, which cannot seed those.

    Each call into torch hands over the GIL, so this works out torch's single numbers itself, from the same words.
    Each generator is made when it is first used. `cached_property` would make all threads share a lock.
    """

    def __init__(self, seed: int, fuses: bool | None = None) -> None:
        self._seed = seed
        # None from when torch's own generator takes over.
        self._fuses = native.kernel and (_torch_fuses() if fuses is None else fuses)
        self._words: Any = ()
        self._used = 0
        self._float = array("f", [0])

    def uniform(self, low: float = 0.0, high: float = 1.0) -> float:
        if self._fuses is None:
            return super().uniform(low, high)
        (low, high, span), cell = _in_float32(low, high), self._float
        cell[0] = product = (self._word() & 0xFFFFFF) / 0x1000000 * span
        cell[0] = (product if self._fuses else cell[0]) + low
        if cell[0] != high or low == high:
            return cell[0]
        self._used -= 1  # releases differ in what they then give
        return super().uniform(low, high)

    def below(self, count: int) -> int:
        return super().below(count) if self._fuses is None or not 0 < count < 1 << 28 else self._word() % count

    def permutation(self, count: int) -> list[int]:
        if self._fuses is None:
            return super().permutation(count)
        order = list(range(count))
        for at in range(count - 1):
            other = at + self._word() % (count - at)
            order[at], order[other] = order[other], order[at]
        return order

    def _word(self) -> int:
        if self._used == len(self._words):
            self._words = memoryview(native.kernel.twister(self._seed, max(FIRST_WORDS, 4 * self._used))).cast("I")
        self._used += 1
        return self._words[self._used - 1]

    def __getattr__(self, name: str) -> Any:
        if name == "generator":
            self.generator, self._fuses = torch.Generator("cpu").manual_seed(self._seed), None
            if self._used:
                torch.rand(self._used, dtype=torch.float32, device="cpu", generator=self.generator)
        elif name == "python":
            self.python = random.Random(self._seed)
        elif name == "numpy":
            try:
                self.numpy = _SPARE.pop()
            except IndexError:
                self.numpy = np.random.RandomState()
            self.numpy.seed(self._seed >> 32)
            # It is spare again when this object goes. A __del__ would discard any Ctrl-C that is raised within it.
            self._watcher = weakref.ref(self, partial(next, map(_SPARE.append, [self.numpy])))
        return object.__getattribute__(self, name)


@lru_cache(maxsize=256)
def _in_float32(low: float, high: float) -> tuple[float, float, float]:
    return float(np.float32(low)), float(np.float32(high)), float(np.float32(high) - np.float32(low))


@cache
def _torch_fuses() -> bool | None:
    """Whether its uniform numbers come from a fused multiply-add. None if we get other numbers than it either way."""

    def numbers(draws: Draws) -> list[object]:
        return [(draws.uniform(0.08, 0.93), draws.below(count), draws.permutation(count % 7)) for count in range(1, 60)]

    theirs, seed = Draws(), 0x123456789ABCDEF
    theirs.generator = torch.Generator("cpu").manual_seed(seed)
    expected = numbers(theirs)
    return next((fuses for fuses in (True, False) if numbers(SeededDraws(seed, fuses)) == expected), None)


GLOBAL = Draws()
