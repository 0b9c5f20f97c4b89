"""Read torchvision's transforms. v1 and v2 name nearly all their settings alike."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torchvision import transforms

from ..image_type import ImageType
from ..levels import Formula
from ..steps import colour, cropping, resizing, warping
from ..steps.base import Range, Step
from ..steps.cropping import Sides
from ..steps.groups import InOrder, Sometimes, below, up_to
from ..steps.policies import TORCHVISION_NAMES, AutoAugment, Magnitudes, RandAugment
from ..steps.values import Erase
from . import settings
from .settings import (
    conversion,
    is_v2,
    number,
    positive_span,
    reader,
    require,
    require_bytes,
    require_colours,
    require_levels,
    span,
    whole,
)

# ---- Geometry ----


def _interpolation(transform: Any, image_type: ImageType) -> str:
    require_bytes(transform, image_type)
    name = settings.interpolation(transform.interpolation)
    require(
        transform.antialias or not image_type.is_tensor or "nearest" in name, "we have no resize without antialiasing"
    )
    return name


def _resize(transform: Any, image_type: ImageType) -> Step:
    name, size, most = _interpolation(transform, image_type), transform.size, transform.max_size
    sides = [size] if isinstance(size, int) else size
    require(sides is None or len(sides) in (1, 2), "its size is not one or two numbers")
    if sides is not None and len(sides) == 2:
        require(most is None, "it has both a height and width and a max_size")
        return resizing.ResizeTo(settings.size(sides), name)
    shorter = None if sides is None and is_v2(transform) else whole(sides[0], 1)
    longer = None if most is None and shorter else whole(most, (shorter or 0) + 1)
    return resizing.ResizeSide(shorter, longer, name)


def _log_ratio(transform: Any) -> Range:
    """v2 works it out when it is made."""
    return (
        span(transform._log_ratio.tolist())
        if is_v2(transform)
        else resizing.log_in_float32(positive_span(transform.ratio))
    )


def _random_resized_crop(transform: Any, image_type: ImageType) -> Step:
    size, ratios = settings.size(transform.size), (positive_span(transform.ratio), _log_ratio(transform))
    return resizing.RandomResizedCrop(size, span(transform.scale, 0), *ratios, _interpolation(transform, image_type))


def _sides(padding: Any) -> Sides:
    sides = list(padding) if isinstance(padding, tuple | list) else [padding]
    require(len(sides) in (1, 2, 4), f"its padding has {len(sides)} values")
    return Sides(*(whole(side) for side in sides * (4 // len(sides))))


def _pad(transform: Any, image_type: ImageType) -> Step:
    require_bytes(transform, image_type)
    return cropping.Pad(_sides(transform.padding), settings.border(transform, image_type))


def _centre_crop(transform: Any, image_type: ImageType) -> Step:
    require_levels(transform, image_type)
    return cropping.CentreCrop(settings.size(transform.size))


def _random_crop(transform: Any, image_type: ImageType) -> Step:
    sides, size = _sides(transform.padding or 0), settings.size(transform.size)
    library = "v2" if is_v2(transform) else "v1"
    if not (any(sides) or transform.pad_if_needed):
        require_levels(transform, image_type)
        return cropping.RandomCrop(size, library=library)
    require_bytes(transform, image_type)
    border = settings.border(transform, image_type)
    if is_v2(transform):  # which keeps them as left, right, top and bottom
        sides = sides._replace(top=sides.right, right=sides.top)
    elif transform.pad_if_needed and border.mode != "constant":  # v1 then mirrors its own padding
        return InOrder((cropping.Pad(sides, border), cropping.RandomCrop(size, border, pads_if_needed=True)))
    return cropping.RandomCrop(size, border, sides, bool(transform.pad_if_needed), library)


def _flip(is_vertical: bool, transform: Any, image_type: ImageType) -> Step:
    require_levels(transform, image_type)
    return Sometimes(below(number(transform.p)), cropping.Flip(is_vertical))


def _centre(transform: Any) -> warping.Point | None:
    return None if transform.center is None else (number(transform.center[0]), number(transform.center[1]))


def _rotation(transform: Any, image_type: ImageType) -> Step:
    require_bytes(transform, image_type)
    require(not (transform.expand and image_type.is_tensor), "we cannot expand a tensor")
    sampling = settings.sampling(transform, image_type)
    return warping.RandomRotation(span(transform.degrees), bool(transform.expand), _centre(transform), sampling)


def _affine(transform: Any, image_type: ImageType) -> Step:
    require_bytes(transform, image_type)
    shift, shear = transform.translate, transform.shear
    return warping.RandomAffine(
        span(transform.degrees),
        None if shift is None else (number(shift[0], 0), number(shift[1], 0)),
        None if transform.scale is None else positive_span(transform.scale),
        () if shear is None else (span(shear[:2]), span(shear[2:])) if len(shear) == 4 else (span(shear),),
        _centre(transform),
        settings.sampling(transform, image_type),
    )


# ---- Colour ----


def _jitter(transform: Any, image_type: ImageType) -> Step:
    require_colours(transform, image_type)
    given = [(getattr(transform, name), -0.5 if name == "hue" else 0) for name in colour.JITTERS]
    spans = tuple(None if amount is None else span(amount, least) for amount, least in given)
    number((spans[-1] or (0, 0))[1], high=0.5)
    return colour.Jitter(spans)


def _greyscale(transform: Any, image_type: ImageType) -> Step:
    require_bytes(transform, image_type)
    require(transform.num_output_channels in (1, 3), "its num_output_channels is neither 1 nor 3")
    return colour.Greyscale(transform.num_output_channels)


def _random_greyscale(transform: Any, image_type: ImageType) -> Step:
    require_bytes(transform, image_type)
    return Sometimes(below(number(transform.p)), colour.Greyscale(image_type.channels))


def _adjustment(name: str, setting: str = "", check: Callable[[Any], float] = number) -> settings.Reader:
    def read(transform: Any, image_type: ImageType) -> Step:
        require_colours(transform, image_type)
        probability = below(number(transform.p)) if is_v2(transform) else number(transform.p)
        return Sometimes(probability, colour.Adjust(name, check(getattr(transform, setting)) if setting else 0))

    return reader(read, f"p {setting}")


def _blur(transform: Any, image_type: ImageType) -> Step:
    require_bytes(transform, image_type)
    wide, high = (whole(side, 1, 2 * colour.MAX_RADIUS + 1) for side in transform.kernel_size)
    require(wide % 2 and high % 2, "its kernel_size is even")
    return colour.GaussianBlur((high // 2, wide // 2), positive_span(transform.sigma), is_v2(transform))


# ---- Policies ----


def _policy(
    transform: Any, image_type: ImageType, bins: int, *, takes_size: bool = True
) -> tuple[Magnitudes, warping.Sampling]:
    require_colours(transform, image_type)
    require(not image_type.mask, "torchvision's policies take no mask")
    magnitudes = Magnitudes(transform, whole(bins, 1), takes_size=takes_size)
    for name, (values, _) in magnitudes.at((1, 1)).items():
        require(name in TORCHVISION_NAMES, f"we have no operation {name}")
        require(all(map(math.isfinite, values)), f"its magnitudes for {name} are not numbers")
    return magnitudes, settings.sampling(transform, image_type)


def _rand_augment(transform: Any, image_type: ImageType) -> Step:
    bins = transform.num_magnitude_bins
    return RandAugment(
        *_policy(transform, image_type, bins), whole(transform.num_ops), whole(transform.magnitude, 0, bins - 1)
    )


def _trivial_augment(transform: Any, image_type: ImageType) -> Step:
    return RandAugment(*_policy(transform, image_type, transform.num_magnitude_bins, takes_size=False), 1, None)


def _auto_augment(transform: Any, image_type: ImageType) -> Step:
    magnitudes, sampling = _policy(transform, image_type, 10)
    space, policies = magnitudes.at((1, 1)), transform._policies if is_v2(transform) else transform.policies
    is_usual = all(
        len(pair) == 2 and (at in range(10) if space[name][0] else at is None or is_v2(transform))
        for pair in policies
        for name, _, at in pair
    )
    require(policies and is_usual, "its policies are not pairs of operations with magnitudes")
    return AutoAugment(
        magnitudes, sampling, tuple(tuple((name, up_to(number(p)), at) for name, p, at in pair) for pair in policies)
    )


# ---- Tensors ----


def _normalise(transform: Any, image_type: ImageType) -> Step:
    require(
        max(torch.as_tensor(each).ndim for each in (transform.mean, transform.std)) <= 1, "it has a mean for each pixel"
    )
    return conversion(transform, image_type, _normalised(image_type.levels.formula, transform))


def _normalised(formula: Formula | None, transform: Any) -> Formula | None:
    mean, std = (
        torch.as_tensor(each, dtype=torch.float32, device="cpu").flatten().tolist()
        for each in (transform.mean, transform.std)
    )
    return formula and formula._replace(mean=tuple(mean * 3)[:3], std=tuple(std * 3)[:3])


def erased(image_type: ImageType, fill: object) -> ImageType:
    """The type after erasing."""
    require(image_type.is_tensor, "it is given a Pillow image")
    require(image_type.mask is None, "it is given a mask")
    if image_type.dtype == torch.uint8:
        require(not isinstance(fill, str), "it writes noise into bytes")
        return image_type
    require(image_type.dtype == torch.float32, f"we erase only in uint8 and float32, not in {image_type.dtype}")
    return image_type._replace(is_erased=True)


def _erasing(transform: Any, image_type: ImageType) -> Step:
    value = transform.value
    fill: Any = "noise"
    if value is not None and not isinstance(value, str):
        values = list(value) if isinstance(value, tuple | list) else [value]
        require(len(values) in (1, image_type.channels), f"its value has {len(values)} numbers")
        fill = (
            settings.colour(values, image_type)
            if image_type.dtype == torch.uint8
            else tuple(map(number, values * 3))[:3]
        )
    return Erase(
        below(number(transform.p)), span(transform.scale, 0), _log_ratio(transform), fill, erased(image_type, fill)
    )


def _pretrained(preset: Any, image_type: ImageType) -> Step:
    """What `weights.transforms()` gives for torchvision's classifiers."""
    resize = transforms.Resize(preset.resize_size, preset.interpolation, antialias=preset.antialias)
    to_values = [
        transforms.PILToTensor(),
        transforms.ConvertImageDtype(torch.float32),
        transforms.Normalize(preset.mean, preset.std),
    ]
    return InOrder(
        (
            _resize(resize, image_type),
            _centre_crop(transforms.CenterCrop(preset.crop_size), image_type),
            conversion(transforms.Compose(to_values), image_type, _normalised(Formula(divisor=255), preset)),
        )
    )


_POLICY = "interpolation fill"
_IN_BOTH = {
    "Resize": reader(_resize, "size max_size interpolation antialias"),
    "RandomResizedCrop": reader(_random_resized_crop, "size scale ratio interpolation antialias"),
    "CenterCrop": reader(_centre_crop, "size"),
    "RandomCrop": reader(_random_crop, "size padding pad_if_needed fill padding_mode"),
    "Pad": reader(_pad, "padding fill padding_mode"),
    "RandomHorizontalFlip": reader(partial(_flip, False), "p"),
    "RandomVerticalFlip": reader(partial(_flip, True), "p"),
    "RandomRotation": reader(_rotation, "degrees interpolation expand center fill"),
    "RandomAffine": reader(_affine, "degrees translate scale shear interpolation center fill"),
    "ColorJitter": reader(_jitter, "brightness contrast saturation hue"),
    "Grayscale": reader(_greyscale, "num_output_channels"),
    "RandomGrayscale": reader(_random_greyscale, "p"),
    "GaussianBlur": reader(_blur, "kernel_size sigma"),
    "RandomInvert": _adjustment("invert"),
    "RandomEqualize": _adjustment("equalize"),
    "RandomAutocontrast": _adjustment("autocontrast"),
    "RandomPosterize": _adjustment("posterize", "bits", partial(whole, low=1, high=8)),
    "RandomSolarize": _adjustment("solarize", "threshold", partial(number, low=0, high=255)),
    "RandomAdjustSharpness": _adjustment("sharpness", "sharpness_factor", partial(number, low=0)),
    "RandAugment": reader(_rand_augment, f"{_POLICY} num_ops magnitude num_magnitude_bins"),
    "TrivialAugmentWide": reader(_trivial_augment, f"{_POLICY} num_magnitude_bins"),
    "AutoAugment": reader(_auto_augment, f"{_POLICY} policy policies"),
    "ToTensor": reader(conversion),
    "PILToTensor": reader(conversion),
    "ToPILImage": reader(conversion, "mode"),
    "ConvertImageDtype": reader(conversion, "dtype"),
    "Normalize": reader(_normalise, "mean std inplace"),
    "RandomErasing": reader(_erasing, "p scale ratio value inplace"),
}
READERS = {
    **{(version, name): each for version in ("v1", "v2") for name, each in _IN_BOTH.items()},
    **{("v2", name): reader(conversion) for name in ("ToImage", "ToPureTensor", "Identity", "RGB")},
    ("v2", "ToDtype"): reader(conversion, "dtype scale"),
    ("v1", "ImageClassification"): reader(_pretrained, "crop_size resize_size mean std interpolation antialias"),
    ("torch", "Identity"): reader(conversion),
}
