"""The steps of a recipe. They are plain data, which decoders run and caches make their keys from."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar

import torch

Triple = tuple[float, float, float]
Fingerprint = list[tuple[str, Any]]


@dataclass(frozen=True)
class Step:
    random: ClassVar[bool] = False
    named: ClassVar[bool] = True  # False for the steps that stored keys know by their fields alone

    @property
    def fingerprint(self) -> Fingerprint:
        """All that decides the step's result. A field at its default is left out, so a new option keeps old keys."""
        values = [(each, getattr(self, each.name)) for each in fields(self) if each.compare]
        settings = [(each.name, value) for each, value in values if value != each.default]
        return [("step", type(self).__name__), *settings] if self.named else settings


@dataclass(frozen=True)
class Decode(Step):
    named = False
    exif: bool
    draft: bool
    alpha: str = "white"
    value_range: tuple[float, float] | None = None
    # These two decide no pixel, so keys leave them out. The first has the warnings that were given, by the option
    # that each advises. The second says whether the rest of the data set uses the default range.
    warned: dict[str, str] = field(default_factory=dict, compare=False, repr=False)
    survey: Callable[[], bool] | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True)
class RandomCrop(Step):
    random = True
    scale: tuple[float, float]
    ratio: tuple[float, float]


@dataclass(frozen=True)
class Resize(Step):
    named = False
    size: tuple[int, int]
    fit: str
    interpolation: str
    crop_fraction: float = 1.0
    crop_rounding: str = "even"

    @property
    def size_with_margin(self) -> tuple[int, int]:
        """What the picture is fitted to, before its centre is kept. Rounded down, as timm rounds."""
        return math.floor(self.size[0] / self.crop_fraction), math.floor(self.size[1] / self.crop_fraction)


@dataclass(frozen=True)
class RandomFlip(Step):
    random = True
    probability: float


@dataclass(frozen=True)
class Normalise(Step):
    named = False
    mean: Triple
    std: Triple
    dtype: torch.dtype
    memory_format: torch.memory_format
