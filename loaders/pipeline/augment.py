"""Random crops and flips, on top of a Preprocess."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Augment:
    """A random resized crop and a horizontal flip, with torchvision's draws. Each is off until it is set.

    Args:
        crop_scale: the range of the crop's area, as a share of the picture's; (0.08, 1.0) is usual. The crop is
            stretched to the output, whatever `Preprocess.fit` says.
        crop_ratio: the range of the crop's width over its height.
        flip: the probability of a flip. True means 0.5.
    """

    crop_scale: tuple[float, float] | None = None
    crop_ratio: tuple[float, float] = (3 / 4, 4 / 3)
    flip: float = 0.0

    def __post_init__(self) -> None:
        if self.crop_scale is not None:
            self.__dict__["crop_scale"] = _range("crop_scale", self.crop_scale, 1)
        self.__dict__["crop_ratio"] = _range("crop_ratio", self.crop_ratio, 100)
        if self.flip is True:
            self.__dict__["flip"] = 0.5
        if not (isinstance(self.flip, int | float) and 0 <= self.flip <= 1):
            raise ValueError(f"flip must be a probability from 0 to 1, not {self.flip!r}.")


def _range(name: str, value: Sequence[float], most: float) -> tuple[float, float]:
    with suppress(TypeError, ValueError):
        low, high = value
        if 0 < low <= high <= most:
            return float(low), float(high)
    raise ValueError(f"{name} must be (low, high) with 0 < low <= high <= {most}, not {value!r}.")
