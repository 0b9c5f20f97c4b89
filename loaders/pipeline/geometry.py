"""Which part of a picture goes where in the output. Every decoder follows the same layout."""

from __future__ import annotations

import math
from random import Random
from typing import NamedTuple

from .recipe import Recipe


class Box(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int


class Span(NamedTuple):
    """Along one axis, the pixels from `start` to `stop` become `resized` pixels that begin at `offset` in the output.

    A negative offset crops the resized picture, and a positive one pads it.
    """

    start: float
    stop: float
    resized: int
    offset: int

    def mirrored(self, inputs: int, outputs: int) -> Span:
        """The same span, counted from the other end of both the source and the output."""
        return Span(inputs - self.stop, inputs - self.start, self.resized, outputs - self.resized - self.offset)

    def scaled(self, factor: float, inputs: int) -> Span:
        """The same span in a source that was resized by `factor`, to `inputs` pixels."""
        return Span(self.start * factor, min(self.stop * factor, inputs), self.resized, self.offset)

    @property
    def shrink(self) -> float:
        return (self.stop - self.start) / self.resized


class Layout(NamedTuple):
    rows: Span
    columns: Span
    flip: bool  # mirror the finished output


def draw(recipe: Recipe, seed: int, height: int, width: int) -> tuple[Box | None, bool]:
    """The crop, if any, and the flip for one upright picture. native/random_crop.c must give the same."""
    random = Random(seed)
    flip = random.random() < (recipe.flip.probability if recipe.flip else 0)
    if recipe.crop is None:
        return None, flip
    narrowest, widest = recipe.crop.ratio
    for _ in range(10):
        area = height * width * random.uniform(*recipe.crop.scale)
        ratio = math.exp(random.uniform(math.log(narrowest), math.log(widest)))
        w, h = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if 0 < w <= width and 0 < h <= height:
            # Of Random's methods, only random() is promised to give the same numbers in every Python.
            left, top = int(random.random() * (width - w + 1)), int(random.random() * (height - h + 1))
            break
    else:  # the largest central crop of an allowed shape
        w, h = max(1, min(width, round(height * widest))), max(1, min(height, round(width / narrowest)))
        left, top = (width - w) // 2, (height - h) // 2
    return Box(left, top, left + w, top + h), flip


def lay_out(recipe: Recipe, seed: int, height: int, width: int) -> Layout:
    """The layout for an upright picture of this size."""
    box, flip = draw(recipe, seed, height, width) if recipe.random else (None, False)
    resize = recipe.resize
    h, w = resize.size
    if box:
        return Layout(Span(box.top, box.bottom, h, 0), Span(box.left, box.right, w, 0), flip)
    if resize.fit == "letterbox":  # rounded as Ultralytics' LetterBox rounds
        ratio = min(h / height, w / width)
        h, w = max(1, round(height * ratio)), max(1, round(width * ratio))
        top, left = (resize.size[0] - h) // 2, (resize.size[1] - w) // 2
    else:
        margin = resize.crop_fraction < 1
        if margin:
            h, w = resize.size_with_margin
        if resize.fit == "crop" and margin and h != w:  # as timm rounds: torchvision's Resize cannot fill an oblong
            ratio = min(height / h, width / w)
            h, w = round(height / ratio), round(width / ratio)
        elif resize.fit == "crop":  # rounded as torchvision's Resize and CenterCrop round
            h, w = max(h, w * height // width), max(w, h * width // height)
        whole = math.floor if resize.crop_rounding == "down" else round
        top, left = -whole((h - resize.size[0]) / 2), -whole((w - resize.size[1]) / 2)
    return Layout(Span(0, height, h, top), Span(0, width, w, left), flip)
