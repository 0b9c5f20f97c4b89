"""A file that holds its whole picture loads, one that is cut does not, and one that would take minutes is refused."""

import io
import resource
import struct
import zlib

import numpy as np
import pytest
import torch
from PIL import Image, ImageFile
from torchvision.transforms import PILToTensor

import loaders
from loaders import BadImageError, ImageDataset, Preprocess
from loaders.codecs import any_format, jpeg_scans
from loaders.codecs.pictures import upright_pixels

BYTES = Preprocess(24, dtype=torch.uint8)
END, SCAN = b"\xff\xd9", b"\xff\xda"
KINDS = {
    "baseline": ("RGB", {}),
    "optimised": ("RGB", {"optimize": True, "subsampling": 0}),
    "progressive": ("RGB", {"progressive": True}),
    "restarts": ("RGB", {"restart_marker_blocks": 3}),
    "grey": ("L", {}),
    "cmyk": ("CMYK", {}),
}


def encoded(picture, kind="JPEG", **options):
    file = io.BytesIO()
    picture.save(file, kind, **options)
    return file.getvalue()


def decoded(data, decoder="pillow"):
    return upright_pixels("file", data, decoder, any_format.UPRIGHT).copy()


@pytest.fixture(params=KINDS)
def jpeg(request, paint):
    mode, options = KINDS[request.param]
    return encoded(paint(96, 64).convert(mode), **options)


@pytest.fixture
def trailers(paint):
    return [b"", b"\xff", b"\0", bytes(20_000), b"\xff" * 99, b"Image_UTC_Data" * 999, encoded(paint(9, 9))]


@pytest.mark.parametrize("lenient", [False, True])
def test_a_whole_jpeg_needs_no_end_marker_whatever_follows_it(jpeg, trailers, decoder, lenient, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", lenient)
    for trailer in [*trailers, *(np.random.default_rng(seed).bytes(20_000) for seed in range(5))]:
        assert np.array_equal(decoded(jpeg[:-2] + trailer, decoder), decoded(jpeg, decoder)), trailer[:9]


def test_a_cut_jpeg_is_refused_though_padding_text_or_a_picture_follows_it(jpeg, trailers, decoder):
    for length in (len(jpeg) // 2, len(jpeg) - 200):
        for trailer in trailers:
            with pytest.raises(BadImageError, match="the JPEG ends early"):
                decoded(jpeg[:length] + trailer, decoder)


def test_a_jpeg_that_is_cut_anywhere_is_refused(jpeg):
    between_scans = [at for at in range(len(jpeg)) if jpeg.startswith((SCAN, b"\xff\xc4"), at)]
    for length in (*between_scans, *range(3, len(jpeg) - 2, 97), *range(len(jpeg) - 12, len(jpeg) - 2)):
        with pytest.raises(BadImageError):
            decoded(jpeg[:length])


@pytest.mark.parametrize("progressive", [False, True])
def test_a_mid_grey_jpeg_needs_no_end_marker(progressive):
    data = encoded(Image.new("RGB", (64, 64), (128, 128, 128)), progressive=progressive)
    assert (decoded(data[:-2]) == 128).all()


def test_odd_metadata_neither_hides_a_cut_nor_feigns_one(paint):
    whole = encoded(paint(96, 64))
    odd = whole.replace(b"JFIF\0\x01", b"JFIF\0\x03", 1).replace(b"\xff\xc0", b"\0\0\xff\xc0", 1)
    assert np.array_equal(decoded(odd[:-2]), decoded(whole))
    with pytest.raises(BadImageError, match="ends early"):
        decoded(odd[:-300] + bytes(9000))


ODDITIES = {
    "none": lambda data: data,
    "stray bytes": lambda data: data.replace(SCAN, b"\0\0\0" + SCAN, 1),
    "JFIF 2.01": lambda data: data.replace(b"JFIF\0\1\1", b"JFIF\0\2\1", 1),
}


@pytest.mark.parametrize("oddity", ODDITIES)
def test_a_cut_jpeg_that_was_given_an_end_marker_is_refused(jpeg, decoder, oddity):
    odd = ODDITIES[oddity](jpeg)
    assert np.array_equal(decoded(odd, decoder), decoded(jpeg, decoder))
    for length in (len(odd) // 2, len(odd) - 200):
        with pytest.raises(BadImageError, match="ends early"):
            decoded(odd[:length] + END, decoder)
        with pytest.raises(OSError, match="truncated"):
            loaders.compile(PILToTensor())(odd[:length] + END)


@pytest.mark.parametrize("kind", ["PNG", "BMP", "GIF", "TIFF", "PPM", "WEBP"])
def test_no_cut_file_loads_because_another_library_has_made_pillow_lenient(paint, kind, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    data = encoded(paint(96, 64), kind)
    assert decoded(data).shape == (64, 96, 3)
    with pytest.raises(BadImageError):
        decoded(data[: len(data) // 2])


@pytest.mark.parametrize("progressive", [False, True])
def test_a_small_jpeg_that_declares_a_huge_picture_is_refused_in_little_memory(paint, decoder, progressive, fork):
    data = encoded(paint(64, 64), progressive=progressive)
    at = data.index(b"\xff\xc2" if progressive else b"\xff\xc0") + 5
    data = data[:at] + struct.pack(">2H", 16_000, 16_000) + data[at + 4 :]

    def load(pipe):
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        for options in ({"preprocess": BYTES}, {"transform": loaders.compile(PILToTensor())}):
            with pytest.raises(BadImageError, match="ends early"):
                list(loaders.create("threads", ImageDataset([data], **options), decoder=decoder, num_workers=0))
        pipe.send(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)

    assert fork(load)[1].recv() < 100_000  # kB


def chunk(kind, body, checksum=None):
    return struct.pack(">I", len(body)) + kind + body + (checksum or struct.pack(">I", zlib.crc32(kind + body)))


LARGE = zlib.compress(bytes(2 << 20))
CHUNKS = {
    "large profile": chunk(b"iCCP", b"profile\0\0" + LARGE),
    "large text": chunk(b"zTXt", b"Comment\0\0" + LARGE),
    "large XMP": chunk(b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0" + LARGE),
    "damaged text": chunk(b"tEXt", b"Comment\0hello", b"oops"),
}


@pytest.mark.parametrize("before", [b"IDAT", b"IEND"])
@pytest.mark.parametrize("kind", CHUNKS)
def test_a_pngs_metadata_does_not_make_it_bad(paint, kind, before):
    exif = Image.Exif()
    exif[0x0112] = 6
    plain = encoded(paint(40, 30).quantize(16), "PNG", exif=exif, transparency=3)
    at = plain.index(before) - 4
    data = plain[:at] + CHUNKS[kind] + plain[at:]
    assert decoded(data).shape == (40, 30, 3)
    assert np.array_equal(decoded(data), decoded(plain))
    with pytest.raises(BadImageError, match="ends early"):
        decoded(data[: data.index(b"IDAT") + 100])


def with_scans(picture, count):
    data = encoded(picture, progressive=True)
    return data[:-2] + data[data.rindex(SCAN) : -2] * (count - data.count(SCAN)) + END


def test_every_loader_takes_whole_files_and_refuses_too_many_scans(make, strategy, decoder, paint, tmp_path):
    picture = paint(32, 32)
    many, baseline, png = with_scans(picture, 5000), encoded(picture), encoded(picture, "PNG")
    one_colour = SCAN + bytes([0, 8, 1, 1, 0, 0, 63, 0]) + bytes(40)
    good = [baseline[:-2], png[:33] + CHUNKS["large profile"] + png[33:], with_scans(picture, jpeg_scans.MAX_SCANS)]
    bad = [many, many[:-2], many.replace(b"\xff\xc2", b"\0\xff\xc2", 1), with_scans(picture, jpeg_scans.MAX_SCANS + 1)]
    bad.append(baseline[: baseline.index(SCAN)] + one_colour * 5000 + END)
    for number, data in enumerate([*good, *bad]):
        (tmp_path / f"{number}.jpg").write_bytes(data)
    loader = make(strategy, ImageDataset(tmp_path, BYTES), decoder=decoder, on_error="skip")
    assert [index for batch in loader for index in batch.indices.tolist()] == [0, 1, 2]
    assert [reason for _, reason in loader.skipped] == ["the JPEG has more scans than the limit of 100"] * len(bad)


def test_too_many_scans_are_refused_before_any_is_decoded(paint, decoder, monkeypatch):
    data = with_scans(paint(32, 32), 5000)
    monkeypatch.setattr("simplejpeg.decode_jpeg", lambda *_, **__: pytest.fail("decoded"))
    monkeypatch.setattr(ImageFile.ImageFile, "load", lambda _: pytest.fail("decoded"))
    with pytest.raises(BadImageError, match="more scans"):
        decoded(data, decoder)


def test_scans_in_metadata_or_after_the_end_do_not_count(paint, decoder):
    plain, others = encoded(paint(32, 32), progressive=True), with_scans(paint(8, 8), 200)
    comment = b"\xff\xfe" + struct.pack(">H", len(others) + 2) + others
    assert np.array_equal(decoded(plain[:2] + comment + plain[2:] + others, decoder), decoded(plain, decoder))


def test_a_baseline_jpeg_is_not_searched_for_scans(paint, decoder, monkeypatch):
    monkeypatch.setattr(jpeg_scans, "too_many", None)
    monkeypatch.setattr(jpeg_scans, "whole", None)
    assert decoded(encoded(paint(32, 20)) + b"trailer", decoder).shape == (20, 32, 3)


def test_an_image_dataset_without_a_preprocess_has_the_same_limit(paint):
    with pytest.raises(BadImageError, match="more scans"):
        any_format.decode("file", with_scans(paint(32, 32), 101))
