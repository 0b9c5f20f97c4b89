"""How a picture becomes a tensor: declared once, so that it can be fused, fingerprinted and run on any device."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields
from functools import cached_property
from numbers import Real
from typing import Literal

import numpy as np
import torch

from ..checks import one_of, whole_number
from ..codecs.options import Decode
from .levels import Triple

MAX_SIDE = 16_384
PADDING = 114  # the grey that YOLO models are trained with
_ADDED = {"keyed_only_when_set": True}  # so that a model with a Preprocess among its attributes keeps its fingerprint


@dataclass(frozen=True, init=False, repr=False)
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
        draft: allow large JPEGs to be decoded at 1/2, 1/4 or 1/8 size. Faster, and no longer exact.
        crop_fraction: timm's `crop_pct`. The picture is fitted to `size / crop_fraction`, rounded down, and its centre
            is kept. With fit="crop", 224 and 0.875 give torchvision's Resize(256) and CenterCrop(224).
        alpha: "white" lays a transparent picture over white, unless that would hide all of it. "drop" ignores the
            alpha band and keeps the colours.
        value_range: the (low, high) that becomes 0..255 in 16-bit, integer and float pictures. Values beyond it are
            clipped. Without it, integers span 0..65535 and floats 0..1, and data that would be lost in that range is
            an error. Ordinary 8-bit pictures are never changed.
        crop_rounding: where a centre crop starts if it falls between two pixels: "even" as in torchvision and timm,
            or "down" as in transformers.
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
    # A pickle that lacks these takes them from the class, so they need their defaults here.
    crop_fraction: float = field(default=1.0, metadata=_ADDED)
    alpha: str = field(default="white", metadata=_ADDED)
    value_range: tuple[float, float] | None = field(default=None, metadata=_ADDED)
    crop_rounding: str = field(default="even", metadata=_ADDED)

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
        crop_fraction: float = 1.0,
        alpha: Literal["white", "drop"] = "white",
        value_range: Sequence[float] | None = None,
        crop_rounding: Literal["even", "down"] = "even",
    ) -> None:
        decode = checked_decode(exif, alpha, value_range)
        self.__dict__.update(
            size=height_and_width("size", size),
            fit=one_of("fit", fit, ("stretch", "crop", "letterbox")),
            interpolation=one_of("interpolation", interpolation, ("bilinear", "bicubic")),
            mean=_per_channel("mean", mean),
            std=_per_channel("std", std),
            dtype=one_of("dtype", dtype, (torch.float32, torch.float16, torch.bfloat16, torch.uint8)),
            memory_format=one_of("memory_format", memory_format, (torch.contiguous_format, torch.channels_last)),
            exif=decode.exif,
            draft=one_of("draft", draft, (True, False)),
            crop_fraction=_fraction(crop_fraction),
            alpha=decode.alpha,
            value_range=decode.value_range,
            crop_rounding=one_of("crop_rounding", crop_rounding, ("even", "down")),
        )
        if self.crop_fraction < 1 and fit == "letterbox":
            raise ValueError('fit="letterbox" keeps the whole picture. Leave out crop_fraction, or choose fit="crop".')
        if max(self.size) / self.crop_fraction > MAX_SIDE:
            raise ValueError(f"size / crop_fraction must be at most {MAX_SIDE}, not {size!r} / {crop_fraction!r}.")
        if min(self.std) <= 0:
            raise ValueError(f"std must be above 0, not {std!r}.")
        if dtype == torch.uint8 and (any(self.mean) or self.std != (1, 1, 1)):
            raise ValueError("dtype=torch.uint8 gives raw pixels. Leave out mean and std, or choose a float dtype.")
        if max(self.mean) > 1:  # MMCV, DALI and Caffe give theirs in levels of 255
            raise ValueError(
                f"mean is {mean!r}, but it is subtracted from values between 0 and 1. "
                "If mean and std are meant for values up to 255, divide both by 255."
            )

    def __repr__(self) -> str:
        """`extract` knows a folder's preprocessing by this text, so an added option shows only when it is set."""
        shown = (each.name for each in fields(self) if getattr(self, each.name) != each.default)
        return f"{type(self).__qualname__}({', '.join(f'{name}={getattr(self, name)!r}' for name in shown)})"

    @cached_property
    def _warned(self) -> dict[str, str]:
        """Shared by all that decode for this, so that they warn once between them."""
        return {}

    def _decode_with(self, survey: Callable[[], bool] | None = None) -> Decode:
        return Decode(self.exif, self.draft, self.alpha, self.value_range, self._warned, survey)


def checked_decode(exif: bool, alpha: str, value_range: Sequence[float] | None) -> Decode:
    return Decode(
        exif=one_of("exif", exif, (True, False)),
        draft=False,
        alpha=one_of("alpha", alpha, ("white", "drop")),
        value_range=None if value_range is None else _value_range(value_range),
    )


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


def _fraction(value: float) -> float:
    if isinstance(value, Real) and not isinstance(value, bool) and 0 < float(value) <= 1:
        return float(value)
    raise ValueError(f"crop_fraction must be above 0 and at most 1, such as 0.875, not {value!r}.")


def _value_range(value: Sequence[float]) -> tuple[float, float]:
    with suppress(TypeError, ValueError):
        low, high = value
        if math.isfinite(low) and math.isfinite(high) and low < high:
            return float(low), float(high)
    raise ValueError(f"value_range must be two finite numbers (low, high) with low < high, not {value!r}.")
