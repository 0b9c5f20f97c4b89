"""From the 256 levels of a byte to the values that a model takes."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch

from .preprocess import Preprocess


class Levels(NamedTuple):
    """A float32 value is level * scale + shift. For 2-byte floats, `table` holds each channel's 256 values."""

    scale: tuple[float, ...]
    shift: tuple[float, ...]
    table: bytes


def levels_of(preprocess: Preprocess) -> Levels:
    scale = tuple(1 / (255 * std) for std in preprocess.std)
    shift = tuple(-mean / std for mean, std in zip(preprocess.mean, preprocess.std, strict=True))
    ramp = torch.arange(256, dtype=torch.uint8, device="cpu").expand(3, 1, 256)
    return Levels(scale, shift, as_array(normalise(ramp, preprocess)).tobytes())


def normalise(pixels: torch.Tensor, preprocess: Preprocess) -> torch.Tensor:
    """uint8 images of shape [..., 3, H, W] in the dtype of `preprocess`, with ToTensor's and Normalize's arithmetic."""
    if preprocess.dtype == torch.uint8:
        return pixels
    values = pixels.to(torch.float32).div_(255)
    if any(preprocess.mean) or preprocess.std != (1, 1, 1):
        mean, std = values.new_tensor([preprocess.mean, preprocess.std]).view(2, 3, 1, 1)
        values.sub_(mean).div_(std)
    return values.to(preprocess.dtype)


def as_array(tensor: torch.Tensor) -> np.ndarray:
    """A NumPy view of the tensor. NumPy has no bfloat16, so 2-byte floats come as their bits."""
    return (tensor.view(torch.int16) if tensor.element_size() == 2 else tensor).numpy()
