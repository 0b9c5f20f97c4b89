"""The stand-ins for torchvision's ways from an image to floats. Each gives the original's values and layout."""

from __future__ import annotations

from functools import cache, lru_cache
from typing import Any

import numpy as np
import torch
from torchvision import tv_tensors
from torchvision.transforms import _functional_tensor, functional
from torchvision.transforms.v2 import functional as v2
from torchvision.transforms.v2.functional._utils import _KERNEL_REGISTRY

from .. import native
from ..current_session import empty_tensor, thread
from ..pipeline.image_type import fits
from ..pipeline.levels import SCALINGS, Levels
from . import pillow
from .deferred import Core, differing
from .session import count_call
from .stand_ins import StandIn

PERIOD = 48  # native/output.h's
LEAST_VALUES = 1024
DIVIDED, MULTIPLIED = range(2)  # in SCALINGS


@cache
def _levels(scaling: int) -> Levels:
    return Levels(SCALINGS[scaling].table(torch.float32), SCALINGS[scaling])


def _floats(core: Core, scaling: int, *, is_interleaved: bool = False) -> torch.Tensor:
    (width, height), channels = core.size, core.bands
    strides = (1, width * channels, channels) if is_interleaved else (height * width, width, 1)
    tensor = empty_tensor((channels, height, width), strides)
    core.write(tensor.expand(1, 3, height, width).numpy() if channels == 1 else tensor.numpy()[None], _levels(scaling))
    return tensor


def _is_image(value: Any, dtype: torch.dtype) -> bool:
    """A plain, dense one, in planes or with whole pixels side by side."""
    if not (type(value) is torch.Tensor and value.dtype == dtype and value.ndim == 3 and value.is_cpu):
        return False
    channels, height, width = value.shape
    is_plain = value.layout == torch.strided and not (value.requires_grad or value.is_neg() or torch._C._is_tracing())
    is_dense = is_plain and value.stride() in ((height * width, width, 1), (1, 3 * width, 3) * (channels == 3))
    return is_dense and channels in (1, 3) and channels * height * width >= LEAST_VALUES and fits(height, width)


def _to_tensor(theirs: Any) -> Any:
    def to_tensor(pic: Any) -> torch.Tensor:
        if thread.session and "to_tensor" not in differing and torch.get_default_dtype() == torch.float32:
            if type(pic) is np.ndarray:
                if pic.dtype == np.uint8 and pic.shape[2:] == (3,) and pic.flags.c_contiguous and fits(*pic.shape[:2]):
                    count_call()
                    return _floats(Core("RGB", pic.shape[1::-1], pic), DIVIDED)
            elif (core := pillow.core_of(pic)) and (core.mode == "RGB" or core.real is None):
                return _floats(core.branch(), DIVIDED, is_interleaved=core.mode == "L")
        return theirs(pic)

    return to_tensor


def _scaled(image: torch.Tensor, scaling: int) -> torch.Tensor:
    count_call()
    pixels = image.expand(3, -1, -1).permute(1, 2, 0).numpy()
    core = Core("L" if len(image) == 1 else "RGB", pixels.shape[1::-1], pixels)
    return _floats(core, scaling, is_interleaved=not image.is_contiguous())


def _convert_image_dtype(theirs: Any) -> Any:
    def convert_image_dtype(image: Any, dtype: Any = torch.float32) -> torch.Tensor:
        if thread.session and dtype is torch.float32 and "to_dtype" not in differing and _is_image(image, torch.uint8):
            return _scaled(image, DIVIDED)
        return theirs(image, dtype)

    return convert_image_dtype


def _to_dtype(theirs: Any) -> Any:
    def to_dtype(image: Any, dtype: Any = torch.float32, scale: Any = False) -> torch.Tensor:
        if thread.session and dtype is torch.float32 and scale is True and "to_dtype" not in differing:
            given = plain(image)
            if _is_image(given, torch.uint8):
                return like(image, _scaled(given, MULTIPLIED))
        return theirs(image, dtype, scale)

    return to_dtype


def _normalize(theirs: Any) -> Any:
    def normalize(image: Any, mean: Any, std: Any, inplace: Any = False) -> torch.Tensor:
        if thread.session and inplace is False and "normalize" not in differing:
            given = plain(image) if "image" in theirs.__name__ else image
            if _is_image(given, torch.float32) and (means := _numbers(mean)) and (deviations := _numbers(std)):
                is_interleaved = not given.is_contiguous()
                if numbers := repeated(means, deviations, len(given), is_interleaved):
                    out = empty_tensor(tuple(given.shape), given.stride())
                    axes = (1, 2, 0) if is_interleaved else (0, 1, 2)
                    native.kernel.standardise(given.numpy().transpose(axes), out.numpy().transpose(axes), numbers)
                    count_call()
                    return like(image, out)
        return theirs(image, mean, std, inplace)

    return normalize


def plain(image: Any) -> Any:
    return image.as_subclass(torch.Tensor) if type(image) is tv_tensors.Image else image


def like(image: Any, result: torch.Tensor) -> torch.Tensor:
    return result.as_subclass(tv_tensors.Image) if type(image) is tv_tensors.Image else result


def _numbers(given: Any) -> tuple[float, ...] | None:
    if type(given) is torch.Tensor and given.ndim == 1 and given.is_cpu and not given.requires_grad:
        given = given.tolist()
    is_plain = type(given) in (tuple, list) and all(type(each) in (float, int) for each in given)
    return tuple(given) if is_plain else None


@lru_cache(maxsize=64)
def repeated(means: tuple[float, ...], deviations: tuple[float, ...], channels: int, is_interleaved: bool) -> bytes:
    """For `kernel.standardise`. Empty where the original may raise an error."""
    if {len(means), len(deviations)} - {1, channels} or not all(1e-30 < each < 1e30 for each in deviations):
        return b""
    pair = np.array([np.broadcast_to(each, channels) for each in (means, deviations)], np.float32)
    return (np.tile(pair, PERIOD // channels) if is_interleaved else pair.T.repeat(PERIOD)).tobytes()


STAND_INS = (
    StandIn(functional, "to_tensor", _to_tensor),
    StandIn(_functional_tensor, "convert_image_dtype", _convert_image_dtype),
    StandIn(_functional_tensor, "normalize", _normalize),
    *(
        StandIn(_KERNEL_REGISTRY[function], kind, make)
        for function, make in ((v2.to_dtype, _to_dtype), (v2.normalize, _normalize))
        for kind in (torch.Tensor, tv_tensors.Image)
    ),
)
