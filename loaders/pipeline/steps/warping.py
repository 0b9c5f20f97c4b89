"""Steps that rotate, shear, scale and shift."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import torch
from torchvision.transforms import functional as v1
from torchvision.transforms.v2 import functional
from torchvision.transforms.v2.functional import _geometry as v2

from ...draws import Draws
from ..lazy_image import LazyImage, UnsupportedSize
from ..operations import AS_PILLOW, AS_TENSOR, FILTERS, Colour, Crop, Size, Warp
from .base import ImageSpec, Range, Step, StepInfo

Point = tuple[float, float]  # x and y
Matrix = tuple[float, ...]  # from the output to the source: (a, b, c, d, e, f) gives (ax + by + c, dx + ey + f)
MAX_COEFFICIENT = 2**29


class Sampling(NamedTuple):
    interpolation: str
    colour: Colour  # of what lies beyond the image
    has_fill: bool = True  # on a tensor, fill=None treats the edge differently from fill=0
    for_mask: Any = None
    is_v2: bool = False


@dataclass(frozen=True)
class RandomRotation(Step):
    is_random = True
    degrees: Range
    expands: bool
    centre: Point | None
    sampling: Sampling

    def apply(self, image: LazyImage, draws: Draws) -> None:
        angle = draws.uniform(*self.degrees)
        rotate(image, angle, self.sampling, self.centre, expand=self.expands)
        if image.mask is not None:
            centre = self.centre and list(self.centre)
            image.mask = functional.rotate(
                image.mask, angle, expand=self.expands, center=centre, fill=self.sampling.for_mask
            )

    def trace(self, before: ImageSpec, infos: list[StepInfo]) -> ImageSpec:
        return before._replace(size=None) if self.expands else before


@dataclass(frozen=True)
class RandomAffine(Step):
    is_random = True
    degrees: Range
    max_shift: Point | None  # as shares of the width and the height
    scale: Range | None
    shears: tuple[Range, ...]  # in degrees: none, along x, or along both axes
    centre: Point | None
    sampling: Sampling

    def apply(self, image: LazyImage, draws: Draws) -> None:
        angle = draws.uniform(*self.degrees)
        sides = zip(self.max_shift or (), (image.width, image.height), strict=False)
        x, y = [round(draws.uniform(-share * side, share * side)) for share, side in sides] or (0, 0)
        scale = draws.uniform(*self.scale) if self.scale else 1.0
        shears = [*(draws.uniform(*each) for each in self.shears), 0.0, 0.0]
        shear = shears[0], shears[1]
        affine(image, self.sampling, angle=angle, shift=(x, y), scale=scale, shear=shear, centre=self.centre)
        if image.mask is not None:
            centre = self.centre and list(self.centre)
            image.mask = functional.affine(
                image.mask, angle, [x, y], scale, list(shear), fill=self.sampling.for_mask, center=centre
            )


def affine(
    image: LazyImage,
    sampling: Sampling,
    *,
    angle: float = 0,
    shift: Point = (0, 0),
    scale: float = 1,
    shear: Point = (0, 0),
    centre: Point | None = None,
) -> None:
    """The matrix is torchvision's own, since v1 and v2 round it differently."""
    middle = image.width / 2, image.height / 2
    x, y = centre or middle
    if image.image_type.is_tensor:
        x, y = x - middle[0], y - middle[1]
    matrix = (v2 if sampling.is_v2 else v1)._get_inverse_affine_matrix([x, y], angle, shift, scale, shear)
    warp(image, tuple(matrix), sampling)


def rotate(
    image: LazyImage, degrees: float, sampling: Sampling, centre: Point | None = None, *, expand: bool = False
) -> None:
    """Anticlockwise. A tensor cannot be expanded."""
    degrees %= 360
    if image.image_type.is_tensor:
        is_plain = not centre and (degrees % 180 == 0 or (degrees % 90 == 0 and image.height == image.width))
        keeps_layout = image.is_interleaved and is_plain
        if degrees:
            affine(image, sampling, angle=-degrees, centre=centre)
        image.is_interleaved = keeps_layout
    if image.image_type.is_tensor or degrees == 0:
        return
    height, width = size = image.height, image.width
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
    warp(image, matrix, sampling, size)


def warp(image: LazyImage, matrix: Matrix, sampling: Sampling, size: Size | None = None) -> None:
    """The matrix counts from the corner for a Pillow image, and from the centre for a tensor."""
    size = size or (image.height, image.width)
    a, b, left, d, e, top = matrix
    if not max(map(abs, matrix)) < MAX_COEFFICIENT:
        raise UnsupportedSize
    image.is_interleaved = False
    if (a, b, d, e) == (1, 0, 0, 1) and left % 1 == 0 and top % 1 == 0:
        image.add_within_limits(Crop(size, int(top), int(left), 0, sampling.colour))
    elif image.image_type.is_tensor:
        kind = FILTERS[sampling.interpolation]
        image.add_within_limits(Warp(size, kind, AS_TENSOR, matrix, sampling.colour, sampling.has_fill, _torch_fuses()))
    else:
        image.add_within_limits(Warp(size, FILTERS[sampling.interpolation], AS_PILLOW, matrix, sampling.colour))


@cache
def _torch_fuses() -> bool:
    """It depends on the CPU. A shear puts whole rows exactly between two pixels, where the last bit decides."""
    points = torch.arange(3000, dtype=torch.float32, device="cpu").view(1, 1000, 3) / 7
    weights = points[:, 5:7].transpose(1, 2) / 3
    with torch.autocast("cpu", enabled=False):
        x, y, z = (points[..., k, None] * weights[:, k] for k in range(3))
        return not torch.equal(points.bmm(weights), x + y + z)
