"""How a picture becomes a tensor: declared once, so that it can be fused, fingerprinted and run on any device."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch

from ..checks import one_of, whole_number
from .steps import Triple

MAX_SIDE = 16_384
PADDING = 114  # the grey that YOLO models are trained with


@dataclass(frozen=True, init=False)
class Preprocess:
    """Resize, scale to 0..1, subtract `mean` and divide by `std`. Never random.

    Args:
        size: the output's side, or its (height, width).
        fit: "stretch" ignores the aspect ratio, "crop" fills the output and keeps the centre, and "letterbox"
            keeps the whole picture and pads it with grey.
        interpolation: "bilinear" or "bicubic", both antialiased as in Pillow.
        mean, std: one number, or one for each of red, green and blue.
        dtype: float32, float16 or bfloat16; or uint8 for raw pixels.
        memory_format: `torch.contiguous_format` or `torch.channels_last`.
        exif: turn the picture upright as its EXIF orientation says.
        draft: allow large JPEGs to be decoded at 1/2, 1/4 or 1/8 size. Faster, and not promised to be equivalent.
    """

    size: tuple[int, int]
    fit: str
    interpolation: str
    mean: Triple
    std: Triple
    dtype: torch.dtype
    memory_format: torch.memory_format
    exif: bool
    draft: bool

    def __init__(
        self,
        size: int | Sequence[int],
        *,
        fit: Literal["stretch", "crop", "letterbox"] = "stretch",
        interpolation: Literal["bilinear", "bicubic"] = "bilinear",
        mean: float | Sequence[float] = 0.0,
        std: float | Sequence[float] = 1.0,
        dtype: torch.dtype = torch.float32,
        memory_format: torch.memory_format = torch.contiguous_format,
        exif: bool = True,
        draft: bool = False,
    ) -> None:
        self.__dict__.update(
            size=height_and_width("size", size),
            fit=one_of("fit", fit, ("stretch", "crop", "letterbox")),
            interpolation=one_of("interpolation", interpolation, ("bilinear", "bicubic")),
            mean=_per_channel("mean", mean),
            std=_per_channel("std", std),
            dtype=one_of("dtype", dtype, (torch.float32, torch.float16, torch.bfloat16, torch.uint8)),
            memory_format=one_of("memory_format", memory_format, (torch.contiguous_format, torch.channels_last)),
            exif=one_of("exif", exif, (True, False)),
            draft=one_of("draft", draft, (True, False)),
        )
        if min(self.std) <= 0:
            raise ValueError(f"std must be above 0, not {std!r}.")
        if dtype == torch.uint8 and (any(self.mean) or self.std != (1, 1, 1)):
            raise ValueError("dtype=torch.uint8 gives raw pixels. Leave out mean and std, or choose a float dtype.")


def height_and_width(name: str, size: int | Sequence[int]) -> tuple[int, int]:
    sides = size if isinstance(size, Sequence) and len(size) == 2 else (size, size)
    height, width = (whole_number(name, side, 1, MAX_SIDE) for side in sides)
    return height, width


def _per_channel(name: str, value: float | Sequence[float]) -> Triple:
    try:
        red, green, blue = np.broadcast_to(np.asarray(value, dtype=float), 3).tolist()
        if math.isfinite(red + green + blue):
            return red, green, blue
    except (TypeError, ValueError):
        pass
    raise ValueError(f"{name} must be one finite number or three, not {value!r}.")
