"""Steps that resize."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
from PIL import Image
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional

from ..image_type import fits
from ..lazy_image import LazyImage, UnsupportedSize
from .base import Draw, StepInfo, ImageSpec, Step, Range, Size, between, one_of, up_to

FILTERS = {"nearest": -1, "nearest-exact": -1, "bilinear": 0, "bicubic": 1}  # as the C numbers them


@dataclass(frozen=True)
class ResizeTo(Step):
    size: Size
    interpolation: str

    def apply(self, picture: LazyImage, draw: Draw) -> None:
        _resize_with_mask(picture, self.size, self.interpolation)

    def trace(self, before: ImageSpec, lines: list[StepInfo]) -> ImageSpec:
        return before._replace(size=self.size)


@dataclass(frozen=True)
class ResizeSide(Step):
    """Keeps the aspect ratio, rounding down."""

    shorter: int | None
    max_longer: int | None
    interpolation: str

    def apply(self, picture: LazyImage, draw: Draw) -> None:
        _resize_with_mask(picture, self._size_for(picture.height, picture.width), self.interpolation)

    def trace(self, before: ImageSpec, lines: list[StepInfo]) -> ImageSpec:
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
    """timm's ResizeKeepRatio. At `longest` 0 the picture covers `size`, and at 1 it fits within it."""

    size: Size
    longest: float
    interpolations: tuple[str, ...]
    scale_probability: float
    scale: Range
    scales_area: bool
    aspect_probability: float
    aspect: Range

    @property
    def random(self) -> bool:  # type: ignore[override]
        return self.scale_probability > 0 or self.aspect_probability > 0 or len(self.interpolations) > 1

    def apply(self, picture: LazyImage, draw: Draw) -> None:
        least, most = sorted((picture.height / self.size[0], picture.width / self.size[1]))
        shrink, scale, stretch = most * self.longest + least * (1 - self.longest), 1.0, 1.0
        if draw() < self.scale_probability:
            scale = between(draw, *self.scale)
            scale = 1 / math.sqrt(scale) if self.scales_area else scale
        if draw() < self.aspect_probability:
            stretch = math.exp(between(draw, *map(math.log, self.aspect)) / 2)
        size = round(picture.height * (scale / stretch) / shrink), round(picture.width * (scale * stretch) / shrink)
        _resize(picture, size, one_of(draw, self.interpolations))

    def trace(self, before: ImageSpec, lines: list[StepInfo]) -> ImageSpec:
        return before._replace(size=None)


@dataclass(frozen=True)
class RandomResizedCrop(Step):
    random = True
    size: Size
    scale: Range
    ratio: Range
    interpolations: tuple[str, ...]

    def apply(self, picture: LazyImage, draw: Draw) -> None:
        height, width = picture.height, picture.width
        narrowest, widest = self.ratio
        for _ in range(10):
            area = height * width * between(draw, *self.scale)
            ratio = narrowest * (widest / narrowest) ** draw()
            h, w = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
            if 0 < w <= width and 0 < h <= height:
                top, left = up_to(draw, height - h), up_to(draw, width - w)
                break
        else:  # the largest central crop of an allowed shape
            h, w = min(height, round(width / narrowest)), min(width, round(height * widest))
            top, left = (height - h) // 2, (width - w) // 2
        interpolation = one_of(draw, self.interpolations)
        picture.add_sized("crop", h, w, top, left, 0, 0, 0, 0)
        _resize(picture, self.size, interpolation)
        if picture.mask is not None:
            mode = InterpolationMode(interpolation)
            picture.mask = functional.resized_crop(picture.mask, top, left, h, w, list(self.size), mode)

    def trace(self, before: ImageSpec, lines: list[StepInfo]) -> ImageSpec:
        return before._replace(size=self.size)


def _resize_with_mask(picture: LazyImage, size: Size, interpolation: str) -> None:
    _resize(picture, size, interpolation)
    if picture.mask is not None:
        picture.mask = functional.resize(picture.mask, list(size), InterpolationMode(interpolation))


def _resize(picture: LazyImage, size: Size, interpolation: str) -> None:
    (height, width), was, is_tensor = size, (picture.height, picture.width), picture.form.is_tensor
    if size == was:
        return
    if not fits(*size):
        raise UnsupportedSize
    if FILTERS[interpolation] >= 0:
        picture.add_sized("resize", *size, FILTERS[interpolation], not is_tensor and _goes_down_first(was, size))
    elif is_tensor:
        picture.add_sized("pick", *size, interpolation == "nearest-exact")
    else:
        picture.add_sized("warp_as_pillow", *size, -1, was[1] / width, 0, 0, 0, was[0] / height, 0, 0, 0, 0)


def _goes_down_first(was: Size, size: Size) -> bool:
    """The order of Pillow's two passes changes a quarter of the pixels by one level, which later steps can amplify."""
    rows_lost, columns_lost = was[0] - size[0], was[1] - size[1]
    if rows_lost <= 0:
        return False
    return (rows_lost > 2 * columns_lost and _pillow_goes_down_first(40)) or (
        was[0] > 100 * was[1] and _pillow_goes_down_first(1000)
    )


@cache
def _pillow_goes_down_first(height: int) -> bool:
    """It does for all tall shapes from release 13 on, and just before that for strips. Forks may differ."""
    noise = Image.fromarray(np.random.RandomState(0).randint(0, 256, (height, 8, 3), np.uint8))
    method = Image.Resampling.BILINEAR
    return noise.resize((7, 25), method).tobytes() == noise.resize((8, 25), method).resize((7, 25), method).tobytes()
