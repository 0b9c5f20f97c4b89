"""Steps that decide which other steps run, and in which order."""

from __future__ import annotations

from bisect import bisect
from dataclasses import dataclass
from itertools import accumulate

from ..picture import Picture
from .base import Draw, Line, Outline, PictureStep, up_to


@dataclass(frozen=True)
class InOrder(PictureStep):
    steps: tuple[PictureStep, ...]

    def apply(self, picture: Picture, draw: Draw) -> None:
        for step in self.steps:
            step.apply(picture, draw)

    def trace(self, before: Outline, lines: list[Line]) -> Outline:
        for step in self.steps:
            before = step.trace(before, lines)
        return before


@dataclass(frozen=True)
class Sometimes(PictureStep):
    random = True
    probability: float
    step: PictureStep

    def apply(self, picture: Picture, draw: Draw) -> None:
        if draw() < self.probability:
            self.step.apply(picture, draw)

    def trace(self, before: Outline, lines: list[Line]) -> Outline:
        after = self.step.trace(before, lines)
        return after if self.probability >= 1 else Outline.either([before, after])


@dataclass(frozen=True)
class Choice(PictureStep):
    """`count` of the steps, one after another."""

    random = True
    steps: tuple[PictureStep, ...]
    count: int = 1
    weights: tuple[float, ...] | None = None
    repeats: bool = True  # whether a step may be chosen again

    def apply(self, picture: Picture, draw: Draw) -> None:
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

    def trace(self, before: Outline, lines: list[Line]) -> Outline:
        """Any step may follow any other, so each is traced for all that the others can make."""
        given = before
        for _ in range(self.count - 1):
            known, given = given, Outline.either([given, *(step.trace(given, []) for step in self.steps)])
            if given == known:
                break
        after = [step.trace(given, lines) for step in self.steps]
        return Outline.either(after) if self.count and after else before


def in_any_order(steps: tuple[PictureStep, ...]) -> Choice:
    return Choice(steps, len(steps), repeats=False)
