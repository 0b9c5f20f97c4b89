"""The fast path: libjpeg-turbo into a reused buffer, then one pass of the kernel. Other files go through Pillow."""

from __future__ import annotations

import math
import threading
from dataclasses import replace

import numpy as np
import simplejpeg

from ..transforms.geometry import Layout, lay_out
from ..transforms.recipe import Recipe
from . import any_format, jpeg_header, jpeg_scans
from .decoder import Decoder
from .resize import Resizer

DRAFT_MARGIN = 2  # a reduced decode leaves this much shrinking to the filter, on average over the two axes
MAX_SCRATCH_BYTES = 48 << 20  # a worker keeps a buffer for photos of up to 16 megapixels

# To stand a stored picture upright: transpose it or not, then mirror its rows or not, and its columns or not.
_TURNS = {
    1: (False, False, False),
    2: (False, False, True),
    3: (False, True, True),
    4: (False, True, False),
    5: (True, False, False),
    6: (True, False, True),
    7: (True, True, True),
    8: (True, True, False),
}

_scratch = threading.local()


class TurboDecoder(Decoder):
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
            size = (header.width, header.height) if _TURNS[orientation][0] else (header.height, header.width)
            layout = lay_out(self.recipe, seed, *size)
            factor = _reduction(layout) if step.draft else 1
            if (pixels := decode_jpeg(data, header, factor)) is not None:
                self._place(pixels, size, orientation, factor, layout, out)
                return size
        pixels = np.asarray(any_format.decode(name, data, step))
        size = pixels.shape[0], pixels.shape[1]
        self._place(pixels, size, 1, 1, lay_out(self.recipe, seed, *size), out)
        return size

    def _place(
        self, pixels: np.ndarray, size: tuple[int, int], orientation: int, factor: int, layout: Layout, out: np.ndarray
    ) -> None:
        """Resize the pixels as they are stored, into a view of `out` that leaves them upright."""
        rows, columns, flip = layout
        transpose, mirror_rows, mirror_columns = _TURNS[orientation]
        if mirror_rows:
            rows, out = rows.mirrored(size[0], out.shape[1]), out[:, ::-1]
        if mirror_columns:
            columns = columns.mirrored(size[1], out.shape[2])
        if mirror_columns != flip:
            out = out[:, :, ::-1]
        if transpose and min(rows.shrink, columns.shrink) < 2:
            # Turning afterwards swaps the two passes. That shows in the rounding, unless both shrink well.
            pixels = np.ascontiguousarray(pixels.transpose(1, 0, 2))
        elif transpose:
            rows, columns, out = columns, rows, out.transpose(0, 2, 1)
        if factor > 1:
            rows, columns = rows.scaled(1 / factor, pixels.shape[0]), columns.scaled(1 / factor, pixels.shape[1])
        self._resizer.resize(pixels, rows, columns, out, reduced=factor > 1)


def plain_orientation(header: jpeg_header.Header, data: bytes, *, exif: bool) -> int:
    """The orientation, from 1 to 8, of a JPEG that can bypass Pillow; 0 for one that cannot."""
    if (
        header.bits != 8
        or header.components not in (1, 3)
        or not 0 < header.height * header.width <= any_format.MAX_PIXELS
        or (not header.one_scan and jpeg_scans.too_many(data))
    ):
        return 0
    return any_format.orientation(data) if exif and header.may_be_turned else 1


def decode_jpeg(data: bytes, header: jpeg_header.Header, factor: int = 1) -> np.ndarray | None:
    """[H, W, 3] at 1/factor of the size, valid until this thread's next call; None at the least irregularity."""
    height, width = math.ceil(header.height / factor), math.ceil(header.width / factor)
    needed = 3 * height * width
    buffer = getattr(_scratch, "buffer", None)
    if buffer is None or len(buffer) < needed:
        buffer = np.empty(needed, np.uint8)
        if needed <= MAX_SCRATCH_BYTES:
            _scratch.buffer = buffer
    smallest = {"min_height": height, "min_width": width} if factor > 1 else {}
    try:
        pixels = simplejpeg.decode_jpeg(data, buffer=buffer, strict=True, **smallest)
    except (ValueError, KeyError):
        return None
    return pixels if pixels.shape == (height, width, 3) else None


def _reduction(layout: Layout) -> int:
    """Only 1/2, 1/4 and 1/8 have SIMD paths; the other ratios are slower than a full decode."""
    # Each axis adds an error that falls with its shrinking, so a wide picture has more to spare than its height shows.
    spare = math.sqrt(2) / math.hypot(1 / layout.rows.shrink, 1 / layout.columns.shrink) / DRAFT_MARGIN
    return next(factor for factor in (8, 4, 2, 1) if factor <= max(spare + 1e-9, 1))
