"""Steps that change the picture's type and values but not its levels, and erasing."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import NormalDist
from typing import Any, Literal

import torch

from ..levels import Levels
from ..image_type import ImageType
from ..lazy_image import Operation, LazyImage
from .base import Colour, Draw, StepInfo, ImageSpec, Step, Range, between, up_to

_NORMAL = NormalDist()


@dataclass(frozen=True)
class Convert(Step):
    """To a tensor, to another dtype, normalised, and the like. It costs nothing until the picture is written."""

    form: ImageType
    original: Callable[[Any], Any] = field(compare=False, repr=False)  # for the mask

    def apply(self, picture: LazyImage, draw: Draw) -> None:
        if picture.erasures and self.form.levels != picture.form.levels:
            picture.erasures = [_converted(each, picture.form.levels, self.form.levels) for each in picture.erasures]
        picture.form = self.form
        if picture.mask is not None:
            picture.mask = self.original(picture.mask)

    def trace(self, before: ImageSpec, lines: list[StepInfo]) -> ImageSpec:
        return before._replace(forms=frozenset([self.form]))


@dataclass(frozen=True)
class Erase(Step):
    """Up to `counts[1]` rectangles, which share the area between them."""

    random = True
    probability: float
    area: Range
    ratio: Range  # of height to width
    fill: Colour | Literal["noise", "one colour of noise"]
    form: ImageType  # afterwards, whether or not anything is erased
    counts: tuple[int, int] = (1, 1)

    def apply(self, picture: LazyImage, draw: Draw) -> None:
        picture.form = self.form
        if draw() >= self.probability:
            return
        height, width = picture.height, picture.width
        count = self.counts[0] + up_to(draw, self.counts[1] - self.counts[0])
        for _ in range(count):
            for _ in range(10):
                area = height * width * between(draw, *self.area) / count
                ratio = self.ratio[0] * (self.ratio[1] / self.ratio[0]) ** draw()
                h, w = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
                if h < height and w < width:
                    self._erase(picture, (up_to(draw, height - h), up_to(draw, width - w), h, w), draw)
                    break

    def trace(self, before: ImageSpec, lines: list[StepInfo]) -> ImageSpec:
        return before._replace(forms=frozenset([self.form]))

    def _erase(self, picture: LazyImage, box: tuple[int, ...], draw: Draw) -> None:
        if self.form.dtype == torch.uint8:
            picture.add("paint", *box, *self.fill)
        elif self.fill == "noise":
            picture.erasures.append(("erase", *box, up_to(draw, 2**32 - 1), 0, 0, 0, 1, 1, 1))
        else:
            colour = [_NORMAL.inv_cdf(draw() or 0.5) for _ in range(3)] if isinstance(self.fill, str) else self.fill
            picture.erasures.append(("erase", *box, 0, *colour, 0, 0, 0))


def _converted(erasure: Operation, old: Levels, new: Levels) -> Operation:
    gains = [after / before for before, after in zip(old.scale, new.scale, strict=True)]
    place, means, deviations = erasure[:-6], erasure[-6:-3], erasure[-3:]
    moved = ((means[c] - old.shift[c]) * gains[c] + new.shift[c] for c in range(3))
    return (*place, *moved, *(deviations[c] * gains[c] for c in range(3)))
