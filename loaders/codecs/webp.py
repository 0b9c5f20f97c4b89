"""Still WebP pictures, which libwebp decodes straight into an array.

It is Pillow's own copy of the library, so the bytes are the same. Pillow has checked the container by opening the file.
"""

from __future__ import annotations

import ctypes
import re
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

MOST_CHUNKS = 6
_STILL = re.compile(rb"(VP8[ L])|VP8X(?:ICCP)?(ALPHVP8 |VP8[ L])(?:EXIF|XMP )*")  # the chunks' kinds, in order
_HAS_ALPHA = 0x10  # among VP8X's flags


class WebP(NamedTuple):
    data: bytes
    span: tuple[int, int]  # of the chunks that hold its pixels, past which the decoder must not read
    size: tuple[int, int]  # the height and width, as it is stored
    orientation: int = 1
    is_native: bool = False
    can_reduce: bool = False

    def for_kernel(self, factor: int = 1) -> np.ndarray | None:
        return self._pixels("RGB")

    def decode(self, factor: int = 1, *, to_keep: bool = False) -> np.ndarray | None:
        return self._pixels("RGB")

    def fallback(self) -> None:
        return None

    def core(self, image: Any) -> Any:
        """For the image that Pillow has opened, in its own mode."""
        pixels = self._pixels(image.mode)
        return None if pixels is None else Image.frombytes(image.mode, image.size, pixels.data).im

    def finish(self, image: Any) -> None:
        """Leave the image as Pillow does after decoding its one frame."""
        image.info["timestamp"] = image.info["duration"] = 0
        image._WebPImageFile__loaded, image.tile = 0, []

    def _pixels(self, mode: str) -> np.ndarray | None:
        pixels = np.empty((*self.size, len(mode)), np.uint8)
        frame = np.frombuffer(self.data, np.uint8)[slice(*self.span)]
        done = _decoders()[mode](frame.ctypes.data, len(frame), pixels.ctypes.data, pixels.nbytes, pixels.strides[0])
        return pixels if done else None


def inspect(image: Any, data: bytes) -> WebP | None:
    """Of a file that Pillow has opened and not loaded. None for an animation, or a file with unusual chunks."""
    kinds: list[bytes] = []
    starts = [12]
    while starts[-1] + 8 <= len(data) and len(kinds) < MOST_CHUNKS:
        at = starts[-1]
        size = int.from_bytes(data[at + 4 : at + 8], "little")
        kinds.append(data[at : at + 4])
        starts.append(at + 8 + size + size % 2)
    is_whole = int.from_bytes(data[4:8], "little") + 8 == len(data) == starts[-1]
    if not (is_whole and (found := _STILL.fullmatch(b"".join(kinds))) and image.mode in _decoders()):
        return None
    if getattr(image, "_WebPImageFile__loaded", 0) != -1 or (b"ALPH" in kinds and not data[20] & _HAS_ALPHA):
        return None
    first, stop = found.span(found.lastindex or 0)
    return WebP(data, (starts[first // 4], starts[stop // 4]), image.size[::-1])


@cache
def _decoders() -> dict[str, Any]:
    """By mode. There are none where Pillow does not export the library's functions, as on Windows."""
    try:
        from PIL import _webp

        library = ctypes.CDLL(_webp.__file__)
        found = {mode: getattr(library, f"WebPDecode{mode}Into") for mode in ("RGB", "RGBA")}
    except (ImportError, OSError, AttributeError):
        return {}
    for function in found.values():
        function.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
        function.restype = ctypes.c_void_p
    return found
