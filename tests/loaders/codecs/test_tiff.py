"""Every layout of TIFF gives its picture, or a refusal that names the layout. None gives wrong pixels."""

import importlib.util
import io
import itertools
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, features

from loaders import BadImageError
from loaders.codecs import any_format, tiff_bands

tifffile = pytest.importorskip("tifffile")
pytestmark = pytest.mark.filterwarnings("error")

LEVELS = np.random.default_rng(0).integers(0, 256, (21, 37, 13))
WHITES = {"u1": 255, "i1": 255, "u2": 65535, "i2": 65535, "u4": 65535, "i4": 65535, "f2": 1, "f4": 1, "f8": 1}
CODECS = bool(importlib.util.find_spec("imagecodecs"))  # tifffile needs it to write LZW and the float predictor
PACKINGS = [(None, False)]
PACKINGS += [("zlib", False), ("zlib", True)] * features.check("libtiff")
PACKINGS += [("lzw", True), ("packbits", False)] * (CODECS and features.check("libtiff"))
BLOCKS = [{}, {"rowsperstrip": 8}, {"tile": (16, 32)}]


def written(values, photometric, *, planar=False, **options):
    file = io.BytesIO()
    if values.shape[2] == 1:
        values = values[..., 0]
    else:
        options["planarconfig"] = "separate" if planar else "contig"
        values = values.transpose(2, 0, 1) if planar else values
    tifffile.imwrite(file, values, photometric=photometric, **options)
    return file.getvalue()


def decoded(data, **options):
    return np.asarray(any_format.decode("a.tif", data, replace(any_format.UPRIGHT, warned={}, **options)), int)


def every_layout(values, photometric, **options):
    for planar, order, (packing, predictor), blocks in itertools.product(
        {False, values.shape[2] > 1}, "<>", PACKINGS, BLOCKS
    ):
        if CODECS or not predictor or values.dtype.kind != "f":
            layout = {"planar": planar, "byteorder": order, "compression": packing, "predictor": predictor, **blocks}
            yield layout, written(values, photometric, **layout, **options)


@pytest.mark.parametrize("dtype", WHITES)
@pytest.mark.parametrize(
    ("photometric", "colours", "extra"),
    [
        ("minisblack", 1, []),
        ("miniswhite", 1, []),
        ("minisblack", 1, ["unassalpha"]),
        ("rgb", 3, []),
        ("rgb", 3, ["unassalpha"]),
        ("rgb", 3, ["unspecified"]),
        ("rgb", 3, ["unspecified"] * 10),
    ],
    ids=["grey", "inverted", "grey and alpha", "rgb", "rgba", "4 bands", "13 bands"],
)
def test_every_layout_gives_the_picture(dtype, photometric, colours, extra):
    levels = LEVELS[..., : colours + len(extra)] // (2 if dtype in ("i1", "i2") else 1)
    values = (levels * (WHITES[dtype] / 255)).astype(dtype)
    expected = 255 - levels if photometric == "miniswhite" else levels[..., :colours]
    for layout, data in every_layout(values, photometric, extrasamples=extra):
        assert (decoded(data, alpha="drop") == expected).all(), layout


@pytest.mark.parametrize("dtype", ["i1", "u2", "i2", "u4", "i4", "f4", "f8"])
@pytest.mark.parametrize(("photometric", "bands"), [("minisblack", 1), ("rgb", 3)])
def test_value_range_sees_every_bit_in_every_layout(dtype, photometric, bands):
    low = {"i1": -128, "u2": 7000, "u4": 3_000_000_000}.get(dtype, -100)
    for layout, data in every_layout((LEVELS[..., :bands] + low).astype(dtype), photometric):
        assert (decoded(data, value_range=(low, low + 255)) == LEVELS[..., :bands]).all(), layout


@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
@pytest.mark.parametrize("kind", ["unassalpha", "assocalpha"])
@pytest.mark.parametrize(("photometric", "colours"), [("minisblack", 1), ("rgb", 3)])
def test_alpha_is_laid_over_white_in_every_layout(dtype, kind, photometric, colours):
    plain, alpha = LEVELS[..., :colours], LEVELS[..., 3:4] | 1
    levels = np.dstack([np.rint(plain * alpha / 255) if kind == "assocalpha" else plain, alpha])
    values = (levels * (WHITES[dtype] / 255)).astype(dtype)
    for layout, data in every_layout(values, photometric, extrasamples=[kind]):
        assert abs(decoded(data) - (plain * alpha / 255 + 255 - alpha)).max() <= 2, layout


@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_cmyk_is_the_same_in_every_layout(dtype):
    expected = np.asarray(Image.frombytes("CMYK", (37, 21), LEVELS[..., :4].astype("u1").tobytes()).convert("RGB"))
    for layout, data in every_layout((LEVELS[..., :4] * (WHITES[dtype] // 255)).astype(dtype), "separated"):
        assert (decoded(data) == expected).all(), layout


@pytest.mark.parametrize("bands", [3, 4, 5, 13])
@pytest.mark.parametrize(("dtype", "words"), [("u1", "8-bit unsigned"), ("i2", "16-bit signed"), ("f4", "32-bit")])
def test_bands_that_are_not_colours_are_refused_by_name(bands, dtype, words):
    for _, data in every_layout(LEVELS[..., :bands].astype(dtype), "minisblack"):
        with pytest.raises(BadImageError, match=f"it is a TIFF with {bands} bands of {words}"):
            decoded(data)


@pytest.mark.parametrize(
    ("values", "photometric", "options", "words"),
    [
        (LEVELS[..., :1].astype("c8"), "minisblack", {}, "1 band of 64-bit complex"),
        (LEVELS[..., :3].astype("u2"), "cielab", {}, r"16-bit unsigned integers \(Lab, interleaved"),
        (LEVELS[..., :3].astype("u1"), "cielab", {"planar": True}, "Lab, planar, no compression"),
    ],
)
def test_other_layouts_are_refused_by_name(values, photometric, options, words):
    with pytest.raises(BadImageError, match=words):
        decoded(written(values, photometric, **options))


@pytest.mark.parametrize(
    ("tag", "value", "words"), [("Compression", 34887, "LERC compression"), ("StripOffsets", 0, "sparse")]
)
def test_an_unknown_compression_or_a_missing_block_is_named(tag, value, words):
    file = io.BytesIO(written(LEVELS[..., :3].astype("u1"), "rgb"))
    with tifffile.TiffFile(file) as tiff:
        tiff.pages[0].tags[tag].overwrite(value)
    with pytest.raises(BadImageError, match=words):
        decoded(file.getvalue())


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_a_bigtiff_gives_the_picture(dtype, order):
    values = (LEVELS[..., :3] * (WHITES[dtype] // 255)).astype(dtype)
    assert (decoded(written(values, "rgb", bigtiff=True, byteorder=order)) == LEVELS[..., :3]).all()


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_planar_tiff_is_turned_like_any_other(orientation):
    tag = {"extratags": [(0x0112, "H", 1, orientation, True)]}
    planar = written((LEVELS[..., :3] * 257).astype("u2"), "rgb", planar=True, **tag)
    assert np.array_equal(decoded(planar), decoded(written(LEVELS[..., :3].astype("u1"), "rgb", **tag)))


@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
def test_a_cut_tiff_ends_early_in_every_layout(dtype):
    for _, data in every_layout((LEVELS[..., :3] * (WHITES[dtype] / 255)).astype(dtype), "rgb"):
        for length in (9, 40, len(data) // 2):
            with pytest.raises(BadImageError, match="the image ends early"):
                decoded(data[:length])


def test_a_tiff_that_lacks_one_byte_ends_early():
    for _, data in every_layout((LEVELS[..., :3] * 257).astype("u2"), "rgb"):
        with pytest.raises(BadImageError, match="the image ends early"):
            decoded(data[:-1])


@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_a_large_tiff_is_held_to_our_limits_and_not_to_pillows(dtype, monkeypatch):
    data = written((LEVELS[..., :3] * (WHITES[dtype] // 255)).astype(dtype), "rgb", planar=dtype == "u2")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert (decoded(data) == LEVELS[..., :3]).all()
    monkeypatch.setattr(any_format, "MAX_PIXELS", 100)
    with pytest.raises(BadImageError, match="37 x 21 pixels are over the limit"):
        decoded(data)


def test_too_many_bytes_of_bands_are_refused_before_decompressing(monkeypatch):
    monkeypatch.setattr(tiff_bands, "MAX_BYTES", 37 * 21 * 12 - 1)
    with pytest.raises(BadImageError, match=r"3 bands of 32-bit floats.*over the limit"):
        decoded(written(LEVELS[..., :3].astype("f4"), "rgb"))
