"""Steps that decide which other steps run, and in which order."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import torch

from ...draws import Draws
from ..lazy_image import LazyImage
from .base import ImageSpec, Step, StepInfo


@dataclass(frozen=True)
class InOrder(Step):
    steps: tuple[Step, ...]

    def apply(self, image: LazyImage, draws: Draws) -> None:
        for step in self.steps:
            step.apply(image, draws)

    def trace(self, before: ImageSpec, infos: list[StepInfo]) -> ImageSpec:
        for step in self.steps:
            before = step.trace(before, infos)
        return before


@dataclass(frozen=True)
class Sometimes(Step):
    is_random = True
    probability: float  # the step runs if torch draws a number below this
    step: Step

    def apply(self, image: LazyImage, draws: Draws) -> None:
        if draws.uniform() < self.probability:
            self.step.apply(image, draws)

    def trace(self, before: ImageSpec, infos: list[StepInfo]) -> ImageSpec:
        after = self.step.trace(before, infos)
        return after if self.probability >= 1 else ImageSpec.either([before, after])


def below(probability: float) -> float:
    """For `torch.rand(1) < probability`, which compares float32s."""
    return float(np.float32(probability))


def up_to(probability: float) -> float:
    """For `torch.rand(1) <= probability`."""
    return math.nextafter(below(probability), math.inf)


@dataclass(frozen=True)
class Choice(Step):
    """`count` of the steps, one after another."""

    is_random = True
    steps: tuple[Step, ...]
    choose: Callable[[Choice, Draws], Iterable[int]]  # one of the functions below
    count: int = 1
    weights: tuple[float, ...] | None = None

    def apply(self, image: LazyImage, draws: Draws) -> None:
        for at in self.choose(self, draws):
            self.steps[at].apply(image, draws)

    def trace(self, before: ImageSpec, infos: list[StepInfo]) -> ImageSpec:
        """Any step may follow any other, so each is traced for all that the others can make."""
        given = before
        for _ in range(self.count - 1):
            known, given = given, ImageSpec.either([given, *(step.trace(given, []) for step in self.steps)])
            if given == known:
                break
        after = [step.trace(given, infos) for step in self.steps]
        return ImageSpec.either(after) if self.count and after else before


def python_choice(choice: Choice, draws: Draws) -> list[int]:
    return [draws.python.randrange(len(choice.steps))]


def python_choices(choice: Choice, draws: Draws) -> list[int]:
    return draws.python.choices(range(len(choice.steps)), choice.weights)


def python_shuffle(choice: Choice, draws: Draws) -> list[int]:
    draws.python.shuffle(order := list(range(len(choice.steps))))
    return order


def numpy_choice(choice: Choice, draws: Draws) -> list[int]:
    if choice.weights is None:
        return draws.numpy.randint(0, len(choice.steps), choice.count).tolist()
    return draws.numpy.choice(len(choice.steps), choice.count, False, choice.weights).tolist()


def torch_multinomial(choice: Choice, draws: Draws) -> list[int]:
    weights = torch.tensor(choice.weights, dtype=torch.float32, device="cpu")
    return torch.multinomial(weights, 1, generator=draws.generator).tolist()


def torch_permutation(choice: Choice, draws: Draws) -> list[int]:
    return draws.permutation(len(choice.steps))
