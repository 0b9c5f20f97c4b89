"""The one interface to the files that bypass Pillow, whatever their format."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Protocol

import numpy as np
from PIL import Image

from .. import native
from ..errors import is_shortage
from . import any_format, jpeg, jpeg_header, loading, png_chunks, rgb, webp
from .options import Decode


class Picture(Protocol):
    """Its pixels are those of `Image.open(file).convert("RGB")`. None, from any method, leaves the file to Pillow."""

    @property
    def data(self) -> bytes: ...

    @property
    def size(self) -> tuple[int, int]:
        """The height and width, as it is stored."""

    @property
    def orientation(self) -> int: ...

    @property
    def is_native(self) -> bool:
        """Whether our C is to make its rows. Only decoding can show that it is regular enough."""

    @property
    def can_reduce(self) -> bool:
        """Whether a `factor` may be 2, 4 or 8."""

    def for_kernel(self, factor: int = 1) -> Any:
        """What `kernel.run` takes. Unless it is native, that lasts only until this thread's next call."""

    def decode(self, factor: int = 1, *, to_keep: bool = False) -> np.ndarray | None:
        """[H, W, 3] at 1/factor of the size. Unless it is to keep, it lasts only until this thread's next call."""

    def fallback(self) -> Picture | None:
        """The same file for the next decoder, after our C has declined it."""


def inspect(data: bytes, decoder: str, *, exif: bool, drops_alpha: bool = False) -> Picture | None:
    """None for a file that is left to Pillow, and so for one with transparency that must be blended."""
    if data.startswith(jpeg_header.SIGNATURE):
        return jpeg.inspect(data, decoder, exif=exif)
    if decoder != "native" or not (data.startswith(png_chunks.SIGNATURE) or data[8:12] == b"WEBP"):
        return None
    try:
        image = any_format.open_image(data)
        any_format.check_size(data, *image.size)
        if found := loading.bypass(image, data):
            found.finish(image)
    except Exception as error:  # Pillow raises many types for damaged metadata, and will say which
        if is_shortage(error):
            raise
        return None
    # Pillow warns as it drops the alpha of a palette's colours.
    is_dropped = drops_alpha and not isinstance(image.info.get("transparency"), bytes)
    if not found or image.mode.startswith("I") or (rgb.has_alpha(image) and not is_dropped):
        return None
    if not (exif and image.info):
        return found
    pixel = Image.new("L", (1, 1))
    pixel.info = image.info
    return found._replace(orientation=any_format.orientation_of(pixel))


def upright_pixels(name: str, data: bytes, decoder: str, options: Decode) -> np.ndarray:
    """Any file's whole picture as [H, W, 3] bytes, valid until this thread's next call."""
    found = inspect(data, decoder, exif=options.exif, drops_alpha=options.alpha == "drop")
    pixels = found.decode() if found and found.orientation == 1 else None
    return np.asarray(any_format.decode(name, data, options, decoder)) if pixels is None else pixels


def decode_only(name: str, data: bytes, decoder: str, options: Decode) -> object:
    """The least that a load at full size must do, for benchmarks to time: no turning, and no copy."""
    if decoder == "native" and is_decoded_natively(data):
        return None
    found = inspect(data, decoder, exif=False)
    pixels = found.decode() if found else None
    return any_format.decode(name, data, replace(options, exif=False), decoder) if pixels is None else pixels


def is_decoded_natively(data: bytes) -> bool:
    """Finding out costs a decode."""
    found = inspect(data, "native", exif=False)
    if isinstance(found, webp.WebP):
        return found.decode() is not None
    file = found and found.is_native and found.for_kernel()
    return bool(file and native.kernel.decode(file, 1, None))
