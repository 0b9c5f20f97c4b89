"""Our progressive decoder against libjpeg-turbo, on every instruction set."""

import io

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import Image

from loaders.codecs import jpeg_scans, pictures
from loaders.native import kernel
from loaders.pipeline.levels import BYTES
from loaders.pipeline.operations import Crop

from .jpegs import SAMPLINGS, USUAL, picture, saved, segment
from .progressive import written
from .test_jpeg import PICTURES, accepts, ours, seeds  # noqa: F401

GOOD = saved(picture(90, 120, 0), "420", 95, progressive=True)
DC, AC = ((0,), 0, 0, 0, 0), ((0,), 1, 63, 0, 0)


@settings(max_examples=80)
@given(**PICTURES)
@example(size=(1500, 2000), seed=1, grain=0, sampling="grey", quality=3, restart=0)  # the longest runs of empty blocks
def test_pictures_have_libjpeg_turbos_bytes(accepts, size, seed, grain, sampling, quality, restart):  # noqa: F811
    assert accepts(saved(picture(*size, seed, grain), sampling, quality, restart, progressive=True))


@settings(max_examples=120)
@given(size=st.tuples(st.integers(1, 60), st.integers(1, 60)), sampling=st.sampled_from(list(SAMPLINGS)), seed=seeds)
def test_any_script_of_scans_is_decoded(accepts, size, sampling, seed):  # noqa: F811
    assert accepts(written(*size, sampling, seed, restarts=(0, 0, 1, 3)))


@settings(max_examples=60)
@given(data=st.data(), sampling=st.sampled_from(USUAL))
def test_a_crop_has_the_pixels_of_the_whole_picture(each_instruction_set, data, sampling):
    file = saved(picture(90, 120, 2), sampling, 95, progressive=True)
    top, left = data.draw(st.integers(0, 89)), data.draw(st.integers(0, 119))
    size = data.draw(st.integers(1, 90 - top)), data.draw(st.integers(1, 120 - left))
    expected = np.asarray(Image.open(io.BytesIO(file)).convert("RGB"))[top:, left:][: size[0], : size[1]]
    for _ in each_instruction_set:
        out = np.empty((1, 3, *size), np.uint8)
        assert kernel.run(((0, file, (90, 120), 1, ((Crop(size, top, left),),)),), ((out, BYTES),)) == [True]
        assert np.array_equal(out[0].transpose(1, 2, 0), expected)


def one_coefficient_at_a_time(scans):
    halves = scans - 64
    firsts = [((0,), k, k, 0, int(k <= halves)) for k in range(1, 64)]
    return written(16, 16, "grey", 0, script=[DC, *firsts, *(((0,), k, k, 1, 0) for k in range(1, halves + 1))])


def test_the_limit_on_scans_holds(accepts):  # noqa: F811
    assert accepts(one_coefficient_at_a_time(jpeg_scans.MAX_SCANS))
    assert pictures.inspect(one_coefficient_at_a_time(jpeg_scans.MAX_SCANS + 1), "native", exif=False).decode() is None


LAST_SCAN = GOOD.rindex(b"\xff\xda")
IRREGULAR = {
    "a scan missing": GOOD[:LAST_SCAN] + b"\xff\xd9",
    "cut, with an end marker": GOOD[:-300] + b"\xff\xd9",
    "no end marker": GOOD[:-2],
    "one byte over": GOOD[:-2] + b"\0\xff\xd9",
    "a scan repeated": GOOD[:-2] + GOOD[LAST_SCAN:],
    "a late quantisation table": GOOD[:LAST_SCAN] + segment(0xDB, b"\0" + b"\1" * 64) + GOOD[LAST_SCAN:],
    "low bits missing": written(16, 16, "grey", 0, script=[DC, ((0,), 1, 63, 0, 1)]),
    "a band missing": written(16, 16, "grey", 0, script=[DC, ((0,), 1, 62, 0, 0)]),
    "AC before DC": written(16, 16, "grey", 0, script=[AC, DC]),
    "a bit skipped": written(16, 16, "grey", 0, script=[DC, ((0,), 1, 63, 0, 2), ((0,), 1, 63, 1, 0)]),
}


@pytest.mark.parametrize("name", IRREGULAR)
def test_irregular_files_are_declined(accepts, name):  # noqa: F811
    assert not accepts(IRREGULAR[name]) and accepts(GOOD)


def test_every_beginning_of_a_file_is_declined():
    file = saved(picture(20, 30, 0), restart=1, progressive=True)
    assert [length for length in range(len(file) + 1) if ours(file[:length]) is not None] == [len(file)]
