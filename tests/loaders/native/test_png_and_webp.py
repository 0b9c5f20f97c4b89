"""PNG and WebP give Pillow's bytes, metadata and errors by every way in, on every instruction set."""

import io
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from loaders.codecs import png, webp
from loaders.intercept import Interception, Tally, why_not
from loaders.native import kernel
from loaders.pipeline.levels import BYTES
from loaders.pipeline.operations import Crop

from .as_pillow import check
from .jpegs import picture
from .pngs import OURS, chunk, scanlines, written

RGB, PALETTE = (2, 8), (3, 8)
side = st.integers(1, 20) | st.integers(1, 150)
filter_sets = st.sets(st.integers(0, 4), min_size=1).map(sorted)
needs_webp = pytest.mark.skipif(not webp._decoders(), reason="this Pillow does not export libwebp")


@settings(max_examples=200)
@given(
    size=st.tuples(side, side),
    kind=st.sampled_from(OURS),
    seed=st.integers(0, 999),
    filters=filter_sets,
    piece=st.sampled_from([7, 8192]),
)
def test_any_size_filter_and_depth_has_pillows_bytes(each_instruction_set, size, kind, seed, filters, piece):
    file = written(*size, kind, seed, filters=filters, piece=piece)
    for _ in each_instruction_set:
        image = Image.open(io.BytesIO(file))
        assert bytes(Image.Image()._new(png.inspect(image, file).core(image)).tobytes()) == image.tobytes()
        assert check(file) == (kind != (0, 16))


@settings(max_examples=100)
@given(data=st.data(), kind=st.sampled_from([each for each in OURS if each[1] < 16]))
def test_a_crop_has_the_pixels_of_the_whole_picture(each_instruction_set, data, kind):
    image = Image.open(io.BytesIO(file := written(50, 70, kind, 3)))
    inflated = png.inspect(image, file).for_kernel()
    top, left = data.draw(st.integers(0, 49)), data.draw(st.integers(0, 69))
    size = data.draw(st.integers(1, 50 - top)), data.draw(st.integers(1, 70 - left))
    expected = np.asarray(image.convert("RGB"))[top:, left:][: size[0], : size[1]]
    for _ in each_instruction_set:
        out = np.empty((1, 3, *size), np.uint8)
        assert kernel.run(((0, inflated, (50, 70), 1, ((Crop(size, top, left),),)),), ((out, BYTES),)) == [True]
        assert np.array_equal(out[0].transpose(1, 2, 0), expected)


@pytest.mark.parametrize("piece", [100, 5000, 1 << 20])
@pytest.mark.parametrize("seed", [0, 1, 2, 9])
def test_a_large_picture_is_inflated_in_pieces(monkeypatch, piece, seed):
    monkeypatch.setattr(png, "PIECE", 1000)
    assert check(written(90, 70, RGB, seed, piece=piece))
    assert check(written(90, 70, RGB, packed=zlib.compress(bytes(90 * 211)), piece=piece))
    assert not check(written(40, 70, RGB, packed=zlib.compress(bytes(90 * 211)), piece=piece))


def with_an_incomplete_code(data):
    """Deflate with 257 codes of 9 bits. The lengths' own code has 0 for a length of 1, and 1 for a length of 9."""

    def field(value, bits):
        return f"{value:0{bits}b}"[::-1]

    lengths = "".join(field(at in (6, 17), 3) for at in range(18))
    text = "1" + field(2, 2) + field(0, 10) + field(14, 4) + lengths + "1" * 257 + "0"
    text += "".join(f"{symbol:09b}" for symbol in (*data, 256))
    packed = int(text[::-1], 2).to_bytes(-(-len(text) // 8), "little")
    return b"\x78\x9c" + packed + zlib.adler32(data).to_bytes(4, "big")


ROWS = scanlines(30, 40, RGB, 0)
GOOD, PACKED = written(30, 40, RGB), zlib.compress(ROWS)
(TURNED := Image.Exif())[0x0112] = 6
UNUSUAL = {
    "interlaced": written(30, 40, RGB, interlace=1, packed=zlib.compress(bytes(9999))),
    "16-bit colour": written(30, 40, (2, 16)),
    "an unknown filter": written(30, 40, RGB, packed=zlib.compress(ROWS[:-121] + b"\5" + ROWS[-120:])),
    "too few rows": written(31, 40, RGB, packed=PACKED),
    "too many rows": written(29, 40, RGB, packed=PACKED),
    "a wrong Adler sum": written(30, 40, RGB, packed=PACKED[:-4] + b"1234"),
    "no Adler sum": written(30, 40, RGB, packed=PACKED[:-4]),
    "too large a window": written(30, 40, RGB, packed=b"\x88\x1c" + PACKED[2:]),
    "an incomplete code": written(30, 40, RGB, packed=with_an_incomplete_code(ROWS)),
    "cut": GOOD[:-500],
    "no end": GOOD[:-12],
    "an index past the palette": written(30, 40, PALETTE, colours=9),
    "a bad checksum before the pixels": written(30, 40, RGB, before=chunk(b"tEXt", b"a\0b")[:-1] + b"?"),
    "a bad chunk after the pixels": written(30, 40, RGB, after=chunk(b"zTXt", b"a\0\7b")),
    "a chunk among the pixels": written(
        30, 40, RGB, packed=PACKED[:9], after=chunk(b"tEXt", b"a\0b") + chunk(b"IDAT", PACKED[9:])
    ),
    "a huge picture in a small file": written(9000, 9000, RGB, packed=PACKED),
}
USUAL = {
    "text on both sides": written(30, 40, RGB, before=chunk(b"tEXt", b"a\0b"), after=chunk(b"tEXt", b"c\0d")),
    "EXIF after the pixels": written(30, 40, RGB, after=chunk(b"eXIf", TURNED.tobytes()[6:])),
    "a transparent colour": written(30, 40, RGB, before=chunk(b"tRNS", bytes(6))),
    "a private chunk": written(30, 40, RGB, after=chunk(b"prIv", b"ate")),
    "a wrong checksum of the pixels, which Pillow ignores": GOOD[:-16] + b"1234" + GOOD[-12:],
    "bytes after the end": GOOD + b"more",
    "empty data chunks": written(30, 40, RGB, before=chunk(b"IDAT", b""), after=chunk(b"IDAT", b"")),
}


@pytest.mark.parametrize("name", [*UNUSUAL, *USUAL])
def test_the_same_pngs_are_bad_as_in_pillow(name):
    assert check((UNUSUAL | USUAL)[name]) == (name in USUAL)


@pytest.mark.skipif(bool(why_not()), reason=why_not())
def test_a_mask_keeps_its_indices():
    file = written(70, 90, PALETTE, before=chunk(b"tRNS", b"\0\x80"))
    check(file)
    mask = Interception().run(tally := Tally(), lambda: np.array(Image.open(io.BytesIO(file))))
    assert np.array_equal(mask, Image.open(io.BytesIO(file))) and (tally.images, tally.fallen_back) == (1, 0)


@pytest.mark.parametrize(
    "png",
    [
        (ROWS[1:], (30, 40), 8, 3, b""),
        (ROWS, (30, 20), 16, 3, b""),
        (ROWS, (30, 120), 8, 1, bytes(771)),
        (ROWS, (30, 24), 8, 5, b""),
        (ROWS, (30, 320), 3, 1, b"abc"),
        (b"", (0, 0), 8, 3, b""),
    ],
)
def test_arguments_that_do_not_fit_are_refused(png):
    for call in (lambda: kernel.decode(png, 1, None), lambda: kernel.unfilter(png, np.empty(9999, np.uint8))):
        with pytest.raises(ValueError, match="must"):
            call()


def as_webp(height, width, mode="RGB", **options):
    pixels = np.dstack([picture(height, width, 1), picture(height, width, 2)[..., 0]])
    Image.fromarray(pixels).convert(mode).save(file := io.BytesIO(), "WEBP", **options)
    return file.getvalue()


@needs_webp
@given(size=st.tuples(side, side), mode=st.sampled_from(["RGB", "RGBA"]), lossless=st.booleans(), turned=st.booleans())
def test_webp_has_pillows_bytes(size, mode, lossless, turned):
    assert check(as_webp(*size, mode, lossless=lossless, exif=TURNED.tobytes() * turned))


@needs_webp
def test_animated_and_cut_webps_are_left_to_pillow():
    moving = as_webp(30, 40, save_all=True, append_images=[Image.new("RGB", (40, 30))])
    assert not any(map(check, [moving, as_webp(30, 40)[:-99], as_webp(30, 40) + b"more"]))


@needs_webp
def test_a_short_webp_does_not_read_on_into_its_exif():
    file = as_webp(30, 40, lossless=True, exif=bytes(999))
    size = int.from_bytes(file[34:38], "little")
    short = (
        file[:34]
        + (size // 2 * 2 - 8).to_bytes(4, "little")
        + file[38 : 30 + size // 2 * 2]
        + file[38 + size + size % 2 :]
    )
    assert check(file) and not check(short[:4] + (len(short) - 8).to_bytes(4, "little") + short[8:])


@needs_webp
@pytest.mark.parametrize(
    "afterwards", [io.BytesIO.close, lambda file: file.seek(0) + file.write(as_webp(30, 40, quality=5))]
)
def test_a_webp_is_what_its_file_held_when_it_was_opened(afterwards):
    def read(data):
        image = Image.open(file := io.BytesIO(data))
        afterwards(file)
        return np.asarray(image)

    assert check(as_webp(30, 40), [read])


def test_real_files_have_pillows_bytes(each_instruction_set, samples):
    paths = [path for path in samples.rglob("*") if path.suffix in (".png", ".webp", ".jpg")]
    paths = [path for path in paths if path.relative_to(samples).parts[0] in ("formats", "cases")]
    for _ in each_instruction_set:
        assert {path.suffix for path in paths if check(path.read_bytes())} >= {".png", ".jpg"}
