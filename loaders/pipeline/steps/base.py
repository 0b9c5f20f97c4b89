"""What every step of a compiled transform can do."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from ...codecs.options import Step
from ..image_type import ImageType
from ..lazy_image import LazyImage

T = TypeVar("T")
Size = tuple[int, int]  # height and width
Range = tuple[float, float]
Colour = tuple[float, ...]  # red, green and blue
# Gives a number from 0 up to 1. It is `Random.random`, the only method that gives the same in every Python.
Draw = Callable[[], float]


class ImageSpec(NamedTuple):
    """What is known of the picture at some place in a pipeline, before any is seen. None stands for anything."""

    forms: frozenset[ImageType | None]
    size: Size | None = None

    @classmethod
    def either(cls, outlines: Sequence[ImageSpec]) -> ImageSpec:
        sizes = {outline.size for outline in outlines}
        return cls(frozenset().union(*(each.forms for each in outlines)), sizes.pop() if len(sizes) == 1 else None)

    @property
    def form(self) -> ImageType | None:
        return next(iter(self.forms)) if len(self.forms) == 1 else None


class StepInfo(NamedTuple):
    """One of the user's transforms, for `explain`."""

    name: str
    depth: int = 0
    is_group: bool = False
    is_random: bool = False  # as far as our own draws go
    reason: str = ""  # why it may run as the user's own object
    is_uncertain: bool = False  # it is native if the user's code before it returns a picture in bytes
    fingerprint: object = None
    may_pad_floats: bool = False  # with zeros, which may be no level's value


@dataclass(frozen=True)
class Step(Step):
    def apply(self, picture: LazyImage, draw: Draw) -> None:
        raise NotImplementedError

    def trace(self, before: ImageSpec, lines: list[StepInfo]) -> ImageSpec:
        """What is known after this step. The user's transforms within it add their lines."""
        return before


def between(draw: Draw, low: float, high: float) -> float:
    return low + (high - low) * draw()


def up_to(draw: Draw, most: int) -> int:
    """A whole number from 0 to `most`."""
    return int(draw() * (most + 1))


def one_of(draw: Draw, choices: Sequence[T]) -> T:
    return choices[int(draw() * len(choices))]
