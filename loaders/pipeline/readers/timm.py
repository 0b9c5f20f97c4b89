"""Read timm's transforms, without importing timm."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from ..image_type import ImageType
from ..steps import cropping, resizing
from ..steps.base import Range, Step
from ..steps.policies import ADJUSTMENTS, ARGUMENTS, FULL_LEVEL, TIMM_NAMES, TimmOperation
from ..steps.values import TimmErase
from ..steps.warping import Sampling
from . import settings
from .settings import conversion, library_of, number, positive_span, reader, require, require_bytes, span, whole
from .torchvision import erased

_WITHOUT_ARGUMENT = ("auto_contrast", "equalize", "invert")


def name_of(transform: Any) -> str:
    """An operation of a policy goes by what it does."""
    name = type(transform).__name__
    return str(getattr(transform, "name", name)) if name == "AugmentOp" else name


def _random_resized_crop(transform: Any, image_type: ImageType) -> Step:
    require_bytes(transform, image_type)
    names, ratio = settings.interpolations(transform.interpolation), positive_span(transform.ratio)
    return resizing.RandomResizedCrop(
        settings.size(transform.size),
        span(transform.scale, 0),
        ratio,
        (math.log(ratio[0]), math.log(ratio[1])),
        names if _is_list(transform.interpolation) else names[0],
        is_timms=True,
    )


def _is_list(value: Any) -> bool:
    return isinstance(value, tuple | list)


def _resize_keeping_ratio(transform: Any, image_type: ImageType) -> Step:
    require_bytes(transform, image_type)
    return resizing.ResizeAround(
        settings.size(transform.size),
        number(transform.longest, 0, 1),
        settings.interpolations(transform.interpolation),
        number(transform.random_scale_prob),
        positive_span(transform.random_scale_range),
        bool(transform.random_scale_area),
        number(transform.random_aspect_prob),
        positive_span(transform.random_aspect_range),
        _is_list(transform.interpolation),
    )


def _centre_crop_or_pad(transform: Any, image_type: ImageType) -> Step:
    require_bytes(transform, image_type)
    return cropping.CentreCrop(settings.size(transform.size), settings.border(transform, image_type))


def _random_crop_or_pad(transform: Any, image_type: ImageType) -> Step:
    require_bytes(transform, image_type)
    return cropping.RandomCrop(
        settings.size(transform.size), settings.border(transform, image_type), pads_if_needed=True, library="timm"
    )


def _trim_border(transform: Any, image_type: ImageType) -> Step:
    require_bytes(transform, image_type)
    return cropping.Pad(cropping.Sides(*[-whole(transform.border_size)] * 4))


def _function_name(function: Any, known: Any) -> str:
    name = getattr(function, "__name__", repr(function))
    require(library_of(function) == "timm" and name in known, f"we have no native step for {name}")
    return name


def _argument(operation: Any) -> tuple[str | None, Range]:
    function, hparams = operation.level_fn, operation.hparams
    if function is None:
        return None, (0, 1)
    given = {}
    if isinstance(function, partial) and not function.args and function.keywords.keys() <= {"min_val", "max_val"}:
        given, function = function.keywords, function.func
    name = _function_name(function, ARGUMENTS)
    if name == "_translate_abs_level_to_arg":
        return name, (0, number(hparams["translate_const"]))
    if name == "_translate_rel_level_to_arg":
        return name, (0, number(hparams.get("translate_pct", 0.45)))
    return name, (number(given.get("min_val", 0), 0, 20), number(given.get("max_val", 1), given.get("min_val", 0), 20))


def _operation(operation: Any, image_type: ImageType) -> Step:
    require_bytes(operation, image_type)
    name, (argument, reach) = _function_name(operation.aug_fn, TIMM_NAMES), _argument(operation)
    require((argument is None) == (name in _WITHOUT_ARGUMENT), f"its level does not suit {name}")
    require("blur" not in name or argument == "_minmax_level_to_arg", f"its level does not suit {name}")
    samplings: tuple[Sampling, ...] = ()
    if name not in ADJUSTMENTS and name not in ("desaturate", "gaussian_blur_rand"):
        fill = operation.kwargs["fillcolor"]
        require(operation.kwargs.keys() == {"fillcolor", "resample"}, "it has options that we lack")
        require(
            isinstance(fill, tuple) and len(fill) == image_type.channels, "its fill is not a level for each channel"
        )
        colour = settings.colour([whole(level) for level in fill], image_type)
        samplings = tuple(Sampling(each, colour) for each in settings.interpolations(operation.kwargs["resample"]))
        for each in samplings:
            settings.require_warp(each.interpolation, image_type)
    deviation, most = number(operation.magnitude_std, high=math.inf), number(operation.magnitude_max or FULL_LEVEL, 0)
    level, is_drawn = number(operation.magnitude), _is_list(operation.kwargs.get("resample"))
    return TimmOperation(name, number(operation.prob), argument, reach, level, deviation, most, samplings, is_drawn)


def _erasing(transform: Any, image_type: ImageType) -> Step:
    fill: Any = "noise" if transform.per_pixel else "one colour of noise" if transform.rand_color else (0, 0, 0)
    require(str(transform.device) == "cpu", "it draws its values on another device")
    area, log_ratio = span((transform.min_area, transform.max_area), 0), span(transform.log_aspect_ratio, -20)
    counts = whole(transform.min_count), whole(transform.max_count, transform.min_count)
    return TimmErase(number(transform.probability), area, log_ratio, fill, erased(image_type, fill), counts)


_READERS = {
    "RandomResizedCropAndInterpolation": reader(_random_resized_crop, "size scale ratio interpolation"),
    "ResizeKeepRatio": reader(
        _resize_keeping_ratio,
        "size interpolation longest random_scale_prob random_scale_range random_scale_area random_aspect_prob "
        "random_aspect_range",
    ),
    "CenterCropOrPad": reader(_centre_crop_or_pad, "size fill padding_mode"),
    "RandomCropOrPad": reader(_random_crop_or_pad, "size fill padding_mode"),
    "TrimBorder": reader(_trim_border, "border_size"),
    "AugmentOp": reader(_operation, "name aug_fn level_fn prob magnitude hparams kwargs magnitude_std magnitude_max"),
    "MaybeToTensor": reader(conversion),
    "MaybePILToTensor": reader(conversion),
    "ToTensor": reader(conversion, "dtype"),
    "RandomErasing": reader(
        _erasing,
        "probability min_area max_area log_aspect_ratio min_count max_count num_splits mode rand_color "
        "per_pixel device",
    ),
}
READERS = {("timm", name): each for name, each in _READERS.items()}
