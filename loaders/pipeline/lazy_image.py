"""One view of one picture, on its way through the steps. They only add operations, which the C later runs together."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import as_strided

from .. import native
from ..contracts import as_array
from .image_type import ImageType, fits
from .source_image import SourceImage, as_value

Operation = tuple[Any, ...]  # a name and its arguments, as native/steps/canvas.h lists them


class UnsupportedSize(Exception):
    """Raised by a step, before it has changed the picture, to leave a picture of this size to the original."""


class LazyImage:
    """`form` is None while it holds a value that our steps cannot take, and only the user's own can run."""

    __slots__ = ("_first", "erasures", "form", "height", "mask", "operations", "origin", "width")
    form: Any

    def __init__(self, origin: SourceImage, mask: Any = None) -> None:
        self._first = origin
        self._start(origin, mask)

    def _start(self, origin: SourceImage, mask: Any) -> None:
        self.origin = origin
        self.mask = mask
        self.form = origin.form if mask is None or not origin.form else origin.form._replace(mask=type(mask))
        self.height, self.width = origin.size
        self.operations: list[Operation] = []
        self.erasures: list[Operation] = []  # they hold finished values, and come last

    def add(self, *operation: Any) -> None:
        self.operations.append(operation)

    def add_sized(self, name: str, height: int, width: int, *arguments: float) -> None:
        if not fits(height, width):
            raise UnsupportedSize
        self.operations.append((name, height, width, *arguments))
        self.height, self.width = height, width

    def call(self, transform: Callable[..., Any]) -> None:
        """Run the user's own object on what the steps so far have made."""
        value = self.value()
        if self.origin is self._first and self.origin.form and self.is_untouched:
            # It may work in place, and other views and the caller have this picture too.
            value = value.clone() if self.form.is_tensor else value.copy()
        if self.mask is None:
            self._start(SourceImage.of_value(transform(value)), None)
        else:
            value, mask = transform(value, self.mask)
            self._start(SourceImage.of_value(value), mask)

    def value(self) -> Any:
        return values([self])[0]

    def pixels(self) -> np.ndarray:
        """[H, W, 3] bytes, of a picture that is still in bytes."""
        if not self.operations:
            return self.origin.pixels()
        pixels = np.empty((1, self.height, self.width, 3), np.uint8)
        write(0, [self], [pixels.transpose(0, 3, 1, 2)])
        return pixels[0]

    @property
    def is_untouched(self) -> bool:
        start = self.origin.form
        return not start or not (self.operations or self.erasures or self.form._replace(mask=None) != start)

    @property
    def program(self) -> tuple[Operation, ...]:
        return (*self.operations, *self.erasures)


def values(pictures: Sequence[LazyImage]) -> list[Any]:
    """What the original would have made of each."""
    found: list[Any] = [picture.origin.value() if picture.is_untouched else None for picture in pictures]
    waiting = {at: picture for at, picture in enumerate(pictures) if not picture.is_untouched}
    tensors = [
        torch.empty((1, each.form.channels, each.height, each.width), dtype=each.form.dtype, device="cpu")
        for each in waiting.values()
    ]
    write(0, list(waiting.values()), list(map(as_array, tensors)))
    for (at, picture), tensor in zip(waiting.items(), tensors, strict=True):
        if picture.form.is_tensor:
            found[at] = tensor.squeeze_(0).as_subclass(picture.form.type)
        else:
            found[at] = as_value(tensor[0].numpy(), picture.form)
            found[at].info = picture.origin.info()
    return found


def write(index: int, views: Sequence[LazyImage], batches: Sequence[np.ndarray]) -> None:
    """Each view to that index of its batch. Views with one origin share a decode."""
    if views and all(view.origin is views[0].origin for view in views):
        origin, outputs = views[0].origin, for_kernel([view.form for view in views], batches)
        programs = tuple(view.program for view in views)
        if not native.kernel.run_steps(((index, origin.for_kernel(), programs),), outputs)[0]:
            native.kernel.run_steps(((index, origin.pixels(), programs),), outputs)
    else:
        for view, batch in zip(views, batches, strict=True):
            write(index, [view], [batch])


def for_kernel(forms: Sequence[ImageType], batches: Sequence[np.ndarray]) -> tuple[tuple[np.ndarray, Any], ...]:
    """The C always writes three channels, so it is given a single one three times over."""
    return tuple((_with_three_channels(batch), form.levels) for form, batch in zip(forms, batches, strict=True))


def _with_three_channels(batch: np.ndarray) -> np.ndarray:
    if batch.shape[1] == 3:
        return batch
    return as_strided(batch, (len(batch), 3, *batch.shape[2:]), (batch.strides[0], 0, *batch.strides[2:]))
