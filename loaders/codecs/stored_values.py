"""The numbers that a file of more than 8 bits holds. Pillow gives only the top 8 bits of colour, and rescales some."""

from __future__ import annotations

import io
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, PngImagePlugin

_JPEG2000_HEADER = b"\xff\x4f\xff\x51"


class Values(NamedTuple):
    array: np.ndarray  # [H, W, bands]
    mode: str  # Pillow's name for these bands at 8 bits
    white: int | None = None  # where the file states it
    inverted: bool = False  # 0 is white


class Stored(NamedTuple):
    """A picture as its file holds it. An 8-bit one has only `image`, and one that Pillow cannot read has none."""

    image: Image.Image | None
    read_values: Callable[[], Values] | None = None


def values_reader(image: Any, data: bytes) -> Callable[[], Values] | None:
    """None for a picture of 8 bits. Ask before `image` is loaded, which clears what it knows of the file."""
    if image.format == "PNG" and image.mode in ("RGB", "RGBA") and ";16" in image.tile[0][3]:
        return partial(_png_colour, image, data)
    if image.format == "PPM" and image.mode in ("I", "RGB"):
        decoder, _, offset, arguments = image.tile[0]
        if decoder != "raw" and arguments[-1] > 255:
            return partial(_ppm, image, data, offset, arguments[-1])
    if image.format == "JPEG2000" and (at := data.find(_JPEG2000_HEADER)) >= 0:
        signed, bits = divmod(data[at + 42], 128)
        if bits + 1 > 8:
            return partial(_jpeg2000, image, bits + 1, signed=bool(signed))
    return partial(grey_values, image) if image.mode.startswith(("I", "F")) else None


def grey_values(image: Image.Image, white: int | None = None) -> Values:
    return Values(np.asarray(image)[..., None], "L", white)


def _png_colour(image: Image.Image, data: bytes) -> Values:
    again: Any = PngImagePlugin.PngImageFile(io.BytesIO(data))
    tile = again.tile[0]
    grey = tile[3] == "LA;16B"
    # Told of the other byte order, Pillow keeps each value's low byte. Grey with alpha fits whole into four bytes.
    parts = (*tile[:3], "RGBA" if grey else f"{image.mode};16L")
    again.tile = [tile._make(parts) if hasattr(tile, "_make") else parts]
    if grey:
        return Values(np.asarray(again).view(">u2"), "LA")
    return Values(np.asarray(image).astype(np.uint16) << 8 | np.asarray(again), image.mode)


def _ppm(image: Image.Image, data: bytes, offset: int, white: int) -> Values:
    mode = "RGB" if image.mode == "RGB" else "L"
    count = image.height * image.width * len(mode)
    if data[:2] in (b"P2", b"P3"):
        array = np.array(data[offset:].split()[:count]).astype(np.uint16)
    else:
        array = np.frombuffer(data, ">u2", count, offset)
    return Values(array.reshape(image.height, image.width, -1), mode, white)


def _jpeg2000(image: Image.Image, bits: int, *, signed: bool) -> Values:
    if not image.mode.startswith("I") or bits > 16:
        raise ValueError(f"it is a {bits}-bit {image.mode} JPEG 2000, whose values cannot be read for value_range")
    array = np.asarray(image).astype(np.int32) >> 16 - bits
    return Values(array[..., None] - (1 << bits - 1 if signed else 0), "L")
