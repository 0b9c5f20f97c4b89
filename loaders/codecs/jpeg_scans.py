"""A JPEG's scans: whether there are too many, and whether they hold the whole picture."""

from __future__ import annotations

import io
import math
import re
from collections.abc import Iterator
from itertools import islice
from random import Random
from typing import NamedTuple

import simplejpeg
from PIL import JpegImagePlugin

MAX_SCANS = 100  # each costs a pass over the picture, however few bytes it has; encoders write about ten
START, END = b"\xff\xd8", b"\xff\xd9"

_SCAN, _RESTART_INTERVAL, _COMMENT = 0xDA, 0xDD, 0xFE
_PROGRESSIVE, _ARITHMETIC = (0xC2, 0xCA), (0xC9, 0xCA, 0xCB)
_FRAMES = (0xC0, 0xC1, 0xC2, 0xC3, *_ARITHMETIC)
_APPLICATIONS = range(0xE0, 0xF0)
_SEGMENT = re.compile(rb"\xff[\xc0-\xcf\xd8-\xfe]")
_MARKER = re.compile(rb"\xff[^\x00\xff]")
_MARKER_BUT_RESTART = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
_LEFT_OVER = re.compile(r"(\d+) extraneous bytes before marker 0xd9")
_TAIL = 18  # compressed data hardly ever has so many bytes of zeros or text in a row
_ZEROS_OR_TEXT = re.compile(rb"[\0\t\n\r -~]{%d}" % _TAIL)
# It holds every restart marker, for a file that is cut just before one.
_NOISE = b"".join(Random(n).randbytes(64).replace(b"\xff", b"") + bytes([0xFF, 0xD0 + n % 8]) for n in range(9))
_OMITTED_ZEROS = 32  # an arithmetic coder may leave out the zeros at a scan's end
_MOST_FLAT_BLOCKS = 1 << 20  # it also spends next to nothing on a flat block
_MOST_PIXELS_COMPARED = 16 << 20


class _Segment(NamedTuple):
    marker: int
    start: int
    stop: int  # a scan's compressed data begins here


def too_many(data: bytes) -> bool:
    if data.count(b"\xff\xda") <= MAX_SCANS:  # much faster than the walk, and never too low
        return False
    scans = (segment for segment in _segments(data) if segment.marker == _SCAN)
    return any(islice(scans, MAX_SCANS, None))


def lacks_scans(data: bytes) -> bool:
    """A file that is cut between two scans decodes without complaint, but lacks a colour or some low bits."""
    return _finishing_scan(data, list(_segments(data))) is None


def may_be_padded(data: bytes) -> bool:
    """Whether zeros or text come before the last end marker."""
    return _ZEROS_OR_TEXT.match(data, data.rfind(END) - _TAIL) is not None


def whole(data: bytes) -> bytes:
    """The file, if it holds its whole picture. If it lacks its end marker, it gets one in place of whatever follows.

    Raises for a picture that is cut. This costs most of a decode, but little memory.
    """
    if too_many(data):
        raise ValueError(f"the JPEG has more scans than the limit of {MAX_SCANS}")
    segments = list(_segments(data))
    frame = next((each for each in segments if each.marker in _FRAMES), None)
    if not frame:
        return data
    if not (last := _finishing_scan(data, segments)):
        raise OSError("truncated")
    scans = [each for each in segments if each.marker == _SCAN]
    marker = _MARKER_BUT_RESTART if any(each.marker == _RESTART_INTERVAL for each in segments) else _MARKER
    stop, end = (
        found.start() if (found := marker.search(data, each.stop)) else len(data) for each in (last, scans[-1])
    )
    if _blocks(data, frame) > max(8 * (stop - scans[0].stop), _MOST_FLAT_BLOCKS * (frame.marker in _ARITHMETIC)):
        raise OSError("truncated")

    # libjpeg-turbo reports only its first complaint, so it is shown no metadata to complain of.
    tables = (each for each in segments[: segments.index(scans[0])] if each.marker not in (*_APPLICATIONS, _COMMENT))
    bare = b"".join([START, *(data[each.start : each.stop] for each in tables), data[scans[0].start : stop]])
    has_end = data.startswith(END, end)
    if _is_cut(bare, data[frame.start + 9], is_arithmetic=frame.marker in _ARITHMETIC, has_end=has_end):
        raise OSError("truncated")
    return data if has_end else data[:end] + END


def _is_cut(bare: bytes, components: int, *, is_arithmetic: bool, has_end: bool) -> bool:
    """`bare` stops where the scan that finishes the picture does."""
    complaint = _complaint(bare + END, "CMYK" if components == 4 else "GRAY")
    if "premature end" in complaint.lower() or "0xd9 instead of RST" in complaint:
        return True
    # A decoder takes any bytes for picture data, so zeros or text after a cut can seem to complete the picture.
    if left_over := _LEFT_OVER.search(complaint):
        return _ZEROS_OR_TEXT.match(bare, len(bare) - int(left_over[1]) - _TAIL) is not None
    if not (complaint or is_arithmetic):
        return False
    if complaint.startswith("Corrupt") and "extraneous" not in complaint and not has_end:
        return True
    # It has said nothing about the end. What follows a whole picture cannot change it.
    return _pixels(bare + END) != _pixels(bare + bytes(_OMITTED_ZEROS * is_arithmetic) + _NOISE + END)


def _segments(data: bytes) -> Iterator[_Segment]:
    """The first picture's segments, up to its end marker or to a marker that would stop a decoder."""
    at = len(START)
    while (found := _SEGMENT.search(data, at)) and found[0] not in (START, END):
        start = found.start()
        marker, length = data[start + 1], int.from_bytes(data[start + 2 : start + 4], "big")
        at = start + 2 + length
        if at > len(data) or (marker == _SCAN and (length < 8 or length != 6 + 2 * data[start + 4])):
            return
        yield _Segment(marker, start, at)


def _finishing_scan(data: bytes, segments: list[_Segment]) -> _Segment | None:
    """The scan after which every colour has every bit of every frequency."""
    frame = next((each for each in segments if each.marker in _FRAMES), None)
    if not frame:
        return None
    lacking = {(part, k) for part in data[frame.start + 10 : frame.stop : 3] for k in range(64)}
    for scan in (each for each in segments if each.marker == _SCAN):
        first, last, bits = data[scan.stop - 3 : scan.stop] if frame.marker in _PROGRESSIVE else (0, 63, 0)
        if bits & 15 == 0:
            parts = data[scan.start + 5 : scan.stop - 3 : 2]
            lacking -= {(part, k) for part in parts for k in range(first, last + 1)}
        if not lacking:
            return scan
    return None


def _blocks(data: bytes, frame: _Segment) -> int:
    """Huffman coding spends a bit or more on each."""
    height, width = (int.from_bytes(data[at : at + 2], "big") for at in (frame.start + 5, frame.start + 7))
    shares = [math.prod(divmod(sampling, 16)) for sampling in data[frame.start + 11 : frame.stop : 3]]
    return height * width * sum(shares) // (64 * max([1, *shares]))


def _complaint(data: bytes, colours: str) -> str:
    try:
        simplejpeg.decode_jpeg(data, colours, min_height=1, min_width=1, strict=True)  # at 1/8 of the size
    except (ValueError, KeyError) as error:
        return str(error)
    return ""


def _pixels(data: bytes) -> int:
    """A hash of them."""
    image = JpegImagePlugin.JpegImageFile(io.BytesIO(data))
    image.decodermaxblock = len(data)  # an arithmetic decoder cannot wait for more
    if image.width * image.height > _MOST_PIXELS_COMPARED:
        image.draft(None, (image.width // 4, image.height // 4))
    return hash(image.tobytes())
