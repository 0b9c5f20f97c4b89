"""Our JPEG decoder against libjpeg-turbo, on every instruction set. tests/asan.sh runs these under AddressSanitizer."""

import io
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import simplejpeg
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import Image

from loaders.native import kernel

from . import jpegs
from .jpegs import SAMPLINGS, USUAL, picture, saved, with_segment, written

FACTORS = (1, 2, 4, 8)
side = st.one_of(st.integers(1, 20), st.integers(1, 400))
seeds = st.integers(0, 2**32)
restarts = st.sampled_from([0, 0, 0, 1, 2, 9, 100, 1000])
PICTURES = {
    "size": st.tuples(side, side),
    "seed": seeds,
    "grain": st.sampled_from([0, 3, 30, 255]),
    "sampling": st.sampled_from(USUAL),
    "quality": st.integers(1, 100),
    "restart": restarts,
}
GOOD = saved(picture(150, 200, 0), "420", 95)


def ours(file, factor=1):
    """In a block of exactly its size, so that the sanitizer sees a write past either end. None if we decline."""
    if header := kernel.jpeg_header(file):
        pixels = np.empty((-(-header[0] // factor), -(-header[1] // factor), 3), np.uint8)
        return pixels if kernel.decode(file, factor, pixels) else None
    return None


def theirs(file, factor):
    """simplejpeg is told a size, which leaves the scale open in a tiny picture. No draft reduces one of those."""
    height, width, _ = kernel.jpeg_header(file)
    if factor == 1:
        return simplejpeg.decode_jpeg(file, strict=True)
    smallest = {"min_height": -(-height // factor), "min_width": -(-width // factor)}
    return simplejpeg.decode_jpeg(file, strict=True, **smallest) if max(height, width) > 5 else None


@pytest.fixture(scope="session")
def accepts(each_instruction_set):
    """Whether we decode the file at full size. Whatever we decode, libjpeg-turbo must too, and to the same bytes."""

    def accepts(file, factors=FACTORS):
        verdicts = []
        for factor in factors:
            found = {name: ours(file, factor) for name in each_instruction_set}
            assert len({pixels is None for pixels in found.values()}) == 1, "the instruction sets disagree"
            verdicts.append(found["portable"] is not None)
            if verdicts[-1] and (expected := theirs(file, factor)) is not None:
                assert [name for name, pixels in found.items() if not np.array_equal(pixels, expected)] == [], factor
        return verdicts[0]

    return accepts


@settings(max_examples=150)
@given(**PICTURES, optimise=st.booleans())
@example(size=(1, 65_500), seed=0, grain=30, sampling="420", quality=90, restart=0, optimise=False)
@example(size=(65_500, 1), seed=0, grain=30, sampling="440", quality=90, restart=0, optimise=False)
@example(size=(900, 1300), seed=1, grain=20, sampling="420", quality=92, restart=0, optimise=True)
@example(size=(900, 1300), seed=3, grain=9, sampling="444", quality=100, restart=3000, optimise=False)
def test_pictures_have_libjpeg_turbos_bytes(accepts, size, seed, grain, sampling, quality, restart, optimise):
    assert accepts(saved(picture(*size, seed, grain), sampling, quality, restart, optimise))


@pytest.mark.parametrize("sampling", USUAL)
def test_edges_are_right_at_every_small_size(accepts, sampling):
    for height, width in [*((side, 19) for side in range(1, 35)), *((19, side) for side in range(1, 70))]:
        assert accepts(saved(picture(height, width, 0, 255), sampling, 95)), (height, width)


@settings(max_examples=60)
@given(
    size=st.tuples(st.integers(1, 150), st.integers(1, 150)),
    sampling=st.sampled_from(list(SAMPLINGS)),
    seed=seeds,
    restart=restarts,
    tables=st.tuples(*[st.integers(0, 3)] * 3),
)
@example(size=(300, 400), sampling="420", seed=0, restart=0, tables=(0, 0, 0))  # no lane can tell luma from chroma
@example(size=(300, 400), sampling="422-tall", seed=1, restart=0, tables=(0, 1, 2))
def test_any_tables_and_samplings_are_decoded(accepts, size, sampling, seed, restart, tables):
    assert accepts(written(*size, sampling, seed, restart=restart, tables=tables))


@pytest.mark.parametrize("sampling", USUAL)
@pytest.mark.parametrize("optimise", [False, True])
def test_a_flat_picture_is_decoded_although_lanes_may_never_fall_into_step(accepts, sampling, optimise):
    assert accepts(saved(np.full((1500, 2000, 3), 200, np.uint8), sampling, optimise=optimise), factors=[8])
    assert accepts(saved(np.full((70, 300, 3), (9, 90, 250), np.uint8), sampling, optimise=optimise))


@pytest.mark.parametrize("sampling", USUAL)
def test_one_coefficient_is_seen_among_flat_blocks(accepts, sampling):
    for at in range(64):
        plain = [np.eye(64, dtype=int)[0] * dc for dc in (-90, 0, 3, 50)]
        blocks = iter([plain[3] + 9 * np.eye(64, dtype=int)[at], *plain * 13])
        file = written(40, 200, sampling, at, steps=7, block=lambda _, rest=blocks: next(rest))
        assert accepts(file), at


def test_every_colour_is_converted_as_libjpeg_turbo_does(accepts):
    cb, cr = np.mgrid[:256, :256].astype(np.uint8)
    for luma in (0, 128, 255):
        file, blocks = io.BytesIO(), np.dstack([np.full_like(cb, luma), cb, cr]).repeat(8, 0).repeat(8, 1)
        Image.frombytes("YCbCr", (2048, 2048), blocks.tobytes()).save(file, "JPEG", quality=100, subsampling=0)
        assert accepts(file.getvalue(), factors=[8])


def test_coefficients_too_large_for_16_bits_are_declined(accepts):
    verdicts = {}
    for step in (1, 2, 3, 4, 5, 8, 17, 33, 64, 65, 255, 32_767, 65_535):
        for at in (0, 1, 10, 39, 63):
            for value in (1023, -1023):
                block = np.eye(64, dtype=int)[at] * value
                verdicts[step, at, value] = accepts(written(16, 40, "grey", 0, steps=step, block=lambda _, b=block: b))
    assert all(verdict for (step, _, _), verdict in verdicts.items() if step <= 2)
    assert not any(verdict for (step, _, _), verdict in verdicts.items() if step >= 5)


@settings(max_examples=80)
@given(sampling=st.sampled_from(USUAL), seed=seeds, most=st.sampled_from([3, 8, 30, 255, 3000]))
def test_near_the_safe_range_whatever_is_accepted_is_right(accepts, sampling, seed, most):
    accepts(written(16, 16, sampling, seed, steps=np.random.default_rng(seed).integers(0, most, 64)))


@settings(max_examples=300)
@given(data=st.data(), sampling=st.sampled_from(USUAL), restart=st.sampled_from([0, 3, 50]), in_header=st.booleans())
def test_whatever_is_accepted_of_a_damaged_file_is_right(accepts, data, sampling, restart, in_header):
    file = bytearray(saved(picture(70, 90, 1), sampling, 97, restart, optimise=True))
    for _ in range(data.draw(st.integers(1, 3))):
        at = data.draw(st.integers(2, 400 if in_header else len(file) - 1))
        file[at : at + data.draw(st.sampled_from([1, 1, 1, 0, 2]))] = data.draw(st.binary(min_size=1, max_size=1))
    accepts(bytes(file), factors=[1, 4])
    assert accepts(GOOD, factors=[8]), "the failure left something behind"


@pytest.mark.parametrize("where", [0, 1, 700, 1199, 1874])
@pytest.mark.parametrize(
    "change",
    [
        lambda symbols: [symbols[0], (None, ""), *symbols[1:]],
        lambda symbols: [(None, ""), *symbols[1:]],
        lambda symbols: [symbols[0], *[(jpegs.SIXTEEN_ZEROS, "")] * 3, (0xF1, "1")],
        lambda symbols: [symbols[0], *[(jpegs.SIXTEEN_ZEROS, "")] * 4],
    ],
    ids=["bad AC code", "bad DC code", "a value past the block", "zeros past the block"],
)
def test_a_bad_block_is_noticed_wherever_it_is(accepts, change, where):
    file = written(200, 200, "444", 5, edit=lambda number, symbols: change(symbols) if number == where else symbols)
    assert not accepts(file)


def claiming(file, height, width):
    at = file.index(b"\xff\xc0") + 5
    return file[:at] + struct.pack(">HH", height, width) + file[at + 4 :]


def pillows(mode, **options):
    file = io.BytesIO()
    Image.fromarray(picture(40, 50, 0)).convert(mode).save(file, "JPEG", **options)
    return file.getvalue()


RESTARTING = saved(picture(150, 200, 0), "420", 95, restart=5)
IRREGULAR = {
    "empty": b"",
    "png": pillows("RGB").replace(b"\xff\xd8", b"\x89P", 1),
    "cmyk": pillows("CMYK"),
    "rgb": pillows("RGB", keep_rgb=True),
    "4:1:1": saved(picture(40, 50, 0), "411"),
    "arithmetic": GOOD.replace(b"\xff\xc0", b"\xff\xc9", 1),
    "12-bit": GOOD.replace(b"\xff\xc0\0\x11\x08", b"\xff\xc1\0\x11\x0c", 1),
    "no end marker": GOOD[:-2],
    "cut": GOOD[: len(GOOD) // 2],
    "cut, with an end marker": GOOD[: len(GOOD) // 2] + b"\xff\xd9",
    "one byte short": GOOD[:-3] + b"\xff\xd9",
    "one byte over": GOOD[:-2] + b"\0\xff\xd9",
    "a second scan": GOOD[:-2] + GOOD[GOOD.index(b"\xff\xda") :],
    "too few blocks": claiming(GOOD, 170, 200),
    "too many blocks": claiming(GOOD, 130, 200),
    "no height": claiming(GOOD, 0, 200),
    "restarts out of order": RESTARTING.replace(b"\xff\xd3", b"\xff\xd4", 1),
    "a restart missing": RESTARTING.replace(b"\xff\xd3", b"", 1),
    "a byte before a restart": RESTARTING.replace(b"\xff\xd3", b"\0\xff\xd3", 1),
    "half a colour profile": with_segment(GOOD, 0xE2, b"ICC_PROFILE\0\1\2 and no more"),
    "a later JFIF": GOOD.replace(b"JFIF\0\1", b"JFIF\0\2", 1),
}


@pytest.mark.parametrize("name", IRREGULAR)
def test_irregular_files_are_declined(accepts, name):
    if name == "rgb":
        pytest.importorskip("PIL", minversion="10.2")  # for keep_rgb
    assert not accepts(IRREGULAR[name])


@pytest.mark.parametrize(
    "file",
    [
        GOOD + b"a maker's data, \xff\xd8 and another picture",
        with_segment(GOOD, 0xFE, b"a comment"),
        with_segment(GOOD, 0xE1, b"Exif\0\0" + GOOD[:2000]),
        pillows("RGB", icc_profile=bytes(100_000)),
        with_segment(written(20, 20, "444", 0), 0xEE, b"Adobe\0\x64\0\0\0\0\1"),
    ],
    ids=["trailing data", "comment", "thumbnail", "colour profile", "Adobe's marker"],
)
def test_ordinary_extras_are_accepted(accepts, file):
    assert accepts(file)


def test_a_small_file_cannot_claim_a_huge_picture():
    assert kernel.jpeg_header(claiming(GOOD, 16_000, 16_000)) is None


def test_every_beginning_of_a_file_is_declined():
    file = saved(picture(20, 30, 0), restart=1)
    assert [length for length in range(len(file) + 1) if ours(file[:length]) is not None] == [len(file)]


@pytest.mark.parametrize(
    "change",
    [
        {"factor": 0},
        {"factor": 3},
        {"factor": 2},
        {"out": np.zeros((150, 199, 3), np.uint8)},
        {"out": np.zeros((150, 200, 3), np.int16)},
        {"out": np.zeros((150, 400, 3), np.uint8)[:, ::2]},
        {"file": bytearray(GOOD)},
    ],
)
def test_arguments_that_do_not_fit_are_refused(change):
    good = {"file": GOOD, "factor": 1, "out": np.zeros((150, 200, 3), np.uint8)}
    assert kernel.decode(*good.values())
    with pytest.raises((ValueError, TypeError), match=r"must|contiguous"):
        kernel.decode(*{**good, **change}.values())


def test_threads_share_nothing():
    files = [file for _, file in jpegs.assorted()]
    with ThreadPoolExecutor(4) as pool:
        for file, pixels in zip(files * 3, pool.map(ours, files * 3), strict=True):
            assert np.array_equal(pixels, theirs(file, 1))


def test_real_photos_are_decoded_to_the_same_bytes(accepts, samples):
    files = [path for path in samples.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg", ".mpo")]
    taken = {path for path in files if accepts(Path.read_bytes(path), [1, 2 << len(path.name) % 3])}
    for folder in ("imagenet", "camera", "coco"):
        found = [path in taken for path in files if path.is_relative_to(samples / folder)]
        assert sum(found) >= 0.99 * len(found) > 0


@pytest.mark.timeout(3600)
def test_whatever_is_accepted_of_the_fuzzers_corpus_is_right(accepts, request):
    if "fuzzers_corpus" not in request.config.getoption("keyword"):
        pytest.skip("`make fuzz` runs this")
    files = [path.read_bytes() for path in request.config.rootpath.glob("build/fuzz/corpus/*")]
    assert sum(map(accepts, files)) > 0
