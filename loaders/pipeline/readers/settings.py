"""What all readers share: a transform's settings, checked. One that we cannot follow exactly raises Declined."""

from __future__ import annotations

import math
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torchvision import tv_tensors

from ..image_type import ImageType, fits, type_of_ramp
from ..levels import SCALINGS, Formula
from ..operations import BORDERS, FILTERS, Colour, Size
from ..steps.base import Range
from ..steps.cropping import Border
from ..steps.values import Convert
from ..steps.warping import Sampling

MAX_NUMBER = 1e6
_PACKAGES = {
    "torchvision.transforms.v2.": "v2",
    "torchvision.transforms.": "v1",
    "timm.data.": "timm",
    "torch.nn.": "torch",
}


class Declined(Exception):
    """Says why the original must run."""


class Reader(NamedTuple):
    read: Callable[[Any, Any], Any]
    settings: frozenset[str]  # the attributes that it knows of. A release with another may do something else


def reader(read: Callable[[Any, Any], Any], settings: str = "") -> Reader:
    return Reader(read, frozenset(settings.split()))


def library_of(definition: Any) -> str:
    module = str(getattr(definition, "__module__", ""))
    return next((name for start, name in _PACKAGES.items() if module.startswith(start)), "")


def is_v2(transform: object) -> bool:
    return library_of(type(transform)) == "v2"


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Declined(reason)


# ---- What the step is given ----


def _require_plain_mask(image_type: ImageType) -> None:
    require(image_type.mask in (None, tv_tensors.Mask), "the mask is no longer a tv_tensors.Mask")


def require_levels(transform: object, image_type: ImageType) -> None:
    """For a step that only moves pixels, which gives the same before and after a conversion."""
    require(not image_type.is_erased, "it comes after erasing")
    _require_plain_mask(image_type)
    require(
        image_type.type is not tv_tensors.Image or is_v2(transform), "it is not a v2 transform, and is given a v2 Image"
    )


def require_bytes(transform: object, image_type: ImageType) -> None:
    require(image_type.dtype == torch.uint8, "it is given floats. Put it before the conversion to a float tensor")
    require(
        not image_type.is_tensor or is_v2(transform),
        "it is given a tensor, and we follow only v2's arithmetic on those",
    )
    require_levels(transform, image_type)


def require_colours(transform: object, image_type: ImageType) -> None:
    require_bytes(transform, image_type)
    require(image_type.channels == 3 or not image_type.is_tensor, "it is given a tensor of one channel")


def conversion(transform: Callable[..., Any], image_type: ImageType, likely: Formula | None = None) -> Convert:
    """Found by running the original on each of the 256 levels, so that its own arithmetic decides the values."""
    _require_plain_mask(image_type)
    mask = tv_tensors.Mask(torch.zeros(1, 1, 256, dtype=torch.uint8, device="cpu"))
    try:
        ramp, mask = transform(image_type.ramp(), mask) if image_type.mask else (transform(image_type.ramp()), None)
    except Exception as error:
        raise Declined(f"it fails on what it is given ({error})") from None
    after = type_of_ramp(ramp, list(filter(None, (likely, image_type.levels.formula, *SCALINGS))))
    require(after, "we write only bytes as they are, and float32, float16 and bfloat16")
    assert after
    require(
        not image_type.is_erased or (after.channels, after.dtype) == (image_type.channels, image_type.dtype),
        "it comes after erasing",
    )
    interleaves = after.is_tensor and not image_type.is_tensor and ramp.stride()[0] == 1
    return Convert(
        after._replace(is_erased=image_type.is_erased, mask=image_type.mask and type(mask)), transform, interleaves
    )


# ---- Numbers ----


def number(value: Any, low: float = -MAX_NUMBER, high: float = MAX_NUMBER) -> float:
    require(
        isinstance(value, Real) and low <= float(value) <= high, f"we take {low:g} to {high:g} where it has {value!r}"
    )
    return float(value)


def whole(value: Any, low: float = 0, high: float = MAX_NUMBER) -> int:
    require(isinstance(value, Integral), f"we take a whole number where it has {value!r}")
    return int(number(value, low, high))


def span(value: Any, least: float = -MAX_NUMBER) -> Range:
    low, high = value
    return number(low, least), number(high, low)


def positive_span(value: Any) -> Range:
    return span(value, math.ulp(1))


def size(value: Any) -> Size:
    height, width = (whole(side, 1) for side in value)
    require(fits(height, width), f"its size, {height} x {width}, is over our limit")
    return height, width


# ---- Filters and fills ----


def interpolation(value: Any) -> str:
    """From a name, torchvision's InterpolationMode or Pillow's number."""
    name = Image.Resampling(value).name.lower() if isinstance(value, int) else getattr(value, "value", value)
    require(name in FILTERS, f"we have no {name} interpolation")
    return name


def interpolations(value: Any) -> tuple[str, ...]:
    """timm takes one, or a list to draw from."""
    require(value not in ((), []), "it has no interpolation")
    return tuple(map(interpolation, value if isinstance(value, tuple | list) else [value]))


def colour(fill: Any, image_type: ImageType) -> Colour:
    """Pillow's images drop a fraction. On a tensor it would count, so there it must be whole."""
    values = list(fill) if isinstance(fill, tuple | list) else [0 if fill is None else fill]
    require(len(values) in (1, image_type.channels), f"its fill has {len(values)} values")
    levels = [number(value, 0, 255) for value in values] * (3 // len(values))
    require(not image_type.is_tensor or not any(level % 1 for level in levels), "its fill is not a whole level")
    return tuple(map(int, levels))


def fill_for(transform: Any, kind: type) -> Any:
    """v2 may have a fill for each type of input."""
    if not is_v2(transform):
        return transform.fill
    return transform._fill.get(kind, transform._fill.get("others"))


def border(transform: Any, image_type: ImageType) -> Border:
    require(transform.padding_mode in BORDERS, f"we have no padding_mode {transform.padding_mode!r}")
    fill, for_mask = (
        fill_for(transform, image_type.type),
        fill_for(transform, tv_tensors.Mask) if image_type.mask else 0,
    )
    is_taken = transform.padding_mode == "constant" or not image_type.is_tensor or np.size(fill) == 1
    require(is_taken, "on a tensor, torchvision takes a colour only for constant padding")
    return Border(transform.padding_mode, colour(fill, image_type), for_mask)


def sampling(transform: Any, image_type: ImageType) -> Sampling:
    name, fill = interpolation(transform.interpolation), fill_for(transform, image_type.type)
    require_warp(name, image_type)
    for_mask = fill_for(transform, tv_tensors.Mask) if image_type.mask else None
    return Sampling(name, colour(fill, image_type), fill is not None, for_mask, is_v2(transform))


def require_warp(interpolation: str, image_type: ImageType) -> None:
    names = ("nearest", "bilinear", *(() if image_type.is_tensor else ("nearest-exact", "bicubic")))
    require(interpolation in names, f"the original cannot warp with {interpolation}")
