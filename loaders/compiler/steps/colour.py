"""Steps that change levels and colours, and blurs."""

from __future__ import annotations

from dataclasses import dataclass

from ..picture import Picture, UnsupportedSize
from .base import Draw, Line, Outline, PictureStep, Range, Size, between

MAX_RADIUS = 250  # within native/steps/loops.h's
_ROUNDED_TWO_WAYS = frozenset({"contrast", "autocontrast", "greyscale", "saturation", "hue", "sharpness", "solarize"})


def adjust(picture: Picture, name: str, *arguments: float) -> None:
    """`name` is that of an operation in the C."""
    if name in _ROUNDED_TWO_WAYS:
        arguments += (picture.form.is_tensor,)
    picture.operations.append((name, *arguments))


@dataclass(frozen=True)
class Adjust(PictureStep):
    name: str
    arguments: tuple[float, ...] = ()

    def apply(self, picture: Picture, draw: Draw) -> None:
        adjust(picture, self.name, *self.arguments)


@dataclass(frozen=True)
class Jitter(PictureStep):
    random = True
    name: str
    amount: Range

    def apply(self, picture: Picture, draw: Draw) -> None:
        adjust(picture, self.name, between(draw, *self.amount))


@dataclass(frozen=True)
class Greyscale(PictureStep):
    channels: int

    def apply(self, picture: Picture, draw: Draw) -> None:
        if picture.form.channels == 3:
            adjust(picture, "greyscale")
        if picture.form.channels != self.channels:
            picture.form = picture.form._replace(channels=self.channels)

    def trace(self, before: Outline, lines: list[Line]) -> Outline:
        return before._replace(forms=frozenset(form and form._replace(channels=self.channels) for form in before.forms))


@dataclass(frozen=True)
class GaussianBlur(PictureStep):
    radii: Size
    sigma: Range

    @property
    def random(self) -> bool:  # type: ignore[override]
        return self.sigma[0] != self.sigma[1]

    def apply(self, picture: Picture, draw: Draw) -> None:
        if self.radii[0] >= picture.height or self.radii[1] >= picture.width:  # the original refuses it
            raise UnsupportedSize
        picture.add("gaussian_blur", between(draw, *self.sigma), *self.radii)
