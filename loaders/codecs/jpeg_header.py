"""What a JPEG's markers say before its first scan, read in a few microseconds."""

from __future__ import annotations

import re
import struct
from typing import NamedTuple

SIGNATURE = b"\xff\xd8\xff"
_FRAMES = {0xC0, 0xC1, 0xC2, 0xC3, 0xC9, 0xCA, 0xCB}
_APP1, _SCAN = 0xE1, 0xDA
_EXIF = b"Exif\0\0"
_UPRIGHT = {order: struct.pack(f"{order}HHIH", 0x0112, 3, 1, 1) for order in "<>"}  # orientation, one short, 1
_XMP_TURN = re.compile(rb'tiff:Orientation(?:="|>)[2-8]')


class Header(NamedTuple):
    height: int
    width: int
    bits: int
    components: int
    baseline: bool  # sequential and Huffman-coded
    may_be_turned: bool  # False only if the file is surely stored upright
    one_scan: bool  # the first scan holds the whole picture, so a decoder reads no other
    scan_at: int  # where the first scan's marker is
    arithmetic: bool


def read_header(data: bytes) -> Header | None:
    """None for another format, and for a JPEG whose markers are irregular: Pillow is the judge of those."""
    if not data.startswith(SIGNATURE):
        return None
    at, frame, may_be_turned = 2, 0, False
    while at + 10 <= len(data) and data[at] == 0xFF:
        marker = data[at + 1]
        end = at + 2 + (data[at + 2] << 8 | data[at + 3])
        if marker in _FRAMES:
            frame = at
        elif marker == _APP1:
            may_be_turned |= _may_turn(data, at + 4, end)
        elif marker == _SCAN and frame:
            _, kind, _, _, bits, h1, h0, w1, w0, components = data[frame : frame + 10]
            one_scan = kind & 3 != 2 and data[at + 4] == components  # a 2 there means progressive
            size = h1 << 8 | h0, w1 << 8 | w0
            return Header(*size, bits, components, kind <= 0xC1, may_be_turned, one_scan, at, kind >= 0xC9)
        elif not 0xC0 <= marker < 0xFF:
            break
        at = end
    return None


def metadata(data: bytes) -> bytes:
    """The APP1 segments, which hold EXIF and XMP, of a file whose header `read_header` has taken."""
    at, found = 2, []
    while data[at + 1] != _SCAN:
        end = at + 2 + (data[at + 2] << 8 | data[at + 3])
        found += [data[at:end]] if data[at + 1] == _APP1 else []
        at = end
    return b"".join(found)


def _may_turn(data: bytes, start: int, end: int) -> bool:
    """Most photos' metadata says "upright" or nothing, and that is seen far sooner than Pillow can open the file."""
    if not data.startswith(_EXIF, start):
        return _XMP_TURN.search(data, start, end) is not None
    tiff = start + len(_EXIF)
    order = {b"II": "<", b"MM": ">"}.get(data[tiff : tiff + 2])
    if not order or tiff + 8 > min(end, len(data)):
        return True
    table = tiff + struct.unpack_from(f"{order}I", data, tiff + 4)[0] + 2
    stop = table + 12 * int.from_bytes(data[table - 2 : table], "little" if order == "<" else "big")
    return stop > end or _UPRIGHT[order][:2] in data[table:stop].replace(_UPRIGHT[order], b"")
