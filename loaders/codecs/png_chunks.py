"""A PNG's chunks: which of them decide the picture, and whether they hold all of it."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterator

from zlib_ng import zlib_ng

SIGNATURE = b"\x89PNG\r\n\x1a\n"
END = b"\0\0\0\0IEND\xaeB`\x82"
_NEEDED = (b"tRNS", b"eXIf")  # besides the critical chunks, whose names begin with a capital
_ORIENTATION_TEXTS = (b"exif\0", b"Raw profile type exif\0", b"XML:com.adobe.xmp\0")
BANDS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}  # by colour type
# The first column and row of each pass of an interlaced picture, and its steps across and down.
_PASSES = ((0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2))
_PIECE = 4096  # which inflates to 4 MB at most


def without_metadata(data: bytes, *, keep_orientation_texts: bool) -> bytes:
    texts = _ORIENTATION_TEXTS if keep_orientation_texts else ()
    kept, stop = [SIGNATURE], len(SIGNATURE)
    for kind, at, stop in chunks(data):
        if kind[:1].isupper() or kind in _NEEDED or data.startswith(texts, at + 8) or stop > len(data):
            kept.append(data[at:stop])
    return b"".join([*kept, data[stop:]])


def has_right_checksums(data: bytes, *, every: bool = False) -> bool:
    """Those of the picture's data, which Pillow passes over, or of every chunk."""
    view = memoryview(data)
    return all(
        zlib_ng.crc32(view[at + 4 : stop - 4]).to_bytes(4, "big") == data[stop - 4 : stop]
        for kind, at, stop in chunks(data)
        if every or kind == b"IDAT"
    )


def check_rows(data: bytes) -> None:
    """Raises unless the data inflates to the rows that the header declares. It keeps none of them."""
    width, height, bits, colours, _, _, interlaced = struct.unpack_from(">IIBBBBB", data, data.index(b"IHDR") + 4)
    passes = _PASSES if interlaced else [(0, 0, 1, 1)]
    sizes = [(len(range(left, width, across)), len(range(top, height, down))) for left, top, across, down in passes]
    lacking = sum(rows * (1 + (columns * bits * BANDS[colours] + 7) // 8) for columns, rows in sizes if columns)
    packed = b"".join(data[at + 8 : stop - 4] for kind, at, stop in chunks(data) if kind == b"IDAT")
    inflater = zlib.decompressobj()
    for at in range(0, len(packed), _PIECE):
        try:
            lacking -= len(inflater.decompress(packed[at : at + _PIECE]))
        except zlib.error as error:
            raise OSError(str(error)) from error
        if inflater.eof or lacking < 0:
            break
    # Padding after a cut can inflate to any length. A file that is cut only after its last row has no excess.
    if lacking > 0 or (lacking < 0 and not inflater.eof and not has_right_checksums(data)):
        raise OSError("truncated")


def chunks(data: bytes) -> Iterator[tuple[bytes, int, int]]:
    """Each one's kind, start and stop."""
    at = len(SIGNATURE)
    while (kind := data[at + 4 : at + 8]).isalpha():
        stop = at + 12 + int.from_bytes(data[at : at + 4], "big")
        yield kind, at, stop
        if kind == b"IEND":
            return
        at = stop
