"""RandAugment, TrivialAugment and AutoAugment, and the single operations that they choose from."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ...draws import Draws
from ..lazy_image import LazyImage
from ..operations import Size
from .base import Range, Step
from .colour import adjust
from .warping import Sampling, affine, rotate, warp

# ---- torchvision's ----

ENHANCEMENTS = {"Brightness": "brightness", "Color": "saturation", "Contrast": "contrast", "Sharpness": "sharpness"}
PLAIN = {"AutoContrast": "autocontrast", "Equalize": "equalize", "Invert": "invert"}
GEOMETRIC = ("ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate")
TORCHVISION_NAMES = frozenset({*ENHANCEMENTS, *PLAIN, *GEOMETRIC, "Posterize", "Solarize", "Identity"})
MAX_SIZES = 256  # whose magnitudes are kept

Space = dict[str, tuple[list[float], bool]]  # by operation: its magnitudes, if it has any, and whether they are signed


class Magnitudes:
    """A policy's own table, which depends on the image's size."""

    def __init__(self, policy: Any, bins: int, *, takes_size: bool = True) -> None:
        self._policy, self._bins, self._takes_size = policy, bins, takes_size
        self._known: dict[Size, Space] = {}

    def __repr__(self) -> str:
        return repr(self.at((331, 331)))

    def at(self, size: Size) -> Space:
        if not (space := self._known.get(size)):
            if makers := getattr(self._policy, "_AUGMENTATION_SPACE", None):
                found = {name: (make(self._bins, *size), signed) for name, (make, signed) in makers.items()}
            else:
                found = self._policy._augmentation_space(self._bins, *[size] * self._takes_size)
            space = {
                name: (each.tolist() if each is not None and each.ndim else [], signed)
                for name, (each, signed) in found.items()
            }
            if len(self._known) < MAX_SIZES:
                self._known[size] = space
        return space


@dataclass(frozen=True)
class _Policy(Step):
    is_random = True
    magnitudes: Magnitudes
    sampling: Sampling

    def _run(self, image: LazyImage, name: str, magnitude: float) -> None:
        if name in ENHANCEMENTS:
            adjust(image, ENHANCEMENTS[name], 1 + magnitude)
        elif name in PLAIN:
            adjust(image, PLAIN[name])
        elif name == "Posterize":
            adjust(image, "posterize", magnitude)
        elif name == "Solarize":
            adjust(image, "solarize", 255 * magnitude if self.sampling.is_v2 else magnitude)
        elif name == "Rotate":
            rotate(image, magnitude, self.sampling)
        elif name in ("ShearX", "ShearY"):
            angle = math.degrees(math.atan(magnitude))
            affine(image, self.sampling, shear=(angle, 0) if name == "ShearX" else (0, angle), centre=(0, 0))
        elif name != "Identity":
            affine(image, self.sampling, shift=(int(magnitude), 0) if name == "TranslateX" else (0, int(magnitude)))


@dataclass(frozen=True)
class RandAugment(_Policy):
    count: int
    level: int | None  # None for any, which is TrivialAugment

    def apply(self, image: LazyImage, draws: Draws) -> None:
        space = self.magnitudes.at((image.height, image.width))
        for _ in range(self.count):
            name = list(space)[draws.below(len(space))]
            values, is_signed = space[name]
            magnitude = values[draws.below(len(values)) if self.level is None else self.level] if values else 0
            is_negative = is_signed and (draws.uniform() <= 0.5 if self.sampling.is_v2 else draws.below(2))
            self._run(image, name, -magnitude if is_negative else magnitude)


@dataclass(frozen=True)
class AutoAugment(_Policy):
    pairs: tuple[tuple[tuple[str, float, int | None], ...], ...]  # each operation's name, probability and level

    def apply(self, image: LazyImage, draws: Draws) -> None:
        space, pair = self.magnitudes.at((image.height, image.width)), self.pairs[draws.below(len(self.pairs))]
        # v1 draws all that it may need at once, and v2 as it goes.
        chances = [] if self.sampling.is_v2 else [draws.uniform(), draws.uniform()]
        signs = [draws.below(2) for _ in chances]
        for at, (name, probability, level) in enumerate(pair):
            if (chances[at] if chances else draws.uniform()) < probability:
                values, is_signed = space[name]
                magnitude = values[level] if values and level is not None else 0
                is_negative = is_signed and (signs[at] == 0 if signs else draws.uniform() <= 0.5)
                self._run(image, name, -magnitude if is_negative else magnitude)


# ---- timm's ----

FULL_LEVEL = 10


def _signed(value: float, draws: Draws) -> float:
    return -value if draws.python.random() > 0.5 else value


# By the name of timm's function: an argument from the level's share of the full one, the draws and the range.
ARGUMENTS: dict[str, Callable[[float, Draws, Range], float]] = {
    "_rotate_level_to_arg": lambda share, draws, _: _signed(share * 30, draws),
    "_shear_level_to_arg": lambda share, draws, _: _signed(share * 0.3, draws),
    "_translate_abs_level_to_arg": lambda share, draws, span: _signed(share * span[1], draws),
    "_translate_rel_level_to_arg": lambda share, draws, span: _signed(share * span[1], draws),
    "_enhance_level_to_arg": lambda share, *_: 0.1 + share * 1.8,
    "_enhance_increasing_level_to_arg": lambda share, draws, _: max(0.1, 1 + _signed(share * 0.9, draws)),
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
    "translate_x_rel": lambda amount, image: (1, 0, amount * image.width, 0, 1, 0),
    "translate_y_rel": lambda amount, image: (1, 0, 0, 0, 1, amount * image.height),
}
TIMM_NAMES = frozenset({*ADJUSTMENTS, *MATRICES, "rotate", "desaturate", "gaussian_blur_rand"})


@dataclass(frozen=True)
class TimmOperation(Step):
    is_random = True
    name: str
    probability: float
    argument: str | None  # a key of ARGUMENTS
    span: Range
    level: float
    deviation: float  # infinite for any level up to `level`
    max_level: float
    samplings: tuple[Sampling, ...]
    draws_sampling: bool  # which timm does even from a list of one

    def apply(self, image: LazyImage, draws: Draws) -> None:
        if self.probability < 1 and draws.python.random() > self.probability:
            return
        name, share = self.name, self._level(draws) / FULL_LEVEL
        amount = ARGUMENTS[self.argument](share, draws, self.span) if self.argument else 0
        if name in ADJUSTMENTS:
            adjust(image, ADJUSTMENTS[name], amount)
        elif name == "desaturate":
            adjust(image, "saturation", max(0, min(1 - amount, 1)))
        elif name == "gaussian_blur_rand":
            adjust(image, "box_blur", draws.python.uniform(0.1, 2 * amount))
        else:
            sampling = draws.python.choice(self.samplings) if self.draws_sampling else self.samplings[0]
            if name == "rotate":
                rotate(image, amount, sampling)
            else:
                warp(image, MATRICES[name](amount, image), sampling)

    def _level(self, draws: Draws) -> float:
        level = self.level
        if self.deviation == math.inf:
            level = draws.python.uniform(0, level)
        elif self.deviation > 0:
            level = draws.python.gauss(level, self.deviation)
        return max(0, min(level, self.max_level))
