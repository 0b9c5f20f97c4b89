"""A recipe: the list of steps from a file's bytes to a tensor."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from ..contracts import Output
from .augment import Augment
from .preprocess import Preprocess
from ..codecs.options import Decode, Fingerprint, Normalise, RandomCrop, RandomFlip, Resize, Step


class Recipe:
    """It begins with a Decode, has one Resize and ends with a Normalise."""

    def __init__(self, *steps: Step) -> None:
        self.steps = steps
        by_type: dict[type, Any] = {type(step): step for step in steps}
        self.decode: Decode = by_type[Decode]
        self.crop: RandomCrop | None = by_type.get(RandomCrop)
        self.resize: Resize = by_type[Resize]
        self.flip: RandomFlip | None = by_type.get(RandomFlip)
        self.normalise: Normalise = by_type[Normalise]
        self.random = any(step.random for step in steps)
        self.output = Output((3, *self.resize.size), self.normalise.dtype, self.normalise.memory_format)

    @classmethod
    def of(
        cls, preprocess: Preprocess, augment: Augment | None = None, survey: Callable[[], bool] | None = None
    ) -> Recipe:
        reading = preprocess.exif, preprocess.draft, preprocess.alpha, preprocess.value_range
        return cls(
            Decode(*reading, preprocess._warned, survey),
            *([RandomCrop(augment.crop_scale, augment.crop_ratio)] if augment and augment.crop_scale else []),
            Resize(
                preprocess.size,
                preprocess.fit,
                preprocess.interpolation,
                preprocess.crop_fraction,
                preprocess.crop_rounding,
            ),
            *([RandomFlip(augment.flip)] if augment and augment.flip else []),
            Normalise(preprocess.mean, preprocess.std, preprocess.dtype, preprocess.memory_format),
        )

    @property
    def fingerprint(self) -> Fingerprint:
        return _joined(self.steps)

    def describe_pixels(self, **instead: str | None) -> str:
        """The fingerprint as text, without the last step: `8 x 8, crop, bilinear, exif=True, draft=False`.

        `instead` gives other words for a setting, or None to leave it out.
        """
        words = (instead.get(name, _word(name, value)) for name, value in _joined(self.steps[:-1]))
        return ", ".join(filter(None, words))

    def as_bytes(self) -> Recipe:
        """The same, but it stops at uint8 pixels."""
        return Recipe(*self.steps[:-1], replace(self.normalise, mean=(0, 0, 0), std=(1, 1, 1), dtype=torch.uint8))


def _joined(steps: tuple[Step, ...]) -> Fingerprint:
    return [setting for step in (*steps[1:], steps[0]) for setting in step.fingerprint]  # stored keys end with Decode


def _word(name: str, value: Any) -> str:
    return "{} x {}".format(*value) if name == "size" else value if isinstance(value, str) else f"{name}={value}"
