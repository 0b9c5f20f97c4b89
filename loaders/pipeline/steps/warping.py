"""Steps that rotate, shear, scale and shift."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import torch
from torchvision.transforms.v2 import functional

from ..lazy_image import LazyImage, UnsupportedSize
from .base import Colour, Draw, StepInfo, ImageSpec, Step, Range, Size, between
from .resizing import FILTERS

Point = tuple[float, float]  # x and y
Matrix = tuple[float, ...]  # from the output to the source: (a, b, c, d, e, f) gives (ax + by + c, dx + ey + f)
MAX_COEFFICIENT = 2**31


class Sampling(NamedTuple):
    interpolation: str
    colour: Colour  # of what lies beyond the picture
    has_fill: bool = True  # on a tensor, fill=None treats the edge differently from fill=0
    for_mask: Any = None


@dataclass(frozen=True)
class RandomRotation(Step):
    random = True
    degrees: Range
    expands: bool
    centre: Point | None
    sampling: Sampling

    def apply(self, picture: LazyImage, draw: Draw) -> None:
        angle = between(draw, *self.degrees)
        rotate(picture, angle, self.sampling, self.centre, expand=self.expands)
        if picture.mask is not None:
            centre = self.centre and list(self.centre)
            picture.mask = functional.rotate(
                picture.mask, angle, expand=self.expands, center=centre, fill=self.sampling.for_mask
            )

    def trace(self, before: ImageSpec, lines: list[StepInfo]) -> ImageSpec:
        return before._replace(size=None) if self.expands else before


@dataclass(frozen=True)
class RandomAffine(Step):
    random = True
    degrees: Range
    max_shift: Point  # as shares of the width and the height
    scale: Range
    shears: tuple[Range, Range]  # in degrees
    centre: Point | None
    sampling: Sampling

    def apply(self, picture: LazyImage, draw: Draw) -> None:
        angle, scale = between(draw, *self.degrees), between(draw, *self.scale)
        sides = zip(self.max_shift, (picture.width, picture.height), strict=True)
        x, y = (round(between(draw, -share * side, share * side)) for share, side in sides)
        shear = between(draw, *self.shears[0]), between(draw, *self.shears[1])
        affine(picture, self.sampling, angle=angle, shift=(x, y), scale=scale, shear=shear, centre=self.centre)
        if picture.mask is not None:
            centre = self.centre and list(self.centre)
            picture.mask = functional.affine(
                picture.mask, angle, [x, y], scale, list(shear), fill=self.sampling.for_mask, center=centre
            )


def affine(
    picture: LazyImage,
    sampling: Sampling,
    *,
    angle: float = 0,
    shift: Point = (0, 0),
    scale: float = 1,
    shear: Point = (0, 0),
    centre: Point | None = None,
) -> None:
    """torchvision's: shear along y and then along x, rotate clockwise and scale, all about the centre; then shift."""
    turn, shear_x, shear_y = math.radians(angle), math.radians(shear[0]), math.radians(shear[1])
    # Where the x axis and the y axis go. The area stays the same, so the inverse needs no division.
    x_axis = math.cos(turn - shear_y) / math.cos(shear_y), math.sin(turn - shear_y) / math.cos(shear_y)
    y_axis = -math.sin(turn) - x_axis[0] * math.tan(shear_x), math.cos(turn) - x_axis[1] * math.tan(shear_x)
    a, b, d, e = y_axis[1] / scale, -y_axis[0] / scale, -x_axis[1] / scale, x_axis[0] / scale
    middle = picture.width / 2, picture.height / 2
    x, y = centre or middle
    if picture.form.is_tensor:
        x, y = x - middle[0], y - middle[1]
    moved = x + shift[0], y + shift[1]
    warp(picture, (a, b, x - a * moved[0] - b * moved[1], d, e, y - d * moved[0] - e * moved[1]), sampling)


def rotate(
    picture: LazyImage, degrees: float, sampling: Sampling, centre: Point | None = None, *, expand: bool = False
) -> None:
    """Anticlockwise. A tensor cannot be expanded."""
    degrees %= 360
    if degrees == 0:
        return
    if picture.form.is_tensor:
        return affine(picture, sampling, angle=-degrees, centre=centre)
    height, width = size = picture.height, picture.width
    # Rounded as Pillow rounds them, so that a right angle is exact.
    cosine, sine = round(math.cos(math.radians(degrees)), 15), round(math.sin(math.radians(degrees)), 15)
    x, y = centre or (width / 2, height / 2)
    across, down = x - (cosine * x - sine * y), y - (sine * x + cosine * y)
    if expand and degrees in (90, 270) and not centre:
        size = width, height
    elif expand:
        corners = [(x, y) for x in (0, width) for y in (0, height)]
        columns = [cosine * x - sine * y + across for x, y in corners]
        rows = [sine * x + cosine * y + down for x, y in corners]
        size = math.ceil(max(rows)) - math.floor(min(rows)), math.ceil(max(columns)) - math.floor(min(columns))
    x, y = (width - size[1]) / 2, (height - size[0]) / 2
    matrix = cosine, -sine, cosine * x - sine * y + across, sine, cosine, sine * x + cosine * y + down
    warp(picture, matrix, sampling, size)


def warp(picture: LazyImage, matrix: Matrix, sampling: Sampling, size: Size | None = None) -> None:
    """The matrix counts from the corner for a Pillow image, and from the centre for a tensor."""
    size = size or (picture.height, picture.width)
    a, b, left, d, e, top = matrix
    if not max(map(abs, matrix)) < MAX_COEFFICIENT:
        raise UnsupportedSize
    if (a, b, d, e) == (1, 0, 0, 1) and left % 1 == 0 and top % 1 == 0:
        picture.add_sized("crop", *size, top, left, 0, *sampling.colour)
    elif picture.form.is_tensor:
        arguments = FILTERS[sampling.interpolation], *matrix, *sampling.colour, sampling.has_fill, _torch_fuses()
        picture.add_sized("warp_as_tensor", *size, *arguments)
    else:
        picture.add_sized("warp_as_pillow", *size, FILTERS[sampling.interpolation], *matrix, *sampling.colour)


@cache
def _torch_fuses() -> bool:
    """It depends on the CPU. A shear puts whole rows exactly between two pixels, where the last bit decides."""
    points = torch.arange(3000, dtype=torch.float32, device="cpu").view(1, 1000, 3) / 7
    weights = points[:, 5:7].transpose(1, 2) / 3
    with torch.autocast("cpu", enabled=False):
        x, y, z = (points[..., k, None] * weights[:, k] for k in range(3))
        return not torch.equal(points.bmm(weights), x + y + z)
