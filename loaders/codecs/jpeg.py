"""JPEGs that can bypass Pillow. Our C gives exactly libjpeg-turbo's bytes, and leaves all that it declines to that."""

from __future__ import annotations

import threading
from typing import Any, NamedTuple

import numpy as np
import simplejpeg

from .. import native
from . import any_format, jpeg_header, jpeg_scans

MAX_SCRATCH_BYTES = 48 << 20  # a worker keeps a buffer for photos of up to 16 megapixels
MAX_PIXELS_IN_A_BYTE = 8 * 64  # a block takes a bit or more

_scratch = threading.local()


class Jpeg(NamedTuple):
    """A pictures.Picture."""

    data: bytes
    size: tuple[int, int]
    orientation: int
    is_native: bool
    can_reduce: bool = True

    def for_kernel(self, factor: int = 1) -> Any:
        return self.data if self.is_native else self.decode(factor)

    def fallback(self) -> Jpeg | None:
        header = jpeg_header.read_header(self.data)
        return self._replace(is_native=False) if header and plain_orientation(header, self.data, exif=False) else None

    def decode(self, factor: int = 1, *, to_keep: bool = False) -> np.ndarray | None:
        height, width = -(-self.size[0] // factor), -(-self.size[1] // factor)
        pixels = np.empty((height, width, 3), np.uint8) if to_keep else _reused_pixels(height, width)
        if self.is_native and native.kernel.decode(self.data, factor, pixels):
            return pixels
        if self.is_native and not self.fallback():
            return None
        smallest = {"min_height": height, "min_width": width} if factor > 1 else {}
        try:
            pixels = simplejpeg.decode_jpeg(self.data, buffer=pixels.ravel(), strict=True, **smallest)
        except (ValueError, KeyError):
            return None
        return pixels if pixels.shape == (height, width, 3) else None


def inspect(data: bytes, decoder: str, *, exif: bool) -> Jpeg | None:
    """None for a file that is left to Pillow."""
    ours = native.kernel.jpeg_header(data) if decoder == "native" and native.decodes_jpeg else None
    if ours and not (exif and ours[2]):
        return Jpeg(data, ours[:2], 1, True) if ours[0] * ours[1] <= any_format.MAX_PIXELS else None
    header = None if decoder == "pillow" else jpeg_header.read_header(data)
    orientation = header and plain_orientation(header, data, exif=exif, checks_scans=not ours)
    return Jpeg(data, header[:2], orientation, bool(ours)) if header and orientation else None


def plain_orientation(header: jpeg_header.Header, data: bytes, *, exif: bool, checks_scans: bool = True) -> int:
    """The orientation, from 1 to 8, of a JPEG that can bypass Pillow; 0 for one that cannot."""
    if (
        header.bits != 8
        or header.components not in (1, 3)
        or header.arithmetic  # libjpeg-turbo does not say when such a file runs out of data
        or not 0 < header.height * header.width <= min(any_format.MAX_PIXELS, MAX_PIXELS_IN_A_BYTE * len(data))
        or (checks_scans and not header.one_scan and (jpeg_scans.too_many(data) or jpeg_scans.lacks_scans(data)))
    ):
        return 0
    return any_format.orientation(data) if exif and header.may_be_turned else 1


def _reused_pixels(height: int, width: int) -> np.ndarray:
    needed = 3 * height * width
    buffer = getattr(_scratch, "buffer", None)
    if buffer is None or len(buffer) < needed:
        buffer = np.empty(needed, np.uint8)
        if needed <= MAX_SCRATCH_BYTES:
            _scratch.buffer = buffer
    return buffer[:needed].reshape(height, width, 3)
