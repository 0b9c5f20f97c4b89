"""The fast path skips Pillow's reading of metadata only where Pillow would find the picture upright."""

import struct

import numpy as np
import pytest
import simplejpeg
from hypothesis import given, settings
from hypothesis import strategies as st

from loaders.codecs import any_format, jpeg_header

PLAIN = simplejpeg.encode_jpeg(np.zeros((8, 8, 3), np.uint8))
XMP = b"http://ns.adobe.com/xap/1.0/\0"

entries = st.tuples(st.sampled_from([0x0112, 0x0100, 0x1201]), st.sampled_from([3, 4]), st.integers(0, 9))


def exif(order, found, gap=0):
    table = b"".join(
        struct.pack(order + ("HHIH2x" if kind == 3 else "HHII"), tag, kind, 1, v) for tag, kind, v in found
    )
    head = {"<": b"II", ">": b"MM"}[order] + struct.pack(f"{order}HI", 42, 8 + gap) + bytes(gap)
    return head + struct.pack(f"{order}H", len(found)) + table + bytes(4)


def with_segments(*segments):
    return PLAIN[:2] + b"".join(b"\xff\xe1" + struct.pack(">H", len(each) + 2) + each for each in segments) + PLAIN[2:]


@pytest.mark.filterwarnings("ignore::UserWarning")
@settings(max_examples=400)
@given(
    order=st.sampled_from("<>"),
    found=st.lists(entries, max_size=3),
    gap=st.integers(0, 5),
    cut=st.one_of(st.none(), st.integers(0, 50)),
    xmp=st.sampled_from([b"", b'tiff:Orientation="1"', b'tiff:Orientation="6"', b"<tiff:Orientation>8<"]),
)
def test_a_turned_picture_is_never_taken_for_upright(order, found, gap, cut, xmp):
    tiff = exif(order, found, gap)
    parts = [tiff] if cut is None else [tiff[:cut], tiff[cut:]]
    data = with_segments(*(b"Exif\0\0" + part for part in parts), XMP + xmp)
    assert jpeg_header.read_header(data).may_be_turned or any_format.orientation(data) == 1


@pytest.mark.parametrize("order", "<>")
def test_an_upright_photo_needs_no_second_look(order):
    thumbnail = b"\x01\x12\x12\x01"
    data = with_segments(b"Exif\0\0" + exif(order, [(0x0112, 3, 1)]) + thumbnail, XMP + b'tiff:Orientation="1"')
    assert not jpeg_header.read_header(data).may_be_turned
