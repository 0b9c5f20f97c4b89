"""A transform of the user's, as a step."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import torch

from ..image_type import PILLOW, ImageType, form_of_ramp
from ..lazy_image import LazyImage, UnsupportedSize
from .base import Draw, StepInfo, ImageSpec, Step
from .cropping import CentreCrop

# Our step for a picture of that form, or else why the original must run.
Read = Callable[[Any, ImageType], Step | str]

NOT_BYTES = "it follows a step that runs as the original, and ours go on only from a Pillow image or a uint8 tensor"


@dataclass(frozen=True)
class UserStep(Step):
    """What it does depends on what it is given, so it is read once for each form that reaches it."""

    name: str
    original: Callable[..., Any]
    read: Read | str  # or why it cannot be read
    _steps: dict[ImageType | None, Step | str] = field(default_factory=dict, compare=False, repr=False)

    def apply(self, picture: LazyImage, draw: Draw) -> None:
        step = self._steps.get(picture.form) or self._step_for(picture.form)
        if not isinstance(step, str):
            with suppress(UnsupportedSize):
                return step.apply(picture, draw)
        picture.call(self.original)

    def trace(self, before: ImageSpec, lines: list[StepInfo]) -> ImageSpec:
        found = {form: self._step_for(form) for form in before.forms}
        steps = [step for step in found.values() if not isinstance(step, str)]
        after = [
            ImageSpec(frozenset([None]))
            if isinstance(step, str)
            else step.trace(ImageSpec(frozenset([form]), before.size), [])
            for form, step in found.items()
        ]
        reasons = sorted(step for form, step in found.items() if isinstance(step, str) and form)
        possible = (
            [step for step in map(self._step_for, _some_forms()) if not isinstance(step, str)] if None in found else []
        )
        line = StepInfo(
            self.name,
            is_random=any(map(_is_random, steps + possible)),
            reason=reasons[0] if reasons else str(found.get(None, "")),
            is_uncertain=bool(possible and not reasons),
            fingerprint=sorted(map(repr, steps)),
            may_pad_floats=any(
                isinstance(step, CentreCrop) and form and form.dtype != torch.uint8 for form, step in found.items()
            ),
        )
        lines.append(line)
        return ImageSpec.either(after)

    def _step_for(self, form: ImageType | None) -> Step | str:
        if form not in self._steps:
            read = self.read
            self._steps[form] = read if isinstance(read, str) else read(self.original, form) if form else NOT_BYTES
        return self._steps[form]


@dataclass(frozen=True)
class Group(Step):
    """A transform of the user's that holds others."""

    name: str
    original: Callable[..., Any]
    step: Step
    settings: object = None  # all that decides which of them run

    def apply(self, picture: LazyImage, draw: Draw) -> None:
        self.step.apply(picture, draw)

    def trace(self, before: ImageSpec, lines: list[StepInfo]) -> ImageSpec:
        inner: list[StepInfo] = []
        after = self.step.trace(before, inner)
        lines.append(StepInfo(self.name, is_group=True, is_random=self.step.random, fingerprint=self.settings))
        lines.extend(line._replace(depth=line.depth + 1) for line in inner)
        return after


def _is_random(step: Step) -> bool:
    return step.random or any(map(_is_random, getattr(step, "steps", ())))


def _some_forms() -> list[ImageType]:
    """Between them, these suit every step that we can read."""
    floats = form_of_ramp(ImageType(torch.Tensor).ramp() / 255)
    return [PILLOW, ImageType(torch.Tensor), *filter(None, [floats])]
