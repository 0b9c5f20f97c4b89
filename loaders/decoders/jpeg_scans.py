"""A JPEG's scans: whether there are too many, and whether they hold the whole picture."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import simplejpeg

MAX_SCANS = 100  # each costs a pass over the picture, however few bytes it has; encoders write about ten
START, END = b"\xff\xd8", b"\xff\xd9"

_SCAN, _PROGRESSIVE, _RESTART_INTERVAL, _COMMENT = 0xDA, 0xC2, 0xDD, 0xFE
_HUFFMAN_FRAMES = (0xC0, 0xC1, _PROGRESSIVE)
_APPLICATIONS = range(0xE0, 0xF0)
_SEGMENT = re.compile(rb"\xff[\xc0-\xcf\xd8-\xfe]")
_MARKER = re.compile(rb"\xff[^\x00\xff]")
_MARKER_BUT_RESTART = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
_LEFT_OVER = re.compile(r"(\d+) extraneous bytes before marker 0xd9")
_TAIL = 18  # compressed data hardly ever has so many bytes of zeros or text in a row
_ZEROS_OR_TEXT = re.compile(rb"[\0\t\n\r -~]{%d}" % _TAIL)


class _Segment(NamedTuple):
    marker: int
    start: int
    stop: int  # a scan's compressed data begins here


def too_many(data: bytes) -> bool:
    if data.count(b"\xff\xda") <= MAX_SCANS:  # much faster than the walk, and never too low
        return False
    scans = (segment for segment in _segments(data) if segment.marker == _SCAN)
    return any(islice(scans, MAX_SCANS, None))


def has_final_scan(data: bytes) -> bool:
    """Whether a progressive file's last scan carries the lowest bit of the finest detail."""
    at = data.rfind(b"\xff\xda")
    end = at + 2 + int.from_bytes(data[at + 2 : at + 4], "big")
    return data[end - 2 : end] in (b"\x3f\x10", b"\x3f\x00")


def ends_early(data: bytes) -> bool:
    """Whether libjpeg-turbo runs out of data. This costs most of a decode."""
    return _ran_out(_complaint(data))


def with_end_marker(data: bytes) -> bytes:
    """A whole picture that lacks its end marker gets one, in place of whatever follows it.

    Raises for a picture that is cut. Where there is a marker, or no way to tell, the data is returned as it is.
    """
    segments = list(_segments(data))
    frame = next((each for each in segments if each.marker in _HUFFMAN_FRAMES), None)
    scans = [each for each in segments if each.marker == _SCAN]
    if not frame or not scans:
        return data
    restarts = any(each.marker == _RESTART_INTERVAL for each in segments)
    following = (_MARKER_BUT_RESTART if restarts else _MARKER).search(data, scans[-1].stop)
    if following and following[0] == END:
        return data
    stop = following.start() if following else len(data)

    # libjpeg-turbo reports only its first complaint, so it is shown no metadata to complain of.
    tables = (each for each in segments[: segments.index(scans[0])] if each.marker not in (*_APPLICATIONS, _COMMENT))
    bare = b"".join([START, *(data[each.start : each.stop] for each in tables), data[scans[0].start : stop], END])
    complaint = _complaint(bare, "CMYK" if data[frame.start + 9] == 4 else "RGB")
    left_over = _LEFT_OVER.search(complaint)
    # A decoder takes any bytes for picture data, so zeros or text after a cut can seem to complete the picture.
    filled_in = left_over and _ZEROS_OR_TEXT.match(data, stop - int(left_over[1]) - _TAIL)
    corrupt = not left_over and complaint.startswith("Corrupt")
    if _ran_out(complaint) or corrupt or filled_in or not _cover_all_detail(data, frame, scans):
        raise OSError("truncated")
    return data[:stop] + END if left_over or not complaint else data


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


def _cover_all_detail(data: bytes, frame: _Segment, scans: list[_Segment]) -> bool:
    """A file that is cut between two scans decodes without complaint, but lacks a colour or some low bits."""
    finished: set[tuple[int, int]] = set()
    for _, start, stop in scans:
        first, last, bits = data[stop - 3 : stop] if frame.marker == _PROGRESSIVE else (0, 63, 0)
        if bits & 15 == 0:
            finished.update((part, k) for part in data[start + 5 : stop - 3 : 2] for k in range(first, last + 1))
    return all((part, k) in finished for part in data[frame.start + 10 : frame.stop : 3] for k in range(64))


def _complaint(data: bytes, colours: str = "RGB") -> str:
    try:
        simplejpeg.decode_jpeg(data, colours, strict=True)
    except (ValueError, KeyError) as error:
        return str(error)
    return ""


def _ran_out(complaint: str) -> bool:
    return "premature end" in complaint.lower() or "0xd9 instead of RST" in complaint
