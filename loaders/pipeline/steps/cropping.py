"""Steps that crop, pad and flip."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torchvision.transforms.v2 import functional

from ...draws import Draws
from .. import operations
from ..lazy_image import LazyImage, UnsupportedSize
from ..operations import BORDERS, Colour, Crop, Size
from .base import ImageSpec, Step, StepInfo


class Border(NamedTuple):
    """What lies outside the image."""

    mode: str = "constant"
    colour: Colour = (0, 0, 0)
    for_mask: Any = 0


BLACK = Border()


class Sides(NamedTuple):
    left: int = 0
    top: int = 0
    right: int = 0
    bottom: int = 0


@dataclass(frozen=True)
class Flip(Step):
    is_vertical: bool

    def apply(self, image: LazyImage, draws: Draws) -> None:
        image.add(operations.UPSIDE_DOWN if self.is_vertical else operations.MIRROR)
        if image.mask is not None:
            image.mask = (functional.vertical_flip if self.is_vertical else functional.horizontal_flip)(image.mask)


@dataclass(frozen=True)
class Pad(Step):
    """A negative side is cut off."""

    sides: Sides
    border: Border = BLACK

    def apply(self, image: LazyImage, draws: Draws) -> None:
        _crop(image, -self.sides.top, -self.sides.left, self._size_for(image.height, image.width), self.border)
        image.is_interleaved &= self.border.mode not in ("edge", "reflect")  # even by nothing

    def trace(self, before: ImageSpec, infos: list[StepInfo]) -> ImageSpec:
        return before._replace(size=before.size and self._size_for(*before.size))

    def _size_for(self, height: int, width: int) -> Size:
        return height + self.sides.top + self.sides.bottom, width + self.sides.left + self.sides.right


@dataclass(frozen=True)
class _CropTo(Step):
    size: Size
    border: Border = BLACK

    def trace(self, before: ImageSpec, infos: list[StepInfo]) -> ImageSpec:
        return before._replace(size=self.size)


@dataclass(frozen=True)
class CentreCrop(_CropTo):
    def apply(self, image: LazyImage, draws: Draws) -> None:
        spares = image.height - self.size[0], image.width - self.size[1]
        top, left = (round(spare / 2) if spare >= 0 else -(-spare // 2) for spare in spares)
        _crop(image, top, left, self.size, self.border)


@dataclass(frozen=True)
class RandomCrop(_CropTo):
    """An image that is too small may be padded by what it lacks, on both sides. Otherwise the original refuses it."""

    is_random = True
    padding: Sides = Sides()  # noqa: RUF009 (a tuple)
    pads_if_needed: bool = False
    library: str = "v1"  # whose draws to follow

    def apply(self, image: LazyImage, draws: Draws) -> None:
        left, top, right, bottom = self.padding
        spare_rows = image.height + top + bottom - self.size[0]
        spare_columns = image.width + left + right - self.size[1]
        if min(spare_rows, spare_columns) < 0 and not self.pads_if_needed:
            raise UnsupportedSize
        rows, columns = max(top, bottom) - min(spare_rows, 0), max(left, right) - min(spare_columns, 0)
        _check_reflection(image, rows, columns, self.border)
        place = self._place((spare_rows, spare_columns), draws)
        _crop(image, place[0] - top, place[1] - left, self.size, self.border)

    def _place(self, spares: Size, draws: Draws) -> list[int]:
        if self.library == "timm":
            return [draws.python.randint(0, abs(spare)) * (-1 if spare < 0 else 1) for spare in spares]
        draws_both = self.library == "v1" and any(spares)
        return [(draws.below(abs(spare) + 1) if spare or draws_both else 0) + min(spare, 0) for spare in spares]


def _check_reflection(image: LazyImage, rows: int, columns: int, border: Border) -> None:
    """NumPy, which pads Pillow's images, reflects again and again. torch does so only once."""
    is_far = rows >= image.height or columns >= image.width
    if is_far and image.image_type.is_tensor and border.mode in ("reflect", "symmetric"):
        raise UnsupportedSize


def _crop(image: LazyImage, top: int, left: int, size: Size, border: Border) -> None:
    """What reaches past the image is padded."""
    height, width = image.height, image.width
    outside = [max(-left, 0), max(-top, 0), max(left + size[1] - width, 0), max(top + size[0] - height, 0)]
    if any(outside):
        if border.mode != "constant":
            _check_reflection(image, max(outside[1::2]), max(outside[::2]), border)
        if image.image_type.dtype != torch.uint8:  # the padding's zero may be no level's value
            raise UnsupportedSize
    image.add_within_limits(Crop(size, top, left, BORDERS.index(border.mode), border.colour))
    if image.mask is not None:
        mask = functional.pad(image.mask, outside, border.for_mask, border.mode) if any(outside) else image.mask
        image.mask = functional.crop(mask, top + outside[1], left + outside[0], *size)
