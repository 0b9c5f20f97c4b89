"""Steps that change levels and colours, and blurs."""

from __future__ import annotations

from dataclasses import dataclass

from ..lazy_image import LazyImage, UnsupportedSize
from .base import Draw, StepInfo, ImageSpec, Step, Range, Size, between

MAX_RADIUS = 250  # within native/steps/loops.h's
_ROUNDED_TWO_WAYS = frozenset({"contrast", "autocontrast", "greyscale", "saturation", "hue", "sharpness", "solarize"})


def adjust(picture: LazyImage, name: str, *arguments: float) -> None:
    """`name` is that of an operation in the C."""
    if name in _ROUNDED_TWO_WAYS:
        arguments += (picture.form.is_tensor,)
    picture.operations.append((name, *arguments))


@dataclass(frozen=True)
class Adjust(Step):
    name: str
    arguments: tuple[float, ...] = ()

    def apply(self, picture: LazyImage, draw: Draw) -> None:
        adjust(picture, self.name, *self.arguments)


@dataclass(frozen=True)
class Jitter(Step):
    random = True
    name: str
    amount: Range

    def apply(self, picture: LazyImage, draw: Draw) -> None:
        adjust(picture, self.name, between(draw, *self.amount))


@dataclass(frozen=True)
class Greyscale(Step):
    channels: int

    def apply(self, picture: LazyImage, draw: Draw) -> None:
        if picture.form.channels == 3:
            adjust(picture, "greyscale")
        if picture.form.channels != self.channels:
            picture.form = picture.form._replace(channels=self.channels)

    def trace(self, before: ImageSpec, lines: list[StepInfo]) -> ImageSpec:
        return before._replace(forms=frozenset(form and form._replace(channels=self.channels) for form in before.forms))


@dataclass(frozen=True)
class GaussianBlur(Step):
    radii: Size
    sigma: Range

    @property
    def random(self) -> bool:  # type: ignore[override]
        return self.sigma[0] != self.sigma[1]

    def apply(self, picture: LazyImage, draw: Draw) -> None:
        if self.radii[0] >= picture.height or self.radii[1] >= picture.width:  # the original refuses it
            raise UnsupportedSize
        picture.add("gaussian_blur", between(draw, *self.sigma), *self.radii)
