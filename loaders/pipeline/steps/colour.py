"""Steps that change levels and colours, and blurs."""

from __future__ import annotations

from dataclasses import dataclass, field

import torch
from torchvision.transforms import _functional_tensor
from torchvision.transforms.v2.functional import _misc

from ...draws import Draws
from .. import operations
from ..lazy_image import LazyImage, UnsupportedSize
from ..operations import ADJUSTMENTS, Convolve, Size
from .base import ImageSpec, Range, Step, StepInfo

MAX_RADIUS = 250  # within native/steps/loops.h's
JITTERS = ("brightness", "contrast", "saturation", "hue")
_CPU = torch.device("cpu")


def adjust(image: LazyImage, name: str, amount: float = 0) -> None:
    image.add(operations.Adjust(ADJUSTMENTS[name], amount, image.image_type.is_tensor))


@dataclass(frozen=True)
class Adjust(Step):
    name: str
    amount: float = 0

    def apply(self, image: LazyImage, draws: Draws) -> None:
        adjust(image, self.name, self.amount)


@dataclass(frozen=True)
class Jitter(Step):
    spans: tuple[Range | None, ...]  # for each of JITTERS

    is_random = True

    def apply(self, image: LazyImage, draws: Draws) -> None:
        order = draws.permutation(len(JITTERS))
        amounts = [span and draws.uniform(*span) for span in self.spans]
        for at in order:
            if (amount := amounts[at]) is not None:
                adjust(image, JITTERS[at], amount)


@dataclass(frozen=True)
class Greyscale(Step):
    channels: int

    def apply(self, image: LazyImage, draws: Draws) -> None:
        if image.image_type.channels == 3:
            adjust(image, "greyscale")
        if image.image_type.channels != self.channels:
            image.image_type = image.image_type._replace(channels=self.channels)

    def trace(self, before: ImageSpec, infos: list[StepInfo]) -> ImageSpec:
        return before._replace(
            image_types=frozenset(
                image_type and image_type._replace(channels=self.channels) for image_type in before.image_types
            )
        )


@dataclass(frozen=True)
class GaussianBlur(Step):
    radii: Size
    sigma: Range
    is_v2: bool = field(repr=False)

    draws = True

    @property
    def is_random(self) -> bool:  # type: ignore[override]
        return self.sigma[0] != self.sigma[1]

    def apply(self, image: LazyImage, draws: Draws) -> None:
        high, wide = self.radii
        if high >= image.height or wide >= image.width:  # the original refuses it
            raise UnsupportedSize
        sigma = draws.uniform(*self.sigma)
        down = self._kernel(high, sigma)
        image.add(Convolve(down, down if wide == high else self._kernel(wide, sigma)))

    def _kernel(self, radius: int, sigma: float) -> bytes:
        """From torchvision itself, since the last bits are those of torch's own exponential."""
        make = (_misc if self.is_v2 else _functional_tensor)._get_gaussian_kernel1d
        return make(2 * radius + 1, sigma, torch.float32, _CPU).numpy().tobytes()
