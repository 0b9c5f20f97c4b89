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

from ..image_type import ImageType, fits, form_of_ramp
from ..steps.base import Colour, Range, Size
from ..steps.cropping import MODES, Border
from ..steps.resizing import FILTERS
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


def _require_plain_mask(form: ImageType) -> None:
    require(form.mask in (None, tv_tensors.Mask), "the mask is no longer a tv_tensors.Mask")


def require_levels(transform: object, form: ImageType) -> None:
    """For a step that only moves pixels, which gives the same before and after a conversion."""
    require(not form.is_erased, "it comes after erasing")
    _require_plain_mask(form)
    require(form.type is not tv_tensors.Image or is_v2(transform), "it is not a v2 transform, and is given a v2 Image")


def require_bytes(transform: object, form: ImageType) -> None:
    require(form.dtype == torch.uint8, "it is given floats. Put it before the conversion to a float tensor")
    require(not form.is_tensor or is_v2(transform), "it is given a tensor, and we follow only v2's arithmetic on those")
    require_levels(transform, form)


def require_colours(transform: object, form: ImageType) -> None:
    require_bytes(transform, form)
    require(form.channels == 3 or not form.is_tensor, "it is given a tensor of one channel")


def conversion(transform: Callable[..., Any], form: ImageType) -> Convert:
    """Found by running the original on each of the 256 levels, so that its own arithmetic decides the values."""
    _require_plain_mask(form)
    mask = tv_tensors.Mask(torch.zeros(1, 1, 256, dtype=torch.uint8, device="cpu"))
    try:
        ramp, mask = transform(form.ramp(), mask) if form.mask else (transform(form.ramp()), None)
    except Exception as error:
        raise Declined(f"it fails on what it is given ({error})") from None
    after = form_of_ramp(ramp)
    require(after, "we write only bytes as they are, and float32, float16 and bfloat16")
    assert after
    require(
        not form.is_erased or (after.channels, after.dtype) == (form.channels, form.dtype), "it comes after erasing"
    )
    return Convert(after._replace(is_erased=form.is_erased, mask=form.mask and type(mask)), transform)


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
    require(value not in ((), []), "it has no interpolation")
    return tuple(map(interpolation, value if isinstance(value, tuple | list) else [value]))


def colour(fill: Any, form: ImageType) -> Colour:
    """Pillow's images drop a fraction. On a tensor it would count, so there it must be whole."""
    values = list(fill) if isinstance(fill, tuple | list) else [0 if fill is None else fill]
    require(len(values) in (1, form.channels), f"its fill has {len(values)} values")
    levels = [number(value, 0, 255) for value in values] * (3 // len(values))
    require(not form.is_tensor or not any(level % 1 for level in levels), "its fill is not a whole level")
    return tuple(map(int, levels))


def fill_for(transform: Any, kind: type) -> Any:
    """v2 may have a fill for each type of input."""
    if not is_v2(transform):
        return transform.fill
    return transform._fill.get(kind, transform._fill.get("others"))


def border(transform: Any, form: ImageType) -> Border:
    require(transform.padding_mode in MODES, f"we have no padding_mode {transform.padding_mode!r}")
    fill, for_mask = fill_for(transform, form.type), fill_for(transform, tv_tensors.Mask) if form.mask else 0
    is_taken = transform.padding_mode == "constant" or not form.is_tensor or np.size(fill) == 1
    require(is_taken, "on a tensor, torchvision takes a colour only for constant padding")
    return Border(transform.padding_mode, colour(fill, form), for_mask)


def sampling(transform: Any, form: ImageType) -> Sampling:
    name, fill = interpolation(transform.interpolation), fill_for(transform, form.type)
    require(not form.is_tensor or name in ("nearest", "bilinear"), f"torchvision cannot warp a tensor with {name}")
    return Sampling(
        name, colour(fill, form), fill is not None, fill_for(transform, tv_tensors.Mask) if form.mask else None
    )
