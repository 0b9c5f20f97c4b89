"""What a JPEG's markers say, read in a few microseconds, and whether its data ends early."""

from __future__ import annotations

import re
import struct
from typing import NamedTuple

import simplejpeg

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
            return Header(h1 << 8 | h0, w1 << 8 | w0, bits, components, kind <= 0xC1, may_be_turned)
        elif not 0xC0 <= marker < 0xFF:
            break
        at = end
    return None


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


def has_final_scan(data: bytes) -> bool:
    """Whether a progressive file's last scan carries the lowest bit of the finest detail."""
    at = data.rfind(b"\xff\xda")
    end = at + 2 + int.from_bytes(data[at + 2 : at + 4], "big")
    return data[end - 2 : end] in (b"\x3f\x10", b"\x3f\x00")


def ends_early(data: bytes) -> bool:
    """Whether libjpeg-turbo runs out of data. This costs most of a decode."""
    try:
        simplejpeg.decode_jpeg(data, strict=True)
    except ValueError as error:
        return "premature end" in str(error).lower() or "0xd9 instead of RST" in str(error)
    return False
