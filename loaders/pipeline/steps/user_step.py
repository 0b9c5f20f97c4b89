"""A transform of the user's, as a step."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from ...draws import Draws
from ..image_type import PILLOW, ImageType, type_of_ramp
from ..lazy_image import LazyImage, UnsupportedSize
from .base import ImageSpec, Step, StepInfo
from .cropping import CentreCrop

# Our step for an image of that type, or else why the original must run.
Read = Callable[[Any, ImageType], Step | str]

NOT_BYTES = "it follows a step that runs as the original, and ours go on only from a Pillow image or a uint8 tensor"


@dataclass(frozen=True)
class UserStep(Step):
    """What it does depends on what it is given, so it is read once for each type that reaches it."""

    name: str
    original: Callable[..., Any]
    read: Read | str  # or why it cannot be read
    _steps: dict[ImageType | None, Step | str] = field(default_factory=dict, compare=False, repr=False)

    def apply(self, image: LazyImage, draws: Draws) -> None:
        step = self._steps.get(image.image_type) or self._step_for(image.image_type)
        if not isinstance(step, str):
            try:
                return step.apply(image, draws)
            except UnsupportedSize:
                pass
        image.call(self.original)

    def trace(self, before: ImageSpec, infos: list[StepInfo]) -> ImageSpec:
        found = {image_type: self._step_for(image_type) for image_type in before.image_types}
        steps = [step for step in found.values() if not isinstance(step, str)]
        after = [
            ImageSpec(frozenset([None]))
            if isinstance(step, str)
            else step.trace(ImageSpec(frozenset([image_type]), before.size), [])
            for image_type, step in found.items()
        ]
        reasons = sorted(step for image_type, step in found.items() if isinstance(step, str) and image_type)
        possible = (
            [step for step in map(self._step_for, _some_types()) if not isinstance(step, str)] if None in found else []
        )
        info = StepInfo(
            self.name,
            is_random=any(each.is_random for step in steps + possible for each in _with_parts(step)),
            draws=any(each.draws for step in steps + possible for each in _with_parts(step)),
            reason=reasons[0] if reasons else str(found.get(None, "")),
            is_uncertain=bool(possible and not reasons),
            fingerprint=sorted(map(repr, steps)),
            may_pad_floats=any(
                isinstance(step, CentreCrop) and image_type and image_type.dtype != torch.uint8
                for image_type, step in found.items()
            ),
        )
        infos.append(info)
        return ImageSpec.either(after)

    def _step_for(self, image_type: ImageType | None) -> Step | str:
        if image_type not in self._steps:
            read = self.read
            self._steps[image_type] = (
                read if isinstance(read, str) else read(self.original, image_type) if image_type else NOT_BYTES
            )
        return self._steps[image_type]


@dataclass(frozen=True)
class Group(Step):
    """A transform of the user's that holds others, or a step of a Preprocess."""

    name: str
    original: Any
    step: Step
    settings: object = None  # all that decides which of them run

    def apply(self, image: LazyImage, draws: Draws) -> None:
        self.step.apply(image, draws)

    def trace(self, before: ImageSpec, infos: list[StepInfo]) -> ImageSpec:
        inner: list[StepInfo] = []
        after = self.step.trace(before, inner)
        infos.append(
            StepInfo(
                self.name,
                is_group=True,
                is_random=self.step.is_random,
                draws=self.step.draws,
                fingerprint=self.settings,
            )
        )
        infos.extend(info._replace(depth=info.depth + 1) for info in inner)
        return after


def _with_parts(step: Step) -> list[Step]:
    return [step, *getattr(step, "steps", ())]


def _some_types() -> list[ImageType]:
    """Between them, these suit every step that we can read."""
    floats = type_of_ramp(ImageType(torch.Tensor).ramp() / 255)
    return [PILLOW, ImageType(torch.Tensor), *filter(None, [floats])]
