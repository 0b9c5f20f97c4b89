"""From the 256 levels of a byte to the values that a model takes."""

from __future__ import annotations

from typing import NamedTuple

import torch

from ..contracts import as_array
from ..codecs.options import Normalise


class Levels(NamedTuple):
    """A float32 value is level * scale + shift. For 2-byte floats, `table` holds each channel's 256 values."""

    scale: tuple[float, ...]
    shift: tuple[float, ...]
    table: bytes


def levels_of(step: Normalise) -> Levels:
    scale = tuple(1 / (255 * std) for std in step.std)
    shift = tuple(-mean / std for mean, std in zip(step.mean, step.std, strict=True))
    ramp = torch.arange(256, dtype=torch.uint8, device="cpu").expand(3, 1, 256)
    return Levels(scale, shift, as_array(normalise(ramp, step)).tobytes())


def normalise(pixels: torch.Tensor, step: Normalise) -> torch.Tensor:
    """uint8 images of shape [..., 3, H, W] in the dtype of `step`, with ToTensor's and Normalize's arithmetic."""
    if step.dtype == torch.uint8:
        return pixels
    values = pixels.to(torch.float32).div_(255)
    if any(step.mean) or step.std != (1, 1, 1):
        mean, std = values.new_tensor([step.mean, step.std]).view(2, 3, 1, 1)
        values.sub_(mean).div_(std)
    return values.to(step.dtype)
