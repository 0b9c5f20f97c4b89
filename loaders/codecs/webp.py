"""Still WebP pictures, which libwebp decodes straight into an array.

It is Pillow's own copy of the library, so the bytes are the same. Pillow has checked the container by opening the file.
"""

from __future__ import annotations

import ctypes
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from PIL import Image


class WebP(NamedTuple):
    data: bytes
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
        done = _decoders()[mode](self.data, len(self.data), pixels.ctypes.data, pixels.nbytes, pixels.strides[0])
        return pixels if done else None


def inspect(image: Any, data: bytes) -> WebP | None:
    """Of a file that Pillow has opened and not loaded. None for an animation, or a file with more or fewer bytes."""
    is_whole = int.from_bytes(data[4:8], "little") + 8 == len(data)
    is_still = not (data[12:16] == b"VP8X" and data[20] & 2) and getattr(image, "_WebPImageFile__loaded", 0) == -1
    return WebP(data, image.size[::-1]) if is_whole and is_still and image.mode in _decoders() else None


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
        function.argtypes = ctypes.c_char_p, ctypes.c_size_t, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
        function.restype = ctypes.c_void_p
    return found
