"""Steps that crop, pad and flip."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torchvision.transforms.v2 import functional

from ..lazy_image import LazyImage, UnsupportedSize
from .base import Colour, Draw, StepInfo, ImageSpec, Step, Size, up_to

MODES = ("constant", "edge", "reflect", "symmetric")  # in the order in which the C numbers them


class Border(NamedTuple):
    """What lies outside the picture."""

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

    def apply(self, picture: LazyImage, draw: Draw) -> None:
        picture.add("flip_rows" if self.is_vertical else "flip_columns")
        if picture.mask is not None:
            picture.mask = (functional.vertical_flip if self.is_vertical else functional.horizontal_flip)(picture.mask)


@dataclass(frozen=True)
class Pad(Step):
    """A negative side is cut off."""

    sides: Sides
    border: Border = BLACK

    def apply(self, picture: LazyImage, draw: Draw) -> None:
        _crop(picture, -self.sides.top, -self.sides.left, self._size_for(picture.height, picture.width), self.border)

    def trace(self, before: ImageSpec, lines: list[StepInfo]) -> ImageSpec:
        return before._replace(size=before.size and self._size_for(*before.size))

    def _size_for(self, height: int, width: int) -> Size:
        return height + self.sides.top + self.sides.bottom, width + self.sides.left + self.sides.right


@dataclass(frozen=True)
class _CropTo(Step):
    size: Size
    border: Border = BLACK

    def trace(self, before: ImageSpec, lines: list[StepInfo]) -> ImageSpec:
        return before._replace(size=self.size)


@dataclass(frozen=True)
class CentreCrop(_CropTo):
    def apply(self, picture: LazyImage, draw: Draw) -> None:
        spares = picture.height - self.size[0], picture.width - self.size[1]
        top, left = (round(spare / 2) if spare >= 0 else -(-spare // 2) for spare in spares)
        _crop(picture, top, left, self.size, self.border)


@dataclass(frozen=True)
class RandomCrop(_CropTo):
    """A picture that is too small may be padded by what it lacks, on both sides. Otherwise the original refuses it."""

    random = True
    padding: Sides = Sides()  # noqa: RUF009 (a tuple)
    pads_if_needed: bool = False

    def apply(self, picture: LazyImage, draw: Draw) -> None:
        left, top, right, bottom = self.padding
        spare_rows = picture.height + top + bottom - self.size[0]
        spare_columns = picture.width + left + right - self.size[1]
        if min(spare_rows, spare_columns) < 0 and not self.pads_if_needed:
            raise UnsupportedSize
        rows, columns = max(top, bottom) - min(spare_rows, 0), max(left, right) - min(spare_columns, 0)
        _check_reflection(picture, rows, columns, self.border)
        top, left = _anywhere(draw, spare_rows) - top, _anywhere(draw, spare_columns) - left
        _crop(picture, top, left, self.size, self.border)


def _anywhere(draw: Draw, spare: int) -> int:
    return up_to(draw, abs(spare)) + min(spare, 0)


def _check_reflection(picture: LazyImage, rows: int, columns: int, border: Border) -> None:
    """NumPy, which pads Pillow's images, reflects again and again. torch does so only once."""
    is_far = rows >= picture.height or columns >= picture.width
    if is_far and picture.form.is_tensor and border.mode in ("reflect", "symmetric"):
        raise UnsupportedSize


def _crop(picture: LazyImage, top: int, left: int, size: Size, border: Border) -> None:
    """What reaches past the picture is padded."""
    height, width = picture.height, picture.width
    outside = [max(side, 0) for side in (-left, -top, left + size[1] - width, top + size[0] - height)]
    if any(outside):
        _check_reflection(picture, max(outside[1::2]), max(outside[::2]), border)
        if picture.form.dtype != torch.uint8:  # the padding's zero may be no level's value
            raise UnsupportedSize
    picture.add_sized("crop", *size, top, left, MODES.index(border.mode), *border.colour)
    if picture.mask is not None:
        mask = functional.pad(picture.mask, outside, border.for_mask, border.mode) if any(outside) else picture.mask
        picture.mask = functional.crop(mask, top + outside[1], left + outside[0], *size)
