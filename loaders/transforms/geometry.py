"""Which part of a picture goes where in the output. Every decoder follows the same layout."""

from __future__ import annotations

from typing import NamedTuple

from .augment import Augment, draw
from .preprocess import Preprocess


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


def lay_out(preprocess: Preprocess, augment: Augment | None, seed: int, height: int, width: int) -> Layout:
    """The layout for an upright picture of this size."""
    box, flip = draw(augment, seed, height, width) if augment else (None, False)
    h, w = preprocess.size
    if box:
        return Layout(Span(box.top, box.bottom, h, 0), Span(box.left, box.right, w, 0), flip)
    top = left = 0
    if preprocess.fit == "crop":  # rounded as torchvision's Resize and CenterCrop round
        h, w = max(h, w * height // width), max(w, h * width // height)
        top, left = -round((h - preprocess.size[0]) / 2), -round((w - preprocess.size[1]) / 2)
    elif preprocess.fit == "letterbox":  # rounded as Ultralytics' LetterBox rounds
        ratio = min(h / height, w / width)
        h, w = max(1, round(height * ratio)), max(1, round(width * ratio))
        top, left = (preprocess.size[0] - h) // 2, (preprocess.size[1] - w) // 2
    return Layout(Span(0, height, h, top), Span(0, width, w, left), flip)
