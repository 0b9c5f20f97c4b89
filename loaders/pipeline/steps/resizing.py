"""Steps that resize."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import torch
from PIL import Image
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional

from ...current_session import paused
from ...draws import Draws
from ..image_type import fits
from ..lazy_image import LazyImage, UnsupportedSize
from ..operations import AS_PILLOW, AS_TENSOR, FILTERS, NEAREST, Crop, Pick, Resize, Size, Warp
from .base import ImageSpec, Range, Step, StepInfo

Interpolation = str | tuple[str, ...]  # timm draws one from a tuple
TALL, STRIP = 40, 1000  # the heights of the images on which Pillow is tried


@dataclass(frozen=True)
class ResizeTo(Step):
    size: Size
    interpolation: str

    def apply(self, image: LazyImage, draws: Draws) -> None:
        _resize_with_mask(image, self.size, self.interpolation)

    def trace(self, before: ImageSpec, infos: list[StepInfo]) -> ImageSpec:
        return before._replace(size=self.size)


@dataclass(frozen=True)
class ResizeSide(Step):
    """Keeps the aspect ratio, rounding down."""

    shorter: int | None
    max_longer: int | None
    interpolation: str

    def apply(self, image: LazyImage, draws: Draws) -> None:
        _resize_with_mask(image, self._size_for(image.height, image.width), self.interpolation)

    def trace(self, before: ImageSpec, infos: list[StepInfo]) -> ImageSpec:
        return before._replace(size=before.size and self._size_for(*before.size))

    def _size_for(self, height: int, width: int) -> Size:
        shorter, longer = sorted((height, width))
        if self.shorter:
            shorter, longer = self.shorter, self.shorter * longer // shorter
        if self.max_longer and (longer > self.max_longer or not self.shorter):
            shorter, longer = self.max_longer * shorter // longer, self.max_longer
        return (longer, shorter) if width <= height else (shorter, longer)


@dataclass(frozen=True)
class ResizeAround(Step):
    """timm's ResizeKeepRatio. At `longest` 0 the image covers `size`, and at 1 it fits within it."""

    size: Size
    longest: float
    interpolations: tuple[str, ...]
    scale_probability: float
    scale: Range
    scales_area: bool
    aspect_probability: float
    aspect: Range
    draws_interpolation: bool = field(repr=False)  # which timm does even from a list of one

    @property
    def is_random(self) -> bool:  # type: ignore[override]
        return self.scale_probability > 0 or self.aspect_probability > 0 or len(self.interpolations) > 1

    @property
    def draws(self) -> bool:
        return self.is_random or self.draws_interpolation

    def apply(self, image: LazyImage, draws: Draws) -> None:
        least, most = sorted((image.height / self.size[0], image.width / self.size[1]))
        shrink, scale, stretch = most * self.longest + least * (1 - self.longest), 1.0, 1.0
        if self.scale_probability > 0 and draws.python.random() < self.scale_probability:
            scale = draws.python.uniform(*self.scale)
            scale = 1 / math.sqrt(scale) if self.scales_area else scale
        if self.aspect_probability > 0 and draws.python.random() < self.aspect_probability:
            stretch = math.sqrt(math.exp(draws.python.uniform(*map(math.log, self.aspect))))
        size = round(image.height * (scale / stretch) / shrink), round(image.width * (scale * stretch) / shrink)
        if not fits(*size):
            raise UnsupportedSize
        resize(
            image,
            size,
            draws.python.choice(self.interpolations) if self.draws_interpolation else self.interpolations[0],
        )

    def trace(self, before: ImageSpec, infos: list[StepInfo]) -> ImageSpec:
        return before._replace(size=None)


@dataclass(frozen=True)
class RandomResizedCrop(Step):
    is_random = True
    size: Size
    scale: Range
    ratio: Range
    log_ratio: Range  # as the original rounds it
    interpolation: Interpolation
    is_timms: bool = False

    def apply(self, image: LazyImage, draws: Draws) -> None:
        top, left, h, w = self._box(image.height, image.width, draws)
        name = self.interpolation if isinstance(self.interpolation, str) else draws.python.choice(self.interpolation)
        if h and w:
            image.add(Crop((h, w), top, left))
            resize(image, self.size, name)
        else:  # of an image of a few pixels. Pillow resizes nothing to black
            image.add(Crop((1, 1), 0, 0))
            image.add(Crop(self.size, 1, 1))
        if image.mask is not None:
            mode = InterpolationMode(name)
            image.mask = functional.resized_crop(image.mask, top, left, h, w, list(self.size), mode)

    def trace(self, before: ImageSpec, infos: list[StepInfo]) -> ImageSpec:
        return before._replace(size=self.size)

    def _box(self, height: int, width: int, draws: Draws) -> tuple[int, int, int, int]:
        """The top, left, height and width."""
        uniform = draws.python.uniform if self.is_timms else draws.uniform
        sides = draws.python_sides if self.is_timms else draws.sides
        for _ in range(10):
            w, h = sides(height * width * uniform(*self.scale), self.log_ratio)
            if h <= height and w <= width and (self.is_timms or (h and w)):
                below = draws.python.randrange if self.is_timms else draws.below
                return below(height - h + 1), below(width - w + 1), h, w
        h, w = height, width  # the largest central crop of an allowed shape
        if width / height < self.ratio[0]:
            h = round(width / self.ratio[0])
        elif width / height > self.ratio[1]:
            w = round(height * self.ratio[1])
        return (height - h) // 2, (width - w) // 2, h, w


def log_in_float32(ratio: Range) -> Range:
    low, high = torch.tensor(ratio, dtype=torch.float32, device="cpu").log().tolist()
    return low, high


def _resize_with_mask(image: LazyImage, size: Size, interpolation: str) -> None:
    if not fits(*size):
        raise UnsupportedSize
    resize(image, size, interpolation)
    if image.mask is not None:
        image.mask = functional.resize(image.mask, list(size), InterpolationMode(interpolation))


def resize(image: LazyImage, size: Size, interpolation: str) -> None:
    was, kind = (image.height, image.width), FILTERS[interpolation]
    if size == was:
        return
    if not image.image_type.is_tensor:
        image.add(resize_as_pillow(was, size, kind))
    else:
        image.add(
            Pick(size, interpolation == "nearest-exact") if kind == NEAREST else Resize(size, kind, AS_TENSOR, False)
        )


def resize_as_pillow(was: Size, size: Size, kind: int) -> Resize | Warp:
    if kind == NEAREST:
        return Warp(size, NEAREST, AS_PILLOW, (was[1] / size[1], 0, 0, 0, was[0] / size[0], 0))
    return Resize(size, kind, AS_PILLOW, _goes_down_first(was, size))


def _goes_down_first(was: Size, size: Size) -> bool:
    """The order of Pillow's two passes changes a quarter of the pixels by one level, which later steps can amplify."""
    rows_lost, columns_lost = was[0] - size[0], was[1] - size[1]
    if rows_lost <= 0:
        return False
    return (rows_lost > 2 * columns_lost and _pillow_goes_down_first(TALL)) or (
        was[0] > 100 * was[1] and _pillow_goes_down_first(STRIP)
    )


@cache
@paused()
def _pillow_goes_down_first(height: int) -> bool:
    """It does for all tall shapes from release 13 on, and just before that for strips. Forks may differ."""
    noise = Image.fromarray(np.random.RandomState(0).randint(0, 256, (height, 8, 3), np.uint8))
    method = Image.Resampling.BILINEAR
    return noise.resize((7, 25), method).tobytes() == noise.resize((8, 25), method).resize((7, 25), method).tobytes()
