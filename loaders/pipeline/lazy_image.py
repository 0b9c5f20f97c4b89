"""One view of one image, on its way through the steps. They only add operations, which the C later runs together."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.lib.stride_tricks import as_strided
from torchvision.transforms.functional import pil_to_tensor
from torchvision.transforms.v2.functional import resize_image

from ..contracts import as_array
from ..current_session import empty_tensor
from . import pillow_operations
from .image_type import fits
from .operations import ADJUSTMENTS, Adjust, Convolve, Crop, Operation, Pick, Program, Resize, Size, Warp, lies_within
from .source_image import SourceImage, as_value

_IN_PLANES = {ADJUSTMENTS[name] for name in ("hue", "equalize", "greyscale")}
_SIZED = (Crop, Resize, Pick, Warp)


@cache
def resizes_crops_interleaved() -> bool:
    """Whether v2's smooth resize keeps the layout of a crop of interleaved bytes, as it does with torch 2.16."""
    crop = torch.zeros((4, 4, 3), dtype=torch.uint8, device="cpu").permute(2, 0, 1)[..., :3]
    return bool(resize_image(crop, [2, 2]).stride(0) == 1)


class UnsupportedSize(Exception):
    """Raised by a step, before it has drawn or changed anything, to leave an image of this size to the original."""


class Patch(NamedTuple):
    """Floats that erasing puts over a finished image."""

    top: int
    left: int
    size: Size
    values: torch.Tensor  # for each channel, either one or one for each pixel


class LazyImage:
    """`image_type` is None while it holds a value that our steps cannot take, and only the user's own can run."""

    __slots__ = (
        "_first",
        "_has_gaps",
        "height",
        "image_type",
        "is_interleaved",
        "mask",
        "operations",
        "patches",
        "source",
        "width",
    )
    image_type: Any

    def __init__(self, source: SourceImage, mask: Any = None) -> None:
        self._first = source
        self._start(source, mask)

    def _start(self, source: SourceImage, mask: Any) -> None:
        self.source = source
        self.mask = mask
        self.image_type = (
            source.image_type if mask is None or not source.image_type else source.image_type._replace(mask=type(mask))
        )
        self.height, self.width = source.size
        # Whether the original's tensor would hold whole pixels side by side. A later sum of floats rounds by that.
        self.is_interleaved = bool(self.image_type and self.image_type.is_tensor and source.is_interleaved)
        self._has_gaps = False  # as a view of part of each row has
        self.operations: list[Operation] = []
        self.patches: list[Patch] = []

    def add(self, operation: Operation) -> None:
        self.operations.append(operation)
        if self.is_interleaved:
            self._follow_layout(operation)
        if isinstance(operation, _SIZED):
            self.height, self.width = operation.size

    def _follow_layout(self, operation: Operation) -> None:
        """As torchvision's kernel for it does."""
        has_gaps, self._has_gaps = self._has_gaps, False
        if isinstance(operation, Crop):
            self.is_interleaved = lies_within(operation, (self.height, self.width))
            self._has_gaps = operation.size[0] > 1 and (has_gaps or operation.size[1] < self.width)
        elif isinstance(operation, Resize | Pick):
            self.is_interleaved = not has_gaps or (isinstance(operation, Resize) and resizes_crops_interleaved())
        elif isinstance(operation, Convolve) or (isinstance(operation, Adjust) and operation.kind in _IN_PLANES):
            self.is_interleaved = False

    def add_within_limits(self, operation: Crop | Resize | Pick | Warp) -> None:
        if not fits(*operation.size):
            raise UnsupportedSize
        self.add(operation)

    def call(self, transform: Callable[..., Any]) -> None:
        """Run the user's own object on what the steps so far have made."""
        value = self.value()
        if self.source is self._first and self.source.image_type and self.is_untouched:
            # It may work in place, and other views and the caller have this image too.
            value = value.clone() if self.image_type.is_tensor else value.copy()
        if self.mask is None:
            self._start(SourceImage.of_value(transform(value)), None)
        else:
            value, mask = transform(value, self.mask)
            self._start(SourceImage.of_value(value), mask)

    def value(self) -> Any:
        if self.source.in_pillow or self.is_untouched or self.image_type[:2] != (torch.Tensor, 3):
            return values([self])[0]
        batch = as_array(tensor := self.empty())[None]  # the usual case, in the fewest calls
        self.source.run(0, (self.program,), ((batch, self.image_type.levels),))
        if self.patches:
            write_patches(0, [self.patches], [batch])
        return tensor

    def empty(self) -> torch.Tensor:
        channels, height, width = shape = self.image_type.channels, self.height, self.width
        strides = (1, width * channels, channels) if self.is_interleaved else (height * width, width, 1)
        return empty_tensor(shape, strides, self.image_type.dtype)

    def pixels(self, *, in_planes: bool = False) -> np.ndarray:
        """The levels, as [H, W, 3] or [3, H, W] bytes."""
        if not (self.operations or in_planes):
            return self.source.pixels()
        pixels = np.empty((1, 3, self.height, self.width) if in_planes else (1, self.height, self.width, 3), np.uint8)
        write(0, [self], [pixels if in_planes else pixels.transpose(0, 3, 1, 2)])
        return pixels[0]

    @property
    def is_untouched(self) -> bool:
        start = self.source.image_type
        return not start or not (self.operations or self.patches or self.image_type._replace(mask=None) != start)

    @property
    def program(self) -> Program:
        return tuple(self.operations)


def values(images: Sequence[LazyImage]) -> list[Any]:
    """What the original would have made of each."""
    if images[0].source.in_pillow:
        return [_in_pillow(each, each.image_type.dtype) for each in images]
    found: list[Any] = [image.source.value() if image.is_untouched else None for image in images]
    waiting = {at: image for at, image in enumerate(images) if not image.is_untouched}
    tensors = [each.empty() for each in waiting.values()]
    write(0, list(waiting.values()), [as_array(tensor)[None] for tensor in tensors])
    for (at, image), tensor in zip(waiting.items(), tensors, strict=True):
        if image.image_type.is_tensor:
            found[at] = tensor if image.image_type.type is torch.Tensor else tensor.as_subclass(image.image_type.type)
        else:
            found[at] = as_value(tensor.numpy(), image.image_type)
            found[at].info = image.source.info()
    return found


def write(index: int, views: Sequence[LazyImage], batches: Sequence[np.ndarray]) -> None:
    """Each view to that index of its batch. Views with one source share a decode."""
    if views and views[0].source.in_pillow:
        for view, batch in zip(views, batches, strict=True):
            batch[index] = as_array(_in_pillow(view, torch.uint8 if batch.dtype == np.uint8 else view.image_type.dtype))
    elif views and all(view.source is views[0].source for view in views):
        views[0].source.run(
            index, tuple(view.program for view in views), outputs_for([view.image_type for view in views], batches)
        )
        write_patches(index, [view.patches for view in views], batches)
    else:
        for view, batch in zip(views, batches, strict=True):
            write(index, [view], [batch])


def write_patches(index: int, views: Sequence[Sequence[Patch]], batches: Sequence[np.ndarray]) -> None:
    for patches, batch in zip(views, batches, strict=True):
        for top, left, (height, width), patch in patches:
            batch[index, :, top : top + height, left : left + width] = patch.numpy()


def outputs_for(image_types: Sequence[Any], batches: Sequence[np.ndarray]) -> tuple[tuple[np.ndarray, Any], ...]:
    """For `kernel.run`, which always writes three channels, and so is given a single one three times over."""
    return tuple(
        (_with_three_channels(batch), image_type.levels) for image_type, batch in zip(image_types, batches, strict=True)
    )


def _with_three_channels(batch: np.ndarray) -> np.ndarray:
    if batch.shape[1] == 3:
        return batch
    return as_strided(batch, (len(batch), 3, *batch.shape[2:]), (batch.strides[0], 0, *batch.strides[2:]))


def _in_pillow(view: LazyImage, dtype: torch.dtype) -> torch.Tensor:
    pixels = pil_to_tensor(pillow_operations.run(view.source.value(), view.source.size, view.program)).contiguous()
    return pixels if dtype == torch.uint8 else view.image_type.levels.formula.apply(pixels, dtype)
