"""The fast path: libjpeg-turbo into a reused buffer, then one pass of the kernel. Other files go through Pillow."""

from __future__ import annotations

import math
import threading

import numpy as np
import simplejpeg
import torch

from ..transforms.augment import Augment
from ..transforms.geometry import Layout, lay_out
from ..transforms.normalise import as_array
from ..transforms.preprocess import Preprocess
from . import any_format, jpeg_header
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


class TurboDecoder:
    def __init__(self, preprocess: Preprocess, augment: Augment | None = None) -> None:
        self.preprocess = preprocess
        self.augment = augment
        self._resizer = Resizer(preprocess)

    def tensor(self, path: str, seed: int) -> torch.Tensor:
        image = torch.empty((3, *self.preprocess.size), dtype=self.preprocess.dtype, device="cpu")
        self.fill(path, seed, as_array(image))
        return image

    def fill(self, path: str, seed: int, out: np.ndarray) -> None:
        self.render(path, any_format.read(path), seed, out)

    def render(self, path: str, data: bytes, seed: int, out: np.ndarray) -> tuple[int, int]:
        """Like `fill`, from the file's bytes. Returns the upright picture's height and width."""
        header = jpeg_header.read_header(data)
        if header and (orientation := plain_orientation(header, data, exif=self.preprocess.exif)):
            size = (header.width, header.height) if _TURNS[orientation][0] else (header.height, header.width)
            layout = lay_out(self.preprocess, self.augment, seed, *size)
            factor = _reduction(layout) if self.preprocess.draft else 1
            if (pixels := decode_jpeg(data, header, factor)) is not None:
                self._place(pixels, size, orientation, factor, layout, out)
                return size
        pixels = np.asarray(any_format.decode(path, data, exif=self.preprocess.exif))
        size = pixels.shape[0], pixels.shape[1]
        self._place(pixels, size, 1, 1, lay_out(self.preprocess, self.augment, seed, *size), out)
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
