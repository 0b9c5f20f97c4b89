"""Write decoded pixels into a batch: with the C kernel, or with torch where the kernel could not be compiled."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from PIL import Image

from ..contracts import as_array
from ..native import kernel
from ..pipeline.geometry import Layout, Span
from ..pipeline.levels import levels_of, normalise
from ..pipeline.preprocess import PADDING
from ..pipeline.recipe import Recipe
from . import pillow
from .placement import Placement

BILINEAR, BICUBIC, BLOCKS = range(3)  # the kernel's filters

# An index in the batch, a JPEG, and where it goes; or else the seed of its random crop, if it is upright.
Request = tuple[int, bytes, Placement | int]


class Resizer:
    """An `out` has the shape [3, h, w] and any strides, so a view of it flips or turns the image."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self._levels = levels_of(recipe.normalise)
        self._filters = (BICUBIC, BICUBIC) if recipe.resize.interpolation == "bicubic" else (BILINEAR, BLOCKS)
        crop, flip = recipe.crop, recipe.flip.probability if recipe.flip else 0
        self._crop = (*crop.scale, *crop.ratio, flip) if crop else (1, 1, 1, 1, flip)

    def resize(self, pixels: np.ndarray, rows: Span, columns: Span, out: np.ndarray, *, reduced: bool = False) -> None:
        """From contiguous [H, W, 3] bytes, which may be those of a `reduced` decode."""
        if kernel:
            kernel.resize(pixels, out, self._levels, rows, columns, self._filters[reduced], PADDING)
        elif pillow.is_strip(rows, columns, out.shape[1:]):  # torch cannot resize a part with fractional edges
            shape = replace(self._recipe.resize, size=(out.shape[1], out.shape[2]))
            image = pillow.resize(Image.fromarray(pixels), Layout(rows, columns, False), shape)
            self.normalise(np.asarray(image).transpose(2, 0, 1), out)
        else:
            source = torch.from_numpy(np.require(pixels, requirements="W")).permute(2, 0, 1)
            resized = resize_with_torch(source, rows, columns, out.shape[1:], self._recipe.resize.interpolation)
            out[...] = as_array(normalise(resized, self._recipe.normalise))

    def decode_and_resize(self, requests: Sequence[Request], images: np.ndarray) -> list[bool]:
        """JPEGs into their places in a batch, and whether each was regular. Only with the kernel."""
        return kernel.decode_and_resize(tuple(requests), images, self._levels, self._filters, PADDING, self._crop)

    def normalise(self, planes: np.ndarray, out: np.ndarray) -> None:
        """From contiguous [3, h, w] bytes that already have the right size."""
        if kernel:
            kernel.normalise(planes, out, self._levels)
        else:
            out[...] = as_array(normalise(torch.tensor(planes), self._recipe.normalise))


def resize_with_torch(image: torch.Tensor, rows: Span, columns: Span, size: tuple[int, ...], mode: str) -> torch.Tensor:
    """A uint8 [3, H, W] image on the CPU, laid out in an output of `size`."""
    image = image[:, int(rows.start) : math.ceil(rows.stop), int(columns.start) : math.ceil(columns.stop)]
    resized = torch.nn.functional.interpolate(image[None], (rows.resized, columns.resized), mode=mode, antialias=True)
    if resized.shape[2:] == size:
        return resized[0]
    right, bottom = size[1] - columns.resized - columns.offset, size[0] - rows.resized - rows.offset
    return torch.nn.functional.pad(resized[0], (columns.offset, right, rows.offset, bottom), value=PADDING)
