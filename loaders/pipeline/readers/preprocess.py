"""Read a Preprocess and its Augment."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache

import torch

from ...draws import Draws
from ..augment import Augment
from ..image_type import ImageType
from ..lazy_image import LazyImage
from ..levels import BYTES, Formula, Levels
from ..operations import Crop, Size
from ..pipeline import Pipeline
from ..preprocess import PADDING, Preprocess
from ..steps.base import ImageSpec, Step, StepInfo
from ..steps.cropping import Flip
from ..steps.groups import Sometimes, below
from ..steps.resizing import RandomResizedCrop, log_in_float32, resize
from ..steps.user_step import Group
from ..steps.values import Convert


@dataclass(frozen=True)
class Fit(Step):
    preprocess: Preprocess

    def apply(self, image: LazyImage, draws: Draws) -> None:
        resized, top, left = fitted(self.preprocess, image.height, image.width)
        resize(image, resized, self.preprocess.interpolation)
        if resized != self.preprocess.size:
            image.add(Crop(self.preprocess.size, top, left, 0, (PADDING,) * 3))

    def trace(self, before: ImageSpec, infos: list[StepInfo]) -> ImageSpec:
        return before._replace(size=self.preprocess.size)


@lru_cache(maxsize=32)
def pipeline_of(preprocess: Preprocess, augment: Augment | None = None) -> Pipeline:
    steps: list[Step] = [Fit(preprocess)]
    if augment and augment.crop_scale:
        ratios = augment.crop_ratio, log_in_float32(augment.crop_ratio)
        steps = [RandomResizedCrop(preprocess.size, augment.crop_scale, *ratios, preprocess.interpolation)]
    if augment and augment.flip:
        steps.append(Sometimes(below(augment.flip), Flip(is_vertical=False)))
    formula = Formula(255, 1, preprocess.mean, preprocess.std)
    levels = BYTES if preprocess.dtype == torch.uint8 else Levels(formula.table(preprocess.dtype), formula)
    steps.append(Convert(ImageType(torch.Tensor, 3, preprocess.dtype, levels)))
    named = tuple(Group(type(step).__name__, None, step) for step in steps)
    return Pipeline([named], memory_format=preprocess.memory_format, has_originals=False)


def size_with_margin(preprocess: Preprocess) -> Size:
    """What the image is fitted to, before its centre is kept. Rounded down, as timm rounds."""
    height, width = (math.floor(side / preprocess.crop_fraction) for side in preprocess.size)
    return height, width


def fitted(preprocess: Preprocess, height: int, width: int) -> tuple[Size, int, int]:
    """The size that such an image is resized to, and the output's top and left in that. A negative one pads."""
    size = h, w = preprocess.size
    if preprocess.fit == "letterbox":  # rounded as Ultralytics' LetterBox rounds
        ratio = min(h / height, w / width)
        h, w = max(1, round(height * ratio)), max(1, round(width * ratio))
        return (h, w), -((size[0] - h) // 2), -((size[1] - w) // 2)
    has_margin = preprocess.crop_fraction < 1
    if has_margin:
        h, w = size_with_margin(preprocess)
    if preprocess.fit == "crop" and has_margin and h != w:  # as timm rounds: torchvision's Resize cannot fill an oblong
        ratio = min(height / h, width / w)
        h, w = round(height / ratio), round(width / ratio)
    elif preprocess.fit == "crop":  # rounded as torchvision's Resize and CenterCrop round
        h, w = max(h, w * height // width), max(w, h * width // height)
    whole = math.floor if preprocess.crop_rounding == "down" else round
    return (h, w), whole((h - size[0]) / 2), whole((w - size[1]) / 2)
