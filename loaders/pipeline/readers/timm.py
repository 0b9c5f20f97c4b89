"""Read timm's transforms, without importing timm."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from ..image_type import ImageType
from ..steps import cropping, resizing
from ..steps.base import Step, Range
from ..steps.groups import Sometimes
from ..steps.policies import ADJUSTMENTS, ARGUMENTS, FULL_LEVEL, TIMM_NAMES, TimmOperation
from ..steps.values import Erase
from ..steps.warping import Sampling
from . import settings
from .settings import conversion, library_of, number, positive_span, reader, require, require_bytes, span, whole
from .torchvision import erased

_WITHOUT_ARGUMENT = ("auto_contrast", "equalize", "invert")


def name_of(transform: Any) -> str:
    """An operation of a policy goes by what it does."""
    name = type(transform).__name__
    return str(getattr(transform, "name", name)) if name == "AugmentOp" else name


def _random_resized_crop(transform: Any, form: ImageType) -> Step:
    require_bytes(transform, form)
    size, names = settings.size(transform.size), settings.interpolations(transform.interpolation)
    return resizing.RandomResizedCrop(size, span(transform.scale, 0), positive_span(transform.ratio), names)


def _resize_keeping_ratio(transform: Any, form: ImageType) -> Step:
    require_bytes(transform, form)
    return resizing.ResizeAround(
        settings.size(transform.size),
        number(transform.longest, 0, 1),
        settings.interpolations(transform.interpolation),
        number(transform.random_scale_prob),
        positive_span(transform.random_scale_range),
        bool(transform.random_scale_area),
        number(transform.random_aspect_prob),
        positive_span(transform.random_aspect_range),
    )


def _centre_crop_or_pad(transform: Any, form: ImageType) -> Step:
    require_bytes(transform, form)
    return cropping.CentreCrop(settings.size(transform.size), settings.border(transform, form))


def _random_crop_or_pad(transform: Any, form: ImageType) -> Step:
    require_bytes(transform, form)
    return cropping.RandomCrop(settings.size(transform.size), settings.border(transform, form), pads_if_needed=True)


def _trim_border(transform: Any, form: ImageType) -> Step:
    require_bytes(transform, form)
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


def _operation(operation: Any, form: ImageType) -> Step:
    require_bytes(operation, form)
    name, (argument, reach) = _function_name(operation.aug_fn, TIMM_NAMES), _argument(operation)
    require((argument is None) == (name in _WITHOUT_ARGUMENT), f"its level does not suit {name}")
    require("blur" not in name or argument == "_minmax_level_to_arg", f"its level does not suit {name}")
    samplings: tuple[Sampling, ...] = ()
    if name not in ADJUSTMENTS and name not in ("desaturate", "gaussian_blur_rand"):
        fill = operation.kwargs["fillcolor"]
        require(operation.kwargs.keys() == {"fillcolor", "resample"}, "it has options that we lack")
        require(isinstance(fill, tuple) and len(fill) == form.channels, "its fill is not a level for each channel")
        colour = settings.colour([whole(level) for level in fill], form)
        samplings = tuple(Sampling(each, colour) for each in settings.interpolations(operation.kwargs["resample"]))
    deviation, most = number(operation.magnitude_std, high=math.inf), number(operation.magnitude_max or FULL_LEVEL, 0)
    step = TimmOperation(name, argument, reach, number(operation.magnitude), deviation, most, samplings)
    return Sometimes(number(operation.prob), step)


def _erasing(transform: Any, form: ImageType) -> Step:
    fill: Any = "noise" if transform.per_pixel else "one colour of noise" if transform.rand_color else (0, 0, 0)
    area, ratio = span((transform.min_area, transform.max_area), 0), sorted(map(math.exp, transform.log_aspect_ratio))
    counts = whole(transform.min_count), whole(transform.max_count, transform.min_count)
    return Erase(number(transform.probability), area, positive_span(ratio), fill, erased(form, fill), counts)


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
