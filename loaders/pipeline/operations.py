"""What our C can do to an image. native/steps/operations.h has the same names, fields and numbers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

Size = tuple[int, int]  # height and width
Colour = tuple[int, ...]  # red, green and blue

NEAREST = 0
FILTERS = {
    "nearest": NEAREST,
    "nearest-exact": NEAREST,
    "lanczos": 1,
    "bilinear": 2,
    "bicubic": 3,
    "box": 4,
    "hamming": 5,
}
BORDERS = ("constant", "edge", "reflect", "symmetric")
# Whose rounding to follow. torchvision rounds in one way on Pillow's images, and in another on tensors.
AS_PILLOW, AS_TENSOR, AS_RELEASE_0_1 = range(3)
_ADJUSTMENTS = (
    *("brightness", "solarize", "solarize_add", "posterize", "invert", "contrast", "autocontrast", "equalize"),
    *("greyscale", "saturation", "hue", "to_hsv", "from_hsv", "sharpness", "box_blur"),
)
ADJUSTMENTS = {name: number for number, name in enumerate(_ADJUSTMENTS)}
DRAFT_MARGIN = 2  # a reduced decode leaves this much shrinking to the filter, on average over the two axes


class Crop(NamedTuple):
    """What reaches past an edge is padded."""

    size: Size
    top: int
    left: int
    border: int = 0  # its place in BORDERS
    colour: Colour = (0, 0, 0)


class Resize(NamedTuple):
    """With antialiasing."""

    size: Size
    filter: int
    arithmetic: int
    down_first: bool


class Pick(NamedTuple):
    """torch's nearest resize."""

    size: Size
    is_centred: bool  # as "nearest-exact" is


class Warp(NamedTuple):
    """(a, b, c, d, e, f) takes the output's (x, y) from (ax + by + c, dx + ey + f). A tensor counts from its centre."""

    size: Size
    filter: int
    arithmetic: int
    matrix: tuple[float, ...]
    colour: Colour = (0, 0, 0)
    blends_edges: bool = False  # of a tensor, with the colour
    fuses: bool = False  # whether torch fuses the multiplications and additions of a matrix product


class Flip(NamedTuple):
    is_vertical: bool


class Transpose(NamedTuple):
    pass


class Paint(NamedTuple):
    top: int
    left: int
    size: Size
    colour: Colour


class Adjust(NamedTuple):
    kind: int  # from ADJUSTMENTS
    amount: float  # a factor, a threshold, a number of bits, a share of a turn, or a blur's deviation
    arithmetic: int


class LookUp(NamedTuple):
    tables: bytes  # what each of the 256 levels becomes, for each of the three channels


class Convolve(NamedTuple):
    """With the outer product of two symmetric kernels, each the bytes of float32s. The edges are reflected."""

    down: bytes
    across: bytes


Operation = Crop | Resize | Pick | Warp | Flip | Transpose | Paint | Adjust | LookUp | Convolve
Program = tuple[Operation, ...]

MIRROR, UPSIDE_DOWN = Flip(False), Flip(True)
# What stands an image upright, by its EXIF orientation.
TURNS: dict[int, Program] = {
    1: (),
    2: (MIRROR,),
    3: (UPSIDE_DOWN, MIRROR),
    4: (UPSIDE_DOWN,),
    5: (Transpose(),),
    6: (Transpose(), MIRROR),
    7: (Transpose(), UPSIDE_DOWN, MIRROR),
    8: (Transpose(), UPSIDE_DOWN),
}


def reduction(size: Size, programs: Sequence[Program]) -> int:
    """By how much a JPEG's decoding may be reduced for all of them. Only 2, 4 and 8 are quicker than a full decode."""
    spare = min(_shrinking(size, program) for program in programs) / DRAFT_MARGIN
    return next(factor for factor in (8, 4, 2, 1) if factor <= max(spare + 1e-9, 1))


def _shrinking(size: Size, program: Program) -> float:
    """That of a resize which only flips and crops come before."""
    for operation in program:
        if isinstance(operation, Resize):
            # Each axis adds an error that falls with its shrinking, so both count.
            return math.sqrt(2) / math.hypot(operation.size[0] / size[0], operation.size[1] / size[1])
        if isinstance(operation, Crop) and lies_within(operation, size):
            size = operation.size
        elif not isinstance(operation, Flip):
            break
    return 1


def lies_within(crop: Crop, size: Size) -> bool:
    return 0 <= crop.top <= size[0] - crop.size[0] and 0 <= crop.left <= size[1] - crop.size[1]


def is_strip(resize: Resize, size: Sequence[int]) -> bool:
    """Whether an output of this size shows only the centre of a strip. Enlarging all of it could take gigabytes."""
    return math.prod(resize.size) > 16 * math.prod(size)
