"""Read torchvision's transforms. v1 and v2 name nearly all their settings alike."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torchvision import transforms

from ..image_type import ImageType
from ..steps import colour, cropping, resizing, warping
from ..steps.base import Step, Range
from ..steps.cropping import Sides
from ..steps.groups import Choice, InOrder, Sometimes, in_any_order
from ..steps.policies import REFERENCE_SIDE, TORCHVISION_NAMES, TorchvisionOperation
from ..steps.values import Erase
from . import settings
from .settings import conversion, is_v2, number, positive_span, reader, require, require_bytes, require_colours, require_levels, span, whole

# ---- Geometry ----


def _interpolation(transform: Any, form: ImageType) -> str:
    require_bytes(transform, form)
    name = settings.interpolation(transform.interpolation)
    require(transform.antialias or not form.is_tensor or "nearest" in name, "we have no resize without antialiasing")
    return name


def _resize(transform: Any, form: ImageType) -> Step:
    name, size, most = _interpolation(transform, form), transform.size, transform.max_size
    sides = [size] if isinstance(size, int) else size
    require(sides is None or len(sides) in (1, 2), "its size is not one or two numbers")
    if sides is not None and len(sides) == 2:
        require(most is None, "it has both a height and width and a max_size")
        return resizing.ResizeTo(settings.size(sides), name)
    shorter = None if sides is None and is_v2(transform) else whole(sides[0], 1)
    longer = None if most is None and shorter else whole(most, (shorter or 0) + 1)
    return resizing.ResizeSide(shorter, longer, name)


def _ratio(transform: Any) -> Range:
    ratio = positive_span(transform.ratio)
    if is_v2(transform):
        drawn_from = transform._log_ratio.exp().double()
        require(torch.allclose(drawn_from, drawn_from.new_tensor(ratio)), "its ratio was changed after it was made")
    return ratio


def _random_resized_crop(transform: Any, form: ImageType) -> Step:
    ratio = _ratio(transform)
    name = _interpolation(transform, form)
    return resizing.RandomResizedCrop(settings.size(transform.size), span(transform.scale, 0), ratio, (name,))


def _sides(padding: Any) -> Sides:
    sides = list(padding) if isinstance(padding, tuple | list) else [padding]
    require(len(sides) in (1, 2, 4), f"its padding has {len(sides)} values")
    return Sides(*(whole(side) for side in sides * (4 // len(sides))))


def _pad(transform: Any, form: ImageType) -> Step:
    require_bytes(transform, form)
    return cropping.Pad(_sides(transform.padding), settings.border(transform, form))


def _centre_crop(transform: Any, form: ImageType) -> Step:
    require_levels(transform, form)
    return cropping.CentreCrop(settings.size(transform.size))


def _random_crop(transform: Any, form: ImageType) -> Step:
    sides, size = _sides(transform.padding or 0), settings.size(transform.size)
    if not (any(sides) or transform.pad_if_needed):
        require_levels(transform, form)
        return cropping.RandomCrop(size)
    require_bytes(transform, form)
    border = settings.border(transform, form)
    if is_v2(transform):  # which keeps them as left, right, top and bottom
        sides = sides._replace(top=sides.right, right=sides.top)
    elif transform.pad_if_needed and border.mode != "constant":  # v1 then mirrors its own padding
        return InOrder((cropping.Pad(sides, border), cropping.RandomCrop(size, border, pads_if_needed=True)))
    return cropping.RandomCrop(size, border, sides, bool(transform.pad_if_needed))


def _flip(is_vertical: bool, transform: Any, form: ImageType) -> Step:
    require_levels(transform, form)
    return Sometimes(number(transform.p), cropping.Flip(is_vertical))


def _centre(transform: Any) -> warping.Point | None:
    return None if transform.center is None else (number(transform.center[0]), number(transform.center[1]))


def _rotation(transform: Any, form: ImageType) -> Step:
    require_bytes(transform, form)
    require(not (transform.expand and form.is_tensor), "we cannot expand a tensor")
    sampling = settings.sampling(transform, form)
    return warping.RandomRotation(span(transform.degrees), bool(transform.expand), _centre(transform), sampling)


def _affine(transform: Any, form: ImageType) -> Step:
    require_bytes(transform, form)
    across, down = map(number, transform.translate or (0, 0))
    shears = [*(transform.shear or ()), 0, 0, 0, 0]
    return warping.RandomAffine(
        span(transform.degrees),
        (across, down),
        positive_span(transform.scale or (1, 1)),
        (span(shears[:2]), span(shears[2:4])),
        _centre(transform),
        settings.sampling(transform, form),
    )


# ---- Colour ----


def _jitter(transform: Any, form: ImageType) -> Step:
    require_colours(transform, form)
    least = {"brightness": 0, "contrast": 0, "saturation": 0, "hue": -0.5}
    amounts = {name: span(amount, least[name]) for name in least if (amount := getattr(transform, name)) is not None}
    number(amounts.get("hue", (0, 0))[1], high=0.5)
    return in_any_order(tuple(colour.Jitter(*each) for each in amounts.items()))


def _greyscale(transform: Any, form: ImageType) -> Step:
    require_bytes(transform, form)
    require(transform.num_output_channels in (1, 3), "its num_output_channels is neither 1 nor 3")
    return colour.Greyscale(transform.num_output_channels)


def _random_greyscale(transform: Any, form: ImageType) -> Step:
    require_bytes(transform, form)
    return Sometimes(number(transform.p), colour.Greyscale(form.channels))


def _adjustment(name: str, setting: str = "", check: Callable[[Any], float] = number) -> settings.Reader:
    def read(transform: Any, form: ImageType) -> Step:
        require_colours(transform, form)
        arguments = (check(getattr(transform, setting)),) if setting else ()
        return Sometimes(number(transform.p), colour.Adjust(name, arguments))

    return reader(read, f"p {setting}")


def _blur(transform: Any, form: ImageType) -> Step:
    require_bytes(transform, form)
    wide, high = (whole(side, 1, 2 * colour.MAX_RADIUS + 1) for side in transform.kernel_size)
    require(wide % 2 and high % 2, "its kernel_size is even")
    return colour.GaussianBlur((high // 2, wide // 2), positive_span(transform.sigma))


# ---- Policies ----


def _operations(
    transform: Any, form: ImageType, bins: int, *, takes_size: bool = True
) -> dict[str, Callable[..., TorchvisionOperation]]:
    """By name, what makes an operation from the index of its magnitude, or from None for any."""
    require_colours(transform, form)
    require(not form.mask, "torchvision's policies take no mask")
    sampling = settings.sampling(transform, form)

    def magnitudes(side: int) -> dict[str, tuple[list[float], bool]]:
        if is_v2(transform):
            found = {
                name: (make(bins, side, side), signed) for name, (make, signed) in transform._AUGMENTATION_SPACE.items()
            }
        else:
            found = transform._augmentation_space(bins, *([(side, side)] if takes_size else []))
        return {
            name: (each.tolist() if each is not None and each.ndim else [], signed)
            for name, (each, signed) in found.items()
        }

    def operation(name: str, index: int | None) -> TorchvisionOperation:
        require(name in TORCHVISION_NAMES, f"we have no operation {name}")
        values, is_signed = usual[name]
        chosen = [values[index]] if values and index is not None else values or [0]
        unit = 255 if name == "Solarize" and is_v2(transform) else 1
        is_relative = values != doubled[name][0]
        return TorchvisionOperation(
            name, tuple(unit * number(each) for each in chosen), is_signed, is_relative, sampling
        )

    usual, doubled = magnitudes(REFERENCE_SIDE), magnitudes(2 * REFERENCE_SIDE)
    return {name: partial(operation, name) for name in usual}


def _rand_augment(transform: Any, form: ImageType) -> Step:
    operations = _operations(transform, form, transform.num_magnitude_bins).values()
    return Choice(tuple(make(whole(transform.magnitude)) for make in operations), whole(transform.num_ops))


def _trivial_augment(transform: Any, form: ImageType) -> Step:
    return Choice(
        tuple(
            make(None) for make in _operations(transform, form, transform.num_magnitude_bins, takes_size=False).values()
        )
    )


def _auto_augment(transform: Any, form: ImageType) -> Step:
    make = _operations(transform, form, 10)
    policies = transform._policies if is_v2(transform) else transform.policies
    is_usual = all(
        len(pair) == 2 and (at is not None or len(make[name](None).magnitudes) == 1)
        for pair in policies
        for name, _, at in pair
    )
    require(policies and is_usual, "its policies are not pairs of operations with magnitudes")
    return Choice(
        tuple(InOrder(tuple(Sometimes(number(p), make[name](at)) for name, p, at in pair)) for pair in policies)
    )


# ---- Tensors ----


def _normalise(transform: Any, form: ImageType) -> Step:
    require(
        max(torch.as_tensor(each).ndim for each in (transform.mean, transform.std)) <= 1, "it has a mean for each pixel"
    )
    return conversion(transform, form)


def erased(form: ImageType, fill: object) -> ImageType:
    """The form after erasing."""
    require(form.is_tensor, "it is given a Pillow image")
    require(form.mask is None, "it is given a mask")
    if form.dtype == torch.uint8:
        require(not isinstance(fill, str), "it writes noise into bytes")
        return form
    require(form.dtype == torch.float32, f"we erase only in uint8 and float32, not in {form.dtype}")
    return form._replace(is_erased=True)


def _erasing(transform: Any, form: ImageType) -> Step:
    ratio, value = _ratio(transform), transform.value
    fill: Any = "noise"
    if value is not None and not isinstance(value, str):
        values = list(value) if isinstance(value, tuple | list) else [value]
        require(len(values) in (1, form.channels), f"its value has {len(values)} numbers")
        fill = settings.colour(values, form) if form.dtype == torch.uint8 else tuple(map(number, values * 3))[:3]
    return Erase(number(transform.p), span(transform.scale, 0), ratio, fill, erased(form, fill))


def _pretrained(preset: Any, form: ImageType) -> Step:
    """What `weights.transforms()` gives for torchvision's classifiers."""
    resize = transforms.Resize(preset.resize_size, preset.interpolation, antialias=preset.antialias)
    to_values = [
        transforms.PILToTensor(),
        transforms.ConvertImageDtype(torch.float32),
        transforms.Normalize(preset.mean, preset.std),
    ]
    return InOrder(
        (
            _resize(resize, form),
            _centre_crop(transforms.CenterCrop(preset.crop_size), form),
            conversion(transforms.Compose(to_values), form),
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
