"""PNGs whose pixels bypass Pillow: zlib-ng inflates them, and our C undoes the filters.

Pillow still reads every other chunk, so the metadata and its faults are Pillow's. It also judges any irregular file.
ISA-L inflates a quarter faster, but takes streams that Pillow refuses, such as those with incomplete codes.
"""

from __future__ import annotations

import struct
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from zlib_ng import zlib_ng

from .. import native
from . import png_chunks

MAX_SIDE = 65_535  # native/png/decoder.c's
MOST_INFLATION = 1032  # of deflate
PIECE = 4 << 20  # bytes that are inflated at once, so that a large picture is held only once
_PALETTE = 3  # the colour type
_BITS = {0: (1, 2, 4, 8, 16), 2: (8,), 3: (1, 2, 4, 8), 4: (8,), 6: (8,)}  # by colour type


class Png(NamedTuple):
    data: bytes
    size: tuple[int, int]  # the height and width, as it is stored
    bits: int
    channels: int
    palette: bytes  # grey of under 8 bits has one too
    spans: list[tuple[int, int]]  # of the compressed data
    orientation: int = 1
    is_native: bool = True
    can_reduce: bool = False

    @property
    def row_bytes(self) -> int:
        return -(-self.size[1] * self.bits * self.channels // 8)

    def for_kernel(self, factor: int = 1) -> Any:
        """None unless the data inflates to exactly its rows, with the right checksum."""
        view, inflater = memoryview(self.data), zlib_ng.decompressobj()
        total = self.size[0] * (1 + self.row_bytes)
        if total > MOST_INFLATION * len(view):
            return None
        try:
            if total <= PIECE:
                packed = b"".join([view[start:stop] for start, stop in self.spans])
                scanlines: Any = inflater.decompress(packed, total + 1)
                done = len(scanlines)
            else:
                scanlines, done = np.empty(total + PIECE, np.uint8), 0
                for start, stop in self.spans:
                    for at in range(start, stop, PIECE):
                        rest: Any = view[at : min(at + PIECE, stop)]
                        while done <= total and not inflater.eof and (piece := inflater.decompress(rest, PIECE)):
                            scanlines[done : done + len(piece)] = np.frombuffer(piece, np.uint8)
                            done, rest = done + len(piece), inflater.unconsumed_tail
                scanlines = scanlines[:total]
        except zlib_ng.error:  # type: ignore[misc]  # its stub is wrong
            return None
        return (
            (scanlines, self.size, self.bits, self.channels, self.palette) if done == total and inflater.eof else None
        )

    def decode(self, factor: int = 1, *, to_keep: bool = False) -> np.ndarray | None:
        if not (inflated := self.for_kernel()):
            return None
        pixels = np.empty((*self.size, 3), np.uint8)
        return pixels if native.kernel.decode(inflated, 1, pixels) else None

    def fallback(self) -> None:
        return None

    def core(self, image: Any) -> Any:
        """For the image that Pillow has opened, in its own mode."""
        if not (inflated := self.for_kernel()):
            return None
        rows = np.empty(self.size[0] * self.row_bytes, np.uint8)
        if not native.kernel.unfilter(inflated, rows):
            return None
        del inflated
        return Image.frombytes(image.mode, image.size, rows.data, "raw", image.tile[0][3]).im

    def finish(self, image: Any) -> None:
        """Have Pillow read the chunks that follow the pixels, as it does after decoding them."""
        image.fp.seek(self.spans[-1][1])
        image._PngImageFile__idat, image.tile = 0, []
        image.load_end()


def inspect(image: Any, data: bytes) -> Png | None:
    """Of a file that Pillow has opened and not loaded. None for one that is interlaced, animated or unusual."""
    if data[8:16] != b"\0\0\0\x0dIHDR":
        return None
    width, height, bits, colours, *methods = struct.unpack_from(">IIBBBBB", data, 16)
    if (
        any(methods)
        or bits not in _BITS.get(colours, ())
        or image.size != (width, height)
        or max(image.size) > MAX_SIDE
    ):
        return None
    chunks = list(png_chunks.chunks(data))
    kinds = [kind for kind, _, _ in chunks]
    spans = [(at + 8, stop - 4) for kind, at, stop in chunks if kind == b"IDAT"]
    if not spans or kinds[-1] != b"IEND" or kinds.count(b"IHDR") > 1 or {b"acTL", b"fcTL", b"fdAT"} & set(kinds):
        return None
    first = kinds.index(b"IDAT")
    if set(kinds[first : first + len(spans)]) != {b"IDAT"} or image.tile[0][1:3] != ((0, 0, *image.size), spans[0][0]):
        return None
    palettes = [data[at + 8 : stop - 4] for kind, at, stop in chunks[:first] if kind == b"PLTE"]
    if colours != _PALETTE:
        palette = bytes(level for level in range(0, 256, 255 // (2**bits - 1)) for _ in range(3)) if bits < 8 else b""
    elif len(palettes) != 1 or len(palette := palettes[0]) not in range(3, 769, 3):
        return None
    return Png(data, (height, width), bits, png_chunks.BANDS[colours], palette, spans)


def has_known_filters(inflated: Any) -> bool:
    """If so, one without a palette cannot fail to decode."""
    scanlines, (height, _), *_ = inflated
    return bool(np.frombuffer(scanlines, np.uint8).reshape(height, -1)[:, 0].max() <= 4)
