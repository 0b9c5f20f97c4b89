"""libjpeg-turbo into a reused buffer, then one pass of the kernel. Other files go through Pillow."""

from __future__ import annotations

import math
import threading
from dataclasses import replace

import numpy as np
import simplejpeg

from ..pipeline.recipe import Recipe
from . import any_format, jpeg_header, jpeg_scans
from .decoder import Decoder
from .placement import Placement, place
from .resize import Resizer

MAX_SCRATCH_BYTES = 48 << 20  # a worker keeps a buffer for photos of up to 16 megapixels
MAX_PIXELS_IN_A_BYTE = 8 * 64  # a block takes a bit or more

_scratch = threading.local()


class TurboDecoder(Decoder):
    cached_as = "turbo"

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self._resizer = Resizer(recipe)

    def decode(self, name: str, data: bytes) -> np.ndarray:
        header, step = jpeg_header.read_header(data), self.recipe.decode
        pixels = decode_jpeg(data, header) if header and plain_orientation(header, data, exif=step.exif) == 1 else None
        return np.asarray(any_format.decode(name, data, step)) if pixels is None else pixels

    def unpack(self, name: str, data: bytes) -> object:
        header = jpeg_header.read_header(data)
        pixels = decode_jpeg(data, header) if header and plain_orientation(header, data, exif=False) else None
        return any_format.decode(name, data, replace(self.recipe.decode, exif=False)) if pixels is None else pixels

    def render(self, name: str, data: bytes, seed: int, out: np.ndarray) -> tuple[int, int]:
        header, step = jpeg_header.read_header(data), self.recipe.decode
        if header and (orientation := plain_orientation(header, data, exif=step.exif)):
            placed = place(self.recipe, seed, header.height, header.width, orientation, step.draft)
            if (pixels := decode_jpeg(data, header, placed.factor)) is not None:
                return self._resize(pixels, placed, out)
        pixels = np.asarray(any_format.decode(name, data, step))
        return self._resize(pixels, place(self.recipe, seed, pixels.shape[0], pixels.shape[1], 1, False), out)

    def _resize(self, pixels: np.ndarray, placed: Placement, out: np.ndarray) -> tuple[int, int]:
        if placed.transpose_pixels:
            pixels = np.ascontiguousarray(pixels.transpose(1, 0, 2))
        self._resizer.resize(pixels, placed.rows, placed.columns, placed.view(out), reduced=placed.factor > 1)
        return placed.size


def plain_orientation(header: jpeg_header.Header, data: bytes, *, exif: bool) -> int:
    """The orientation, from 1 to 8, of a JPEG that can bypass Pillow; 0 for one that cannot."""
    if (
        header.bits != 8
        or header.components not in (1, 3)
        or header.arithmetic  # libjpeg-turbo does not say when such a file runs out of data
        or not 0 < header.height * header.width <= min(any_format.MAX_PIXELS, MAX_PIXELS_IN_A_BYTE * len(data))
        or (not header.one_scan and (jpeg_scans.too_many(data) or jpeg_scans.lacks_scans(data)))
    ):
        return 0
    return any_format.orientation(data) if exif and header.may_be_turned else 1


def decode_jpeg(data: bytes, header: jpeg_header.Header, factor: int = 1) -> np.ndarray | None:
    """[H, W, 3] at 1/factor of the size, valid until this thread's next call; None at the least irregularity."""
    height, width = math.ceil(header.height / factor), math.ceil(header.width / factor)
    smallest = {"min_height": height, "min_width": width} if factor > 1 else {}
    try:
        pixels = simplejpeg.decode_jpeg(data, buffer=reused_pixels(height, width).ravel(), strict=True, **smallest)
    except (ValueError, KeyError):
        return None
    return pixels if pixels.shape == (height, width, 3) else None


def reused_pixels(height: int, width: int) -> np.ndarray:
    """Room for [height, width, 3] bytes, valid until this thread's next call."""
    needed = 3 * height * width
    buffer = getattr(_scratch, "buffer", None)
    if buffer is None or len(buffer) < needed:
        buffer = np.empty(needed, np.uint8)
        if needed <= MAX_SCRATCH_BYTES:
            _scratch.buffer = buffer
    return buffer[:needed].reshape(height, width, 3)
