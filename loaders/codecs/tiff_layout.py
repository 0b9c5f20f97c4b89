"""How a TIFF's first picture is stored, as its tags say."""

from __future__ import annotations

import io
import math
from typing import Any, NamedTuple

from PIL import ExifTags
from PIL import TiffImagePlugin as Tiff

WHITE_IS_ZERO, GREY, RGB, PALETTE, CMYK, YCBCR = 0, 1, 2, 3, 5, 6
UNSIGNED, SIGNED, FLOAT = 1, 2, 3
UNCOMPRESSED = 1
# These pack bytes, whatever the bytes mean.
BYTE_COMPRESSIONS = {1: "no", 5: "LZW", 8: "Deflate", 32773: "PackBits", 32946: "Deflate", 34925: "LZMA", 50000: "Zstd"}

_MOST_RATIOS = {1: 1, 5: 2731, 8: 1032, 32773: 64, 32946: 1032}  # the bytes that each can make of one
_SMALL = 16 << 20  # bytes of pixels
_COMPRESSIONS = BYTE_COMPRESSIONS | {6: "old JPEG", 7: "JPEG", 34712: "JPEG 2000", 34887: "LERC", 50001: "WebP"}
_COLOURS = {WHITE_IS_ZERO: "grey", GREY: "grey", RGB: "RGB", PALETTE: "palette", CMYK: "CMYK", YCBCR: "YCbCr", 8: "Lab"}
_NUMBERS = {UNSIGNED: "unsigned integers", SIGNED: "signed integers", FLOAT: "floats", 5: "complex", 6: "complex"}


class TiffLayout(NamedTuple):
    order: str  # "<" or ">"
    width: int
    height: int
    bands: int
    bits: tuple[int, ...]  # the different widths among the bands
    numbers: tuple[int, ...]  # the different kinds of number among them
    colours: int
    extra_bands: tuple[int, ...]  # 1 is premultiplied alpha, 2 is alpha and 0 is anything else
    planar: bool
    compression: int
    predictor: int
    reversed_bits: bool
    subsampled: bool
    tile: tuple[int, int] | None  # width and height
    rows_per_strip: int
    offsets: tuple[int, ...]  # of the strips or tiles
    lengths: tuple[int, ...]
    orientation: int

    def __str__(self) -> str:
        bits = " and ".join(f"{each}-bit" for each in self.bits)
        numbers = " and ".join(_NUMBERS.get(each, "values") for each in self.numbers)
        details = [
            _COLOURS.get(self.colours, f"photometric interpretation {self.colours}"),
            *(["subsampled"] if self.subsampled else []),
            *(["sparse"] if self.is_sparse else []),
            "planar" if self.planar else "interleaved",
            f"{_COMPRESSIONS.get(self.compression, f'type {self.compression}')} compression",
        ]
        return f"{self.bands} band{'s' * (self.bands != 1)} of {bits} {numbers} ({', '.join(details)})"

    @property
    def is_sparse(self) -> bool:
        """GDAL can leave out the blocks that hold no data."""
        return 0 in self.offsets

    def is_too_short(self, length: int) -> bool:
        """Whether a file of this length cannot hold the picture. Pillow leaves the strips that are not listed black."""
        width, rows = self.tile or (self.width, self.rows_per_strip)
        blocks = math.ceil(self.width / width) * math.ceil(self.height / rows) * (self.bands if self.planar else 1)
        size = self.width * self.height * self.bands * self.bits[0] // 8
        return len(self.offsets) < blocks or size > max(_SMALL, _MOST_RATIOS.get(self.compression, math.inf) * length)


def read_layout(data: bytes) -> TiffLayout:
    order, big = "<" if data.startswith(b"II") else ">", 43 in data[2:4]
    # Pillow knows a BigTIFF only by its little-endian signature, but takes the byte order separately.
    tags = Tiff.ImageFileDirectory_v2(b"II\x2b\0" + data[4:16] if big else data[:8], prefix=data[:2])
    if tags.next + 2 > len(data):
        raise OSError("truncated")
    file = io.BytesIO(data)
    file.seek(tags.next)
    try:
        tags.load(file)
    except Warning as warning:  # Pillow only warns of tags that are cut off, and the user has made that an error
        raise OSError("truncated") from warning
    if Tiff.IMAGEWIDTH not in tags or Tiff.IMAGELENGTH not in tags:
        raise OSError("truncated" if file.tell() >= len(data) else "the TIFF has no size")

    def several(tag: int, *default: int) -> tuple[Any, ...]:
        value = tags.get(tag, default)
        return tuple(value) if isinstance(value, tuple | bytes) else (value,)

    bands, tiled = tags.get(Tiff.SAMPLESPERPIXEL, 1), Tiff.TILEWIDTH in tags
    bits = tuple(sorted(set(several(Tiff.BITSPERSAMPLE, 1)[:bands])))
    colours = tags.get(Tiff.PHOTOMETRIC_INTERPRETATION, WHITE_IS_ZERO if bits <= (8,) else GREY)
    return TiffLayout(
        order=order,
        width=tags[Tiff.IMAGEWIDTH],
        height=tags[Tiff.IMAGELENGTH],
        bands=bands,
        bits=bits,
        numbers=tuple(sorted(set(several(Tiff.SAMPLEFORMAT, UNSIGNED)))),
        colours=colours,
        extra_bands=several(Tiff.EXTRASAMPLES),
        planar=tags.get(Tiff.PLANAR_CONFIGURATION) == 2,
        compression=tags.get(Tiff.COMPRESSION, UNCOMPRESSED),
        predictor=tags.get(Tiff.PREDICTOR, 1),
        reversed_bits=tags.get(Tiff.FILLORDER) == 2,
        subsampled=colours == YCBCR and several(Tiff.YCBCRSUBSAMPLING, 1, 1) != (1, 1),
        tile=(tags[Tiff.TILEWIDTH], tags[Tiff.TILELENGTH]) if tiled else None,
        rows_per_strip=min(tags.get(Tiff.ROWSPERSTRIP) or 1 << 32, tags[Tiff.IMAGELENGTH]),
        offsets=several(Tiff.TILEOFFSETS) or several(Tiff.STRIPOFFSETS),
        lengths=several(Tiff.TILEBYTECOUNTS) or several(Tiff.STRIPBYTECOUNTS),
        orientation=tags.get(ExifTags.Base.Orientation, 1),
    )
