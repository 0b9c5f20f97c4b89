"""The single operations that RandAugment, TrivialAugment and AutoAugment choose from."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from statistics import NormalDist

from ..lazy_image import LazyImage
from .base import Draw, Step, Range, between, one_of
from .colour import adjust
from .warping import Sampling, affine, rotate, warp

# ---- torchvision's ----

REFERENCE_SIDE = 331  # its shifts are so many pixels in this many, so at this size they have no rounding error
ENHANCEMENTS = {"Brightness": "brightness", "Color": "saturation", "Contrast": "contrast", "Sharpness": "sharpness"}
PLAIN = {"AutoContrast": "autocontrast", "Equalize": "equalize", "Invert": "invert"}
GEOMETRIC = ("ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate")
TORCHVISION_NAMES = frozenset({*ENHANCEMENTS, *PLAIN, *GEOMETRIC, "Posterize", "Solarize", "Identity"})


@dataclass(frozen=True)
class TorchvisionOperation(Step):
    random = True
    name: str
    magnitudes: tuple[float, ...]  # to choose from
    is_signed: bool
    is_relative: bool  # the magnitudes are for a side of REFERENCE_SIDE
    sampling: Sampling

    def apply(self, picture: LazyImage, draw: Draw) -> None:
        name, magnitude = self.name, one_of(draw, self.magnitudes)
        if self.is_signed and draw() < 0.5:
            magnitude = -magnitude
        if name in ENHANCEMENTS:
            adjust(picture, ENHANCEMENTS[name], 1 + magnitude)
        elif name in PLAIN:
            adjust(picture, PLAIN[name])
        elif name in ("Posterize", "Solarize"):
            adjust(picture, name.lower(), magnitude)
        elif name == "Rotate":
            rotate(picture, magnitude, self.sampling)
        elif name in ("ShearX", "ShearY"):
            angle = math.degrees(math.atan(magnitude))
            affine(picture, self.sampling, shear=(angle, 0) if name == "ShearX" else (0, angle), centre=(0, 0))
        elif name != "Identity":
            side = picture.width if name == "TranslateX" else picture.height
            shift = int(magnitude * side / REFERENCE_SIDE if self.is_relative else magnitude)
            affine(picture, self.sampling, shift=(shift, 0) if name == "TranslateX" else (0, shift))


# ---- timm's ----

FULL_LEVEL = 10
_NORMAL = NormalDist()

# By the name of timm's function: an argument from the level's share of the full one, a random sign and the range.
ARGUMENTS: dict[str, Callable[[float, int, Range], float]] = {
    "_rotate_level_to_arg": lambda share, sign, _: sign * share * 30,
    "_shear_level_to_arg": lambda share, sign, _: sign * share * 0.3,
    "_translate_abs_level_to_arg": lambda share, sign, span: sign * share * span[1],
    "_translate_rel_level_to_arg": lambda share, sign, span: sign * share * span[1],
    "_enhance_level_to_arg": lambda share, *_: 0.1 + share * 1.8,
    "_enhance_increasing_level_to_arg": lambda share, sign, _: max(0.1, 1 + sign * share * 0.9),
    "_minmax_level_to_arg": lambda share, _, span: min(span[0] + (span[1] - span[0]) * share, span[1]),
    "_posterize_level_to_arg": lambda share, *_: int(share * 4),
    "_posterize_increasing_level_to_arg": lambda share, *_: 4 - int(share * 4),
    "_posterize_original_level_to_arg": lambda share, *_: 4 + int(share * 4),
    "_solarize_level_to_arg": lambda share, *_: min(int(share * 256), 256),
    "_solarize_increasing_level_to_arg": lambda share, *_: 256 - min(int(share * 256), 256),
    "_solarize_add_level_to_arg": lambda share, *_: min(int(share * 110), 128),
}
# timm's functions that are one of our operations.
ADJUSTMENTS = {
    **{name: name for name in ("invert", "equalize", "solarize", "solarize_add", "posterize")},
    **{name: name for name in ("contrast", "brightness", "sharpness")},
    **{"auto_contrast": "autocontrast", "color": "saturation", "gaussian_blur": "box_blur"},
}
MATRICES: dict[str, Callable[[float, LazyImage], tuple[float, ...]]] = {
    "shear_x": lambda amount, _: (1, amount, 0, 0, 1, 0),
    "shear_y": lambda amount, _: (1, 0, 0, amount, 1, 0),
    "translate_x_abs": lambda amount, _: (1, 0, amount, 0, 1, 0),
    "translate_y_abs": lambda amount, _: (1, 0, 0, 0, 1, amount),
    "translate_x_rel": lambda amount, picture: (1, 0, amount * picture.width, 0, 1, 0),
    "translate_y_rel": lambda amount, picture: (1, 0, 0, 0, 1, amount * picture.height),
}
TIMM_NAMES = frozenset({*ADJUSTMENTS, *MATRICES, "rotate", "desaturate", "gaussian_blur_rand"})


@dataclass(frozen=True)
class TimmOperation(Step):
    random = True
    name: str
    argument: str | None  # a key of ARGUMENTS
    span: Range
    level: float
    deviation: float  # infinite for any level up to `level`
    max_level: float
    samplings: tuple[Sampling, ...]

    def apply(self, picture: LazyImage, draw: Draw) -> None:
        name = self.name
        if self.argument is None:
            return adjust(picture, ADJUSTMENTS[name])
        amount = ARGUMENTS[self.argument](self._level(draw) / FULL_LEVEL, -1 if draw() < 0.5 else 1, self.span)
        if name in ADJUSTMENTS:
            adjust(picture, ADJUSTMENTS[name], amount)
        elif name in MATRICES:
            warp(picture, MATRICES[name](amount, picture), one_of(draw, self.samplings))
        elif name == "rotate":
            rotate(picture, amount, one_of(draw, self.samplings))
        elif name == "desaturate":
            adjust(picture, "saturation", max(0, min(1 - amount, 1)))
        else:
            adjust(picture, "box_blur", between(draw, 0.1, 2 * amount))

    def _level(self, draw: Draw) -> float:
        level = self.level
        if self.deviation == math.inf:
            level *= draw()
        elif self.deviation > 0:
            level += self.deviation * _NORMAL.inv_cdf(draw() or 0.5)
        return max(0, min(level, self.max_level))
