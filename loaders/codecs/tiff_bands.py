"""A TIFF's bands as an array, for the layouts that Pillow refuses, misreads or cuts to 8 bits.

Pillow still decompresses: each plane is shown to it as an 8-bit grey TIFF, whose pixels are the plane's bytes. tifffile
would need imagecodecs for LZW, the commonest compression.
"""

from __future__ import annotations

import io
import math
import struct

import numpy as np
from PIL import Image, TiffTags
from PIL import TiffImagePlugin as Tiff

from .tiff_layout import BYTE_COMPRESSIONS, FLOAT, GREY, SIGNED, UNCOMPRESSED, UNSIGNED, TiffLayout

MAX_BYTES = 2 << 30
_DIFFERENCES, _FLOAT_DIFFERENCES = 2, 3  # the predictors
_PACKBITS = 32773
_DTYPES: dict[tuple[tuple[int, ...], tuple[int, ...]], np.dtype] = {
    ((number,), (bits,)): np.dtype(f"{kind}{bits // 8}")
    for number, kind in ((UNSIGNED, "u"), (SIGNED, "i"), (FLOAT, "f"))
    for bits in (8, 16, 32, 64)
    if (number, bits) != (FLOAT, 8)
}


def can_read(layout: TiffLayout) -> bool:
    return (
        (layout.numbers, layout.bits) in _DTYPES
        and layout.compression in BYTE_COMPRESSIONS
        and layout.predictor in (1, _DIFFERENCES, _FLOAT_DIFFERENCES)
        and not layout.reversed_bits
    )


def read(data: bytes, layout: TiffLayout, bands: int) -> np.ndarray:
    """The first `bands` bands, as [H, W, bands] in the machine's byte order."""
    if layout.planar:
        return np.concatenate([_plane(data, layout, number, 1) for number in range(bands)], axis=2)
    return _plane(data, layout, 0, layout.bands)[..., :bands]


def _plane(data: bytes, layout: TiffLayout, number: int, bands: int) -> np.ndarray:
    dtype, order = _DTYPES[layout.numbers, layout.bits], layout.order
    size = dtype.itemsize
    width, rows = layout.tile or (layout.width, layout.rows_per_strip)  # of one block, which is a tile or a strip
    across, down = math.ceil(layout.width / width), math.ceil(layout.height / rows)
    height = down * rows if layout.tile else layout.height
    if across * width * height * layout.bands * size > MAX_BYTES:
        raise ValueError(f"it is a TIFF with {layout}, whose values are over the limit of {MAX_BYTES >> 30} GiB")
    blocks = slice(number * across * down, (number + 1) * across * down)
    # Every row of every block, one below the other.
    lines = _decompress(data, layout, blocks, width * bands * size, across * height, rows)

    predictor = 1 if layout.compression in (UNCOMPRESSED, _PACKBITS) else layout.predictor  # as libtiff does
    if predictor == _FLOAT_DIFFERENCES:  # a row holds all the first bytes, then all the second bytes, and so on
        lines = lines.reshape(len(lines), -1, bands).cumsum(axis=1, dtype=np.uint8)
        lines, order = np.ascontiguousarray(lines.reshape(len(lines), size, -1).swapaxes(1, 2)), ">"
    values = lines.view(f"{order}u{size}").astype(f"u{size}", copy=False).reshape(-1, width, bands)
    if predictor == _DIFFERENCES:
        values = values.cumsum(axis=1, dtype=values.dtype)
    if layout.tile:
        values = values.reshape(down, across, rows, width, bands).swapaxes(1, 2).reshape(height, -1, bands)
    return values[: layout.height, : layout.width].view(dtype)


def _decompress(data: bytes, layout: TiffLayout, blocks: slice, width: int, height: int, rows: int) -> np.ndarray:
    offsets = layout.offsets[blocks]
    if len(offsets) != blocks.stop - blocks.start:
        raise OSError("some of the TIFF's strips or tiles are not listed")
    lengths = layout.lengths[blocks]
    if layout.compression == UNCOMPRESSED:  # writers often misstate these lengths
        lengths = tuple(min(rows, height - top) * width for top in range(0, height, rows))
    if any(start + length > len(data) for start, length in zip(offsets, lengths, strict=False)):
        raise OSError("truncated")  # or the tags that are added would be read as pixels
    tags = {
        Tiff.IMAGEWIDTH: (width,),
        Tiff.IMAGELENGTH: (height,),
        Tiff.BITSPERSAMPLE: (8,),
        Tiff.COMPRESSION: (layout.compression,),
        Tiff.PHOTOMETRIC_INTERPRETATION: (GREY,),
        Tiff.STRIPOFFSETS: offsets,
        Tiff.ROWSPERSTRIP: (rows,),
        Tiff.STRIPBYTECOUNTS: lengths or (len(data) - offsets[0],),
    }
    image = Tiff.TiffImageFile(io.BytesIO(_with_tags(data, tags)))
    image.im = Image.new("L", image.size, None).im  # or Pillow would hold these bytes to its limit for pixels
    return np.asarray(image)


def _with_tags(data: bytes, tags: dict[int, tuple[int, ...]]) -> bytes:
    """The file with these tags in place of its own. Older releases of Pillow cannot write a list of strips."""
    table, lists = struct.pack("<H", len(tags)), b""
    for tag, values in tags.items():
        value_or_place = values[0] if len(values) == 1 else len(data) + len(lists)
        table += struct.pack("<HHII", tag, TiffTags.LONG, len(values), value_or_place)
        lists += struct.pack(f"<{len(values)}I", *values)
    header = b"II*\0" + struct.pack("<I", len(data) + len(lists))
    return b"".join([header, memoryview(data)[len(header) :], lists, table, bytes(4)])
