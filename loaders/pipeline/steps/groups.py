"""Steps that decide which other steps run, and in which order."""

from __future__ import annotations

from bisect import bisect
from dataclasses import dataclass
from itertools import accumulate

from ..lazy_image import LazyImage
from .base import Draw, StepInfo, ImageSpec, Step, up_to


@dataclass(frozen=True)
class InOrder(Step):
    steps: tuple[Step, ...]

    def apply(self, picture: LazyImage, draw: Draw) -> None:
        for step in self.steps:
            step.apply(picture, draw)

    def trace(self, before: ImageSpec, lines: list[StepInfo]) -> ImageSpec:
        for step in self.steps:
            before = step.trace(before, lines)
        return before


@dataclass(frozen=True)
class Sometimes(Step):
    random = True
    probability: float
    step: Step

    def apply(self, picture: LazyImage, draw: Draw) -> None:
        if draw() < self.probability:
            self.step.apply(picture, draw)

    def trace(self, before: ImageSpec, lines: list[StepInfo]) -> ImageSpec:
        after = self.step.trace(before, lines)
        return after if self.probability >= 1 else ImageSpec.either([before, after])


@dataclass(frozen=True)
class Choice(Step):
    """`count` of the steps, one after another."""

    random = True
    steps: tuple[Step, ...]
    count: int = 1
    weights: tuple[float, ...] | None = None
    repeats: bool = True  # whether a step may be chosen again

    def apply(self, picture: LazyImage, draw: Draw) -> None:
        steps, weights = list(self.steps), self.weights and list(self.weights)
        for _ in range(self.count):
            if weights:
                sums = list(accumulate(weights))
                at = bisect(sums, draw() * sums[-1], hi=len(sums) - 1)
            else:
                at = up_to(draw, len(steps) - 1)
            steps[at].apply(picture, draw)
            if not self.repeats:
                del steps[at]
                if weights:
                    del weights[at]

    def trace(self, before: ImageSpec, lines: list[StepInfo]) -> ImageSpec:
        """Any step may follow any other, so each is traced for all that the others can make."""
        given = before
        for _ in range(self.count - 1):
            known, given = given, ImageSpec.either([given, *(step.trace(given, []) for step in self.steps)])
            if given == known:
                break
        after = [step.trace(given, lines) for step in self.steps]
        return ImageSpec.either(after) if self.count and after else before


def in_any_order(steps: tuple[Step, ...]) -> Choice:
    return Choice(steps, len(steps), repeats=False)
