"""The steps of a recipe. They are plain data, which decoders run and caches make their keys from."""

from __future__ import annotations

from dataclasses import dataclass, fields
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
        values = [(field, getattr(self, field.name)) for field in fields(self)]
        settings = [(field.name, value) for field, value in values if value != field.default]
        return [("step", type(self).__name__), *settings] if self.named else settings


@dataclass(frozen=True)
class Decode(Step):
    named = False
    exif: bool
    draft: bool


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
