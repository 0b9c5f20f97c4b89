"""The stand-ins for the functions that Hugging Face's image processors share.

Their resize reaches our C through Pillow or torchvision. These are the way in from Pillow, and the way out to floats.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from PIL import Image

from .. import native
from ..current_session import thread
from ..pipeline.levels import Formula
from . import pillow, tensors
from .first_call import RAMP, by_level, checked, empty_like, is_plain, layout_of, triple
from .stand_ins import StandIn

_AXES = {"channels_first": (0, 1, 2), "channels_last": (2, 0, 1)}  # that put an array's channels first


def _axes_of(image: Any, options: dict[str, Any]) -> tuple[int, ...] | None:
    """None unless the function will keep the array's order of axes, and is sure to find its channels."""
    if not (thread.session and type(image) is np.ndarray and image.ndim == 3 and image.shape.count(3) == 1):
        return None
    found = "channels_first" if len(image) == 3 else "channels_last"
    is_kept = all(name.endswith("data_format") and each in (None, found) for name, each in options.items())
    return _AXES[found] if is_kept else None


def _rescale(theirs: Any) -> Any:
    def rescale(image: Any, scale: Any, *more: Any, **options: Any) -> Any:
        axes = None if more or type(scale) is not float else _axes_of(image, options)
        if not (axes and (layout := layout_of(image.transpose(axes)))):
            return theirs(image, scale, *more, **options)

        def make_ours() -> Any:
            apply = by_level(theirs(RAMP.copy(), scale), Formula(factor=scale))
            return lambda image: apply(image.transpose(axes)).transpose(np.argsort(axes))

        key = "transformers' rescale", scale, axes, layout
        return checked(key, lambda: theirs(image, scale, **options), make_ours, image)

    return rescale


def _normalize(theirs: Any) -> Any:
    def normalize(image: Any, mean: Any, std: Any, *more: Any, **options: Any) -> Any:
        axes = _axes_of(image, options) if is_plain(mean) and is_plain(std) and not more else None
        layout = layout_of(image.transpose(axes), np.float32) if axes else ""
        if not (axes and layout and (numbers := tensors.repeated(triple(mean), triple(std), 3, layout == "pixels"))):
            return theirs(image, mean, std, *more, **options)

        def ours(image: np.ndarray) -> np.ndarray:
            planes = image.transpose(axes)
            out, order = empty_like(planes, np.float32), (1, 2, 0) if layout == "pixels" else (0, 1, 2)
            native.kernel.standardise(np.ascontiguousarray(planes.transpose(order)), out.transpose(order), numbers)
            return out.transpose(np.argsort(axes))

        key = "transformers' normalize", numbers, axes, layout
        return checked(key, lambda: theirs(image, mean, std, **options), lambda: ours, image)

    return normalize


def _process_image(theirs: Any) -> Any:
    def process_image(self: Any, image: Any, *more: Any, **options: Any) -> Any:
        is_usual = thread.session and not more and options.get("device") is options.get("input_data_format") is None
        is_opaque = isinstance(image, Image.Image) and image.mode == "RGB" and "transparency" not in image.info
        if not (is_usual and is_opaque and min(image.size) > 4 and pillow.core_of(image)):
            return theirs(self, image, *more, **options)
        key = "transformers' process_image", type(self), bool(options.get("do_convert_rgb"))
        return checked(key, lambda: theirs(self, image, **options), lambda: _as_planes, image)

    return process_image


def _as_planes(image: Image.Image) -> torch.Tensor:
    core = pillow.core_of(image)
    assert core
    planes = torch.empty((3, image.height, image.width), dtype=torch.uint8, device="cpu")
    core.branch().write(planes.numpy()[None])
    return planes


def _rescale_and_normalize(theirs: Any) -> Any:
    def rescale_and_normalize(self: Any, *arguments: Any, **options: Any) -> Any:
        if not (thread.session and len(arguments) == 6 and not options and _has_usual_steps(self, theirs)):
            return theirs(self, *arguments, **options)
        images, *settings = arguments
        rescales, scale, normalizes, mean, std = settings
        is_bytes = type(images) is torch.Tensor and images.dtype == torch.uint8 and images.is_cpu
        is_one = is_bytes and images.layout == torch.strided and images.shape[:-2] == (1, 3)
        is_usual = rescales is normalizes is True and type(scale) is float and is_plain(mean) and is_plain(std)
        if not (is_one and is_usual and (layout := layout_of(images.numpy()[0]))):
            return theirs(self, *arguments)

        def make_ours() -> Any:
            ramp = theirs(self, torch.from_numpy(RAMP[None].copy()), *settings)[0].numpy()
            in_levels = (np.array(triple(each), np.float32) * np.float32(1 / scale) for each in (mean, std))
            apply = by_level(ramp, Formula(1, 1, *map(triple, in_levels)))
            return lambda images: torch.from_numpy(apply(images.numpy()[0]))[None]

        key = "transformers' rescale_and_normalize", type(self), scale, triple(mean), triple(std), layout
        return checked((*key, torch.get_default_dtype()), lambda: theirs(self, *arguments), make_ours, images)

    return rescale_and_normalize


def _has_usual_steps(processor: Any, shared: Any) -> bool:
    """A subclass may normalise each image by its own statistics."""
    return getattr(getattr(processor.normalize, "__func__", None), "__globals__", None) is shared.__globals__


def stand_ins_for_functions(module: Any) -> tuple[StandIn, ...]:
    """For a module that has imported them from `image_transforms`, under either name."""
    makers = {"rescale": _rescale, "normalize": _normalize}
    return tuple(
        StandIn(module, prefix + name, make, "transformers") for name, make in makers.items() for prefix in ("", "np_")
    )


def stand_ins_for_backends(module: Any) -> tuple[StandIn, ...]:
    makers = {"process_image": _process_image, "rescale_and_normalize": _rescale_and_normalize}
    methods = (StandIn(module.TorchvisionBackend, name, make, "transformers") for name, make in makers.items())
    return *stand_ins_for_functions(module), *methods


def stand_ins_for_fast_ones(module: Any) -> tuple[StandIn, ...]:
    """As releases before the backends named those that use torchvision."""
    return (StandIn(module.BaseImageProcessorFast, "rescale_and_normalize", _rescale_and_normalize, "transformers"),)
