"""The stand-ins for torchvision v2's kernels on uint8 tensors, which recipes with boxes and image processors call."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import torch
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional as v2
from torchvision.transforms.v2.functional._geometry import _compute_resized_output_size
from torchvision.transforms.v2.functional._utils import _KERNEL_REGISTRY

from ..current_session import thread
from ..pipeline.image_type import fits
from ..pipeline.lazy_image import resizes_crops_interleaved
from ..pipeline.operations import ADJUSTMENTS, AS_TENSOR, FILTERS, Adjust, Operation, Resize, Size
from .deferred import LEAST_PIXELS, Core, differing
from .session import count_call
from .stand_ins import StandIn
from .tensors import like, plain

_SMOOTH = (InterpolationMode.BILINEAR, InterpolationMode.BICUBIC)


def _is_taken(image: Any, name: str) -> bool:
    if not (thread.session and type(image) in (torch.Tensor, tv_tensors.Image)) or name in differing:
        return False
    image = plain(image)
    is_plain = (
        image.dtype == torch.uint8 and image.is_cpu and image.layout == torch.strided and not torch._C._is_tracing()
    )
    if not (is_plain and image.shape[:-2] in ((3,), (1, 3))):
        return False
    (channel, row, column), (height, width) = image.stride()[-3:], image.shape[-2:]
    is_usual = ((channel, column) == (1, 3) and row >= 3 * width) or (
        column == 1 and channel >= height * row >= height * width
    )
    return is_usual and min(height, width) > 1 and height * width >= LEAST_PIXELS and fits(height, width)


def _run(image: Any, operation: Operation, size: Size, *, keeps_layout: bool = True) -> torch.Tensor:
    count_call()
    given = plain(image)
    planes = given.numpy().reshape(given.shape[-3:])
    is_interleaved = planes.strides[0] == 1
    pixels = (
        np.ascontiguousarray(planes.transpose(1, 2, 0))
        if is_interleaved
        else np.ascontiguousarray(planes).transpose(1, 2, 0)
    )
    layout = torch.channels_last if is_interleaved and keeps_layout else torch.contiguous_format
    out = torch.empty((1, 3, *size), dtype=torch.uint8, device="cpu", memory_format=layout)
    Core("RGB", size[::-1], pixels, (operation,)).write(out.numpy())
    if given.ndim == 3:
        return like(image, out[0])
    # Later kernels choose their layout by the stride of a batch of one. A resize sets it anew, as `[None]` does.
    return like(image, out[0][None] if isinstance(operation, Resize) or given.stride(0) == 3 else out)


def _resize(theirs: Any) -> Any:
    def resize(
        image: Any, size: Any, interpolation: Any = _SMOOTH[0], max_size: Any = None, antialias: Any = True
    ) -> Any:
        method = next((each for each in _SMOOTH if interpolation in (each, each.value, FILTERS[each.value])), None)
        if method and type(interpolation) is not float and antialias is True and _is_taken(image, "tensor resize"):
            was, is_dense = tuple(image.shape[-2:]), image.stride()[-2] == 3 * image.shape[-1]
            height, width = _compute_resized_output_size(was, size=size, max_size=max_size)
            if (
                type(height) is type(width) is int
                and (height, width) != was
                and min(height, width) > 1
                and fits(height, width)
            ):
                return _run(
                    image,
                    Resize((height, width), FILTERS[method.value], AS_TENSOR, False),
                    (height, width),
                    keeps_layout=is_dense or resizes_crops_interleaved(),
                )
        return theirs(image, size, interpolation=interpolation, max_size=max_size, antialias=antialias)

    return resize


def _adjust(name: str, theirs: Any) -> Any:
    def adjust(image: Any, *arguments: Any, **options: Any) -> Any:
        given = [*arguments, *options.values()]
        if len(given) == 1 and options.keys() <= {f"{name}_factor"} and type(factor := given[0]) is float:
            is_usual = 0 < abs(factor) <= 0.5 if name == "hue" else 0 <= factor < 1000
            if is_usual and _is_taken(image, "tensor colour"):
                return _run(
                    image,
                    Adjust(ADJUSTMENTS[name], factor, AS_TENSOR),
                    tuple(image.shape[-2:]),
                    keeps_layout=name != "hue",
                )
        return theirs(image, *arguments, **options)

    return adjust


_MAKERS = {v2.resize: _resize} | {
    getattr(v2, f"adjust_{name}"): partial(_adjust, name) for name in ("brightness", "contrast", "saturation", "hue")
}
STAND_INS = tuple(
    StandIn(_KERNEL_REGISTRY[function], kind, make)
    for function, make in _MAKERS.items()
    for kind in (torch.Tensor, tv_tensors.Image)
)
