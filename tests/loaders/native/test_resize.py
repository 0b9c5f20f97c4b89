"""The C kernel and its stand-in, torch's resize, against Pillow. tests/asan.sh runs these under AddressSanitizer."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import Image

from loaders import Augment, ImageDataset, Preprocess
from loaders.contracts import as_array
from loaders.codecs import TurboDecoder, pillow, resize
from loaders.native import kernel
from loaders.sources.local import LocalFile
from loaders.pipeline.geometry import Span, lay_out
from loaders.pipeline.levels import levels_of, normalise
from loaders.pipeline.recipe import Recipe

LEVELS = levels_of(Preprocess(1, mean=(0.1, 0.5, 0.9), std=(0.2, 0.3, 1.5), dtype=torch.float16))
KINDS = [resize.BILINEAR, resize.BICUBIC, resize.BLOCKS]
side = st.one_of(st.integers(1, 9), st.integers(1, 300))
strip = st.tuples(st.integers(1, 4), st.integers(300, 16_384)).flatmap(st.permutations).map(tuple)
shapes = st.one_of(st.tuples(side, side), st.tuples(side, side), strip)
seeds = st.integers(0, 2**32)
layouts = {
    "source": shapes,
    "size": st.tuples(side, side),
    "fit": st.sampled_from(["stretch", "crop", "letterbox"]),
    "augment": st.sampled_from([None, Augment(crop_scale=(0.01, 1))]),
    "seed": seeds,
}


def noise(shape, seed):
    """In a block of exactly its size, so that the sanitizer sees a read past either end."""
    return np.random.default_rng(seed).integers(0, 256, (*shape, 3), np.uint8)


def across_then_down(image, size, method, box=None, plain=Image.Image.resize):
    left, top, right, bottom = box or (0, 0, *image.size)
    image = plain(image, (size[0], image.height), method, (left, 0, right, image.height))
    return plain(image, size, method, (0, top, size[0], bottom))


def distance_from_pillow(source, size, fit, augment, seed, interpolation):
    preprocess = Preprocess(size, fit=fit, interpolation=interpolation, dtype=torch.uint8)
    pixels, layout = noise(source, seed), lay_out(Recipe.of(preprocess, augment), seed, *source)
    out = np.empty((3, *size), np.uint8)
    # Bicubic overshoots and is clipped between the passes, so their order shows. Pillow's releases differ in it.
    with mock.patch.object(Image.Image, "resize", across_then_down) if interpolation == "bicubic" else nullcontext():
        resize.Resizer(Recipe.of(preprocess)).resize(pixels, layout.rows, layout.columns, out)
        expected = np.asarray(pillow.resize(Image.fromarray(pixels), layout, Recipe.of(preprocess).resize))
    return np.abs(out.transpose(1, 2, 0) - expected.astype(int))


def assert_close(distance, source, most):
    assert distance.max() <= most
    if min(*source, *distance.shape[:2]) >= 16:  # with a handful of values, one rounding moves the mean
        assert distance.mean() <= 0.3


@settings(max_examples=200)
@given(interpolation=st.sampled_from(["bilinear", "bicubic"]), **layouts)
@example(source=(1, 1), size=(1, 1), fit="stretch", augment=None, seed=0, interpolation="bicubic")
@example(source=(1, 1), size=(2, 16_384), fit="stretch", augment=None, seed=0, interpolation="bilinear")
@example(source=(65_500, 2), size=(1, 1), fit="stretch", augment=None, seed=0, interpolation="bicubic")
@example(source=(2, 65_500), size=(1, 1), fit="stretch", augment=None, seed=0, interpolation="bilinear")
@example(source=(1500, 2000), size=(17, 33), fit="crop", augment=None, seed=0, interpolation="bilinear")
def test_the_kernel_matches_pillow(source, size, fit, augment, seed, interpolation):
    assert_close(distance_from_pillow(source, size, fit, augment, seed, interpolation), source, most=2)


@settings(max_examples=150)
@given(interpolation=st.sampled_from(["bilinear", "bicubic"]), **layouts)
@example(source=(1, 16_384), size=(300, 300), fit="crop", augment=None, seed=0, interpolation="bilinear")
def test_torchs_resize_matches_pillow(source, size, fit, augment, seed, interpolation):
    with mock.patch.object(resize, "kernel", None):
        distance = distance_from_pillow(source, size, fit, augment, seed, interpolation)
    assert_close(distance, source, most=2 if interpolation == "bilinear" else 9)


@st.composite
def spans(draw, inputs, outputs):
    """Any span that the kernel accepts, with fractional edges as a reduced decode gives."""
    start = draw(st.integers(0, 8 * inputs - 1))
    stop = draw(st.integers(start + 1, 8 * inputs))
    resized = draw(side)
    return Span(start / 8, stop / 8, resized, draw(st.integers(1 - resized, outputs - 1)))


def view_of(size, dtype, channels_last, steps):
    memory = np.full((*size, 3) if channels_last else (3, *size), 77, dtype)
    return (memory.transpose(2, 0, 1) if channels_last else memory)[:, :: steps[0], :: steps[1]]


views = {
    "dtype": st.sampled_from([np.uint8, np.int16, np.float32]),
    "channels_last": st.booleans(),
    "steps": st.tuples(*[st.sampled_from([1, -1])] * 2),
}


@settings(max_examples=200)
@given(data=st.data(), source=shapes, size=st.tuples(side, side), kind=st.sampled_from(KINDS), seed=seeds, **views)
def test_simd_and_portable_c_are_identical(
    each_instruction_set, data, source, size, kind, seed, dtype, channels_last, steps
):
    rows, columns = (data.draw(spans(*pair)) for pair in zip(source, size, strict=True))
    found = {}
    for name in each_instruction_set:
        found[name] = np.zeros((3, *size), dtype) if name == "portable" else view_of(size, dtype, channels_last, steps)
        kernel.resize(noise(source, seed), found[name], LEVELS, rows, columns, kind, 114)
    assert [name for name, out in found.items() if not np.array_equal(out, found["portable"])] == []


@pytest.mark.parametrize("kind", KINDS)
def test_simd_is_exact_at_every_width(each_instruction_set, kind):
    for width in range(1, 300):
        found = {}
        for name in each_instruction_set:
            found[name] = np.empty((3, 3, 70), np.uint8)
            kernel.resize(
                noise((3, width), width), found[name], LEVELS, Span(0, 3, 3, 0), Span(0, width, 70, 0), kind, 114
            )
        assert [name for name, out in found.items() if not np.array_equal(out, found["portable"])] == [], width


@settings(max_examples=150)
@given(data=st.data(), source=shapes, kind=st.sampled_from(KINDS), colour=st.tuples(*[st.integers(0, 255)] * 3))
def test_a_flat_colour_stays_as_it_is(data, source, kind, colour):
    rows, columns = (data.draw(spans(inputs, 1))._replace(offset=0) for inputs in source)
    out = np.empty((3, rows.resized, columns.resized), np.uint8)
    kernel.resize(np.full((*source, 3), colour, np.uint8), out, LEVELS, rows, columns, kind, 114)
    assert (out.transpose(1, 2, 0) == colour).all()


@pytest.mark.parametrize("outputs", [34, 41, 55])
def test_means_of_blocks_come_closer_to_pillow_with_their_own_filter(outputs):
    picture = Image.fromarray(noise((60, 60), 0)).resize((400, 400), Image.Resampling.BICUBIC)
    expected = np.asarray(picture.resize((outputs, outputs), Image.Resampling.BILINEAR)).transpose(2, 0, 1)
    span, (plain, own) = Span(0, 100, outputs, 0), np.empty((2, *expected.shape), np.uint8)
    kernel.resize(np.asarray(picture.reduce(4)), plain, LEVELS, span, span, resize.BILINEAR, 114)
    kernel.resize(np.asarray(picture.reduce(4)), own, LEVELS, span, span, resize.BLOCKS, 114)
    assert np.abs(own - expected.astype(int)).mean() < 0.8 * np.abs(plain - expected.astype(int)).mean()


@given(size=st.tuples(side, side), seed=seeds, **views)
def test_normalising_matches_torch_in_any_layout(size, seed, dtype, channels_last, steps):
    floats = {"mean": (0.1, 0.5, 0.9), "std": 0.25, "dtype": torch.float32 if dtype is np.float32 else torch.bfloat16}
    preprocess = Preprocess(size, **{"dtype": torch.uint8} if dtype is np.uint8 else floats)
    planes, out = noise(size, seed).reshape(3, *size), view_of(size, dtype, channels_last, steps)
    resize.Resizer(Recipe.of(preprocess)).normalise(planes, out)
    np.testing.assert_allclose(out, as_array(normalise(torch.from_numpy(planes), preprocess)), rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    "change",
    [
        {"source": np.zeros((4, 4), np.uint8)},
        {"source": np.zeros((4, 4, 4), np.uint8)},
        {"source": np.zeros((4, 4, 3), np.float32)},
        {"source": np.zeros((4, 8, 3), np.uint8)[:, ::2]},
        {"source": np.zeros((0, 4, 3), np.uint8)},
        {"out": np.zeros((2, 4, 4), np.uint8)},
        {"out": np.zeros((3, 4, 4), np.float64)},
        {"out": np.zeros((3, 0, 4), np.uint8)},
        {"out": np.broadcast_to(np.uint8(0), (3, 4, 4))},
        {"out": np.zeros((3, 4, 4), np.int16), "levels": LEVELS._replace(table=b"short")},
        *({"rows": Span(*span)} for span in [(0, 5, 4, 0), (-1, 4, 4, 0), (2, 2, 4, 0), (0, np.nan, 4, 0)]),
        *({"columns": Span(*span)} for span in [(0, 4, 0, 0), (0, 4, 4, 4), (0, 4, 4, -4)]),
    ],
)
def test_arguments_that_do_not_fit_are_refused(change):
    whole = Span(0, 4, 4, 0)
    good = {"source": noise((4, 4), 0), "out": np.zeros((3, 4, 4), np.uint8), "levels": LEVELS}
    good.update(rows=whole, columns=whole)
    kernel.resize(*good.values(), resize.BILINEAR, 114)
    with pytest.raises(ValueError, match=r"must|contiguous|read-only"):
        kernel.resize(*{**good, **change}.values(), resize.BILINEAR, 114)


def test_threads_share_nothing():
    def work(seed):
        return distance_from_pillow((200 + seed, 300), (64, 64), "stretch", None, seed, "bilinear").max()

    with ThreadPoolExecutor(4) as pool:
        assert max(pool.map(work, range(40))) <= 2


@pytest.mark.parametrize("fit", ["stretch", "crop", "letterbox"])
def test_torch_takes_over_where_the_kernel_is_missing(paint, tmp_path, monkeypatch, fit, assert_same_pixels):
    monkeypatch.setattr(resize, "kernel", None)
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x0112] = orientation
        paint(190, 111).save(tmp_path / f"{orientation}.jpg", exif=exif)
    data = ImageDataset(tmp_path, Preprocess((30, 41), fit=fit), augment=Augment(flip=1))
    decoder = TurboDecoder(Recipe.of(data.preprocess, data.augment))
    for path, (expected, _) in zip(data.paths, data, strict=True):
        assert_same_pixels(decoder.tensor(LocalFile(path), 0) * 255, expected * 255)
