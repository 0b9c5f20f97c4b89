"""From the 256 levels of a byte to the values that a model takes."""

from __future__ import annotations

from typing import NamedTuple

import torch

from ..contracts import as_array

Triple = tuple[float, float, float]


class Formula(NamedTuple):
    """(level / divisor * factor - mean) / std, with each step rounded to float32 as torch rounds it."""

    divisor: float = 1.0
    factor: float = 1.0
    mean: Triple = (0.0, 0.0, 0.0)
    std: Triple = (1.0, 1.0, 1.0)

    def apply(self, pixels: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        """To uint8 images of shape [..., 3, H, W], on the CPU."""
        values = pixels.to(torch.float32)
        if self.divisor != 1:
            values.div_(self.divisor)
        if self.factor != 1:
            values.mul_(self.factor)
        if any(self.mean) or self.std != (1, 1, 1):
            mean, std = values.new_tensor([self.mean, self.std]).view(2, 3, 1, 1)
            values.sub_(mean).div_(std)
        return values.to(dtype)

    def table(self, dtype: torch.dtype) -> bytes:
        ramp = torch.arange(256, dtype=torch.uint8, device="cpu").expand(3, 1, 256)
        return as_array(self.apply(ramp, dtype)).tobytes()


class Levels(NamedTuple):
    table: bytes  # each channel's 256 values
    formula: Formula | None = None  # one that gives them, which is quicker than looking them up, and a device can run


class Normalise(NamedTuple):
    """The last step of every image of a batch, which may be left to a device."""

    formula: Formula
    dtype: torch.dtype
    memory_format: torch.memory_format


BYTES = Levels(bytes(range(256)) * 3)
# How torchvision's conversions make floats.
SCALINGS = (
    Formula(divisor=255),
    Formula(factor=torch.tensor(1 / 255, dtype=torch.float32, device="cpu").item()),
    Formula(),
)
