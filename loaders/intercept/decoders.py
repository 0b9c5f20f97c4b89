"""The stand-ins for torchvision's decoders, and the files that are safe to take from a library that is not Pillow."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from ..codecs import jpeg, jpeg_header, pictures, png, png_chunks
from ..current_session import thread
from .deferred import differing
from .stand_ins import StandIn

UNCHANGED, IN_RGB = 0, 3  # torchvision's modes
LACKING = "our C does not take this file, or these flags"
MOST_CHUNK_BYTES = 1 << 20
# They change no pixel, and libpng at most warns of their content.
_HARMLESS = {b"IHDR", b"PLTE", b"IDAT", b"IEND", b"pHYs", b"tIME", b"gAMA", b"cHRM", b"sRGB", b"iCCP"}
_TEXTS = {b"tEXt", b"zTXt", b"iTXt"}
_FULL_WINDOW = 0x78  # the first byte of compressed data. libpng holds a file to any smaller window that it declares


def inspect(data: bytes) -> tuple[pictures.Picture, int] | None:
    """The picture as it is stored, and its channels, which are 0 for a palette."""
    if header := jpeg_header.read_header(data):
        found = jpeg.inspect(data, "native", exif=False)
        return found and (found, header.components)
    if not data.startswith(png_chunks.SIGNATURE):
        return None
    picture = pictures.inspect(data, "native", exif=False, drops_alpha=True)
    if not (isinstance(picture, png.Png) and picture.bits == 8 and data[picture.spans[0][0]] == _FULL_WINDOW):
        return None
    chunks = list(png_chunks.chunks(data))
    for kind, start, stop in chunks:
        is_known = kind in _HARMLESS or (kind in _TEXTS and b"exif" not in data[start : start + 40].lower())
        if not is_known or (kind != b"IDAT" and stop - start > MOST_CHUNK_BYTES):
            return None
    kinds = [kind for kind, _, _ in chunks]
    is_whole = data.startswith(png_chunks.END, chunks[-1][1]) and png_chunks.has_right_checksums(data, every=True)
    is_regular = is_whole and kinds.count(b"PLTE") == bool(picture.palette)
    return (picture, 0 if picture.palette else picture.channels) if is_regular else None


def _pixels(data: bytes, mode: int, exif: bool, name: str) -> Any:
    picture, channels = inspect(data) or (None, None)
    if not picture or (name == "decode_jpeg" and not picture.can_reduce):
        return None
    is_plain = channels == 3 or (channels == 1 and mode == IN_RGB)
    is_upright = not (exif and picture.can_reduce and b"Exif" in jpeg_header.metadata(data))
    if not is_upright:  # torchvision's turns each give a layout of their own
        header = jpeg_header.read_header(data)
        is_upright = bool(header and not header.may_be_turned)
    return picture.decode(to_keep=True) if is_plain and is_upright else None


def _decode(name: str, theirs: Any) -> Any:
    def decode(data: Any, *rest: Any) -> Any:
        if (session := thread.session) and "decode_image" not in differing and len(rest) == 2:
            (mode, exif), pixels = rest, None
            is_bytes = type(data) is torch.Tensor and data.dtype == torch.uint8 and data.ndim == 1 and data.is_cpu
            if is_bytes and data.is_contiguous() and mode in (UNCHANGED, IN_RGB):
                pixels = _pixels(data.numpy().tobytes(), mode, bool(exif), name)
            file = session.open_file()
            if pixels is not None:
                return torch.from_numpy(pixels).permute(2, 0, 1)
            session.fall_back(file, LACKING, "torchvision.io")
        return theirs(data, *rest)

    return decode


# torchvision's functions look these up at each call, so they serve a script that imported a function by name too.
STAND_INS = tuple(
    StandIn(torch.ops.image, name, partial(_decode, name))
    for name in ("decode_image", "decode_jpeg")
    if hasattr(torch.ops.image, name)
)
