"""The C's operations on their own, at any size and in any layout. tests/asan.sh runs these under AddressSanitizer."""

import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import Image

from loaders import native
from loaders.contracts import as_array
from loaders.pipeline.levels import BYTES, Formula, Levels
from loaders.pipeline.operations import (
    ADJUSTMENTS,
    AS_PILLOW,
    FILTERS,
    Adjust,
    Convolve,
    Crop,
    Flip,
    LookUp,
    Paint,
    Pick,
    Resize,
    Transpose,
    Warp,
)

pytestmark = pytest.mark.skipif(native.kernel is None, reason="the C kernel is not compiled")

sides = st.one_of(st.integers(1, 4), st.integers(1, 70), st.just(300))
sizes = st.tuples(sides, sides)
strips = st.tuples(st.integers(1, 4), st.integers(300, 16_384)).flatmap(st.permutations).map(tuple)
wild = st.floats(-(2**29), 2**29)
flag, colours, filters = st.booleans(), st.tuples(*[st.integers(0, 255)] * 3), st.integers(1, 5)
place, slope = st.integers(-80, 80) | wild.map(int), st.sampled_from([0, 1]) | st.floats(-2, 2) | wild
matrices = st.tuples(slope, slope, place, slope, slope, place)


def symmetric(outer):
    weights = np.array([*outer, 1, *outer[::-1]], np.float32)
    return (weights / weights.sum()).tobytes()


kernels = st.lists(st.floats(0, 1), max_size=12).map(symmetric)
OPERATIONS = {
    "resize": st.builds(Resize, sizes, filters, st.integers(0, 2), flag),
    "crop": st.builds(Crop, sizes, place, place, st.integers(0, 3), colours),
    "pick": st.builds(Pick, sizes, flag),
    "warp as Pillow": st.builds(Warp, sizes, st.sampled_from([0, 2, 3]), st.just(0), matrices, colours, flag, flag),
    "warp as a tensor": st.builds(Warp, sizes, st.sampled_from([0, 2]), st.just(1), matrices, colours, flag, flag),
    "flip": st.builds(Flip, flag),
    "transpose": st.just(Transpose()),
    "paint": st.builds(Paint, place, place, st.tuples(place, place), colours),
    "look up": st.integers(0, 9).map(lambda seed: LookUp(noise((1, 256), seed).tobytes())),
    "convolve": st.builds(Convolve, kernels, kernels),
    **{
        name: st.builds(
            Adjust, st.just(kind), st.floats(-1, 12) if name == "box_blur" else st.floats(0, 3) | wild, flag
        )
        for name, kind in ADJUSTMENTS.items()
    },
}
INVERT = Adjust(ADJUSTMENTS["invert"], 0, 0)


def noise(size, seed=0):
    """In a block of exactly its size, so that the sanitizer sees a read past either end."""
    return np.random.default_rng(seed).integers(0, 256, (*size, 3), np.uint8)


def size_after(size, program):
    for each in program:
        size = size[::-1] if type(each) is Transpose else size if type(each) is Paint else getattr(each, "size", size)
    return size


def run(source, size, *programs, factor=1):
    """As [H, W, 3]. In a new thread, whose buffers are as small as they can be, so that the sanitizer sees overruns."""
    outputs = tuple((np.zeros((1, 3, *size_after(size, program)), np.uint8), BYTES) for program in programs)
    request = 0, source, size, factor, tuple(map(tuple, programs))
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(native.kernel.run, (request,), outputs).result() == [True]
    return [np.ascontiguousarray(output[0].transpose(1, 2, 0)) for output, _ in outputs]


@settings(max_examples=150)
@given(source=sizes | strips, size=sizes, method=filters, down_first=flag)
@example(source=(1, 1), size=(2, 16_384), method=2, down_first=False)
@example(source=(65_500, 2), size=(1, 1), method=3, down_first=True)
@example(source=(2, 65_500), size=(1, 1), method=1, down_first=False)
@example(source=(1500, 2000), size=(17, 33), method=2, down_first=False)
def test_a_resize_gives_pillows_bytes(each_instruction_set, source, size, method, down_first):
    between = (source[1], size[0]) if down_first else (size[1], source[0])
    expected = Image.fromarray(noise(source)).resize(between, method).resize(size[::-1], method)
    for name in each_instruction_set:
        (found,) = run(noise(source), source, [Resize(size, method, AS_PILLOW, down_first)])
        assert np.array_equal(found, expected), name


@pytest.mark.parametrize("method", ["bilinear", "bicubic"])
def test_every_width_gives_pillows_bytes(each_instruction_set, method):
    for width in range(1, 400):
        pixels, out = noise((3, width), width), np.empty((1, 3, 3, 70), np.uint8)
        expected = np.asarray(Image.fromarray(pixels).resize((70, 3), FILTERS[method])).transpose(2, 0, 1)
        for name in each_instruction_set:
            native.kernel.run(
                ((0, pixels, (3, width), 1, ((Resize((3, 70), FILTERS[method], 0, 0),),)),), ((out, BYTES),)
            )
            assert np.array_equal(out[0], expected), (name, width)


@pytest.mark.parametrize("side", [34, 41, 55])
def test_means_of_blocks_come_closer_to_pillow_with_their_own_filter(side):
    image = Image.fromarray(noise((60, 60))).resize((400, 400), Image.Resampling.BICUBIC)
    expected = np.asarray(image.resize((side, side), Image.Resampling.BILINEAR)).astype(int)
    program = [Resize((side, side), FILTERS["bilinear"], AS_PILLOW, False)]
    plain, own = (run(np.asarray(image.reduce(4)), (400, 400), program, factor=factor)[0] for factor in (1, 4))
    assert np.abs(own - expected).mean() < 0.8 * np.abs(plain - expected).mean()


@pytest.mark.parametrize("name", OPERATIONS)
@given(size=sizes, data=st.data())
def test_each_operation_gives_the_same_bytes_on_every_instruction_set(each_instruction_set, name, size, data):
    program = [INVERT, data.draw(OPERATIONS[name])]
    first, *others = (run(noise(size), size, program)[0] for _ in each_instruction_set)
    assert all(np.array_equal(first, other) for other in others)


@settings(max_examples=150)
@given(size=sizes, program=st.lists(st.one_of(*OPERATIONS.values()), max_size=5))
def test_a_jpeg_its_pixels_and_shared_views_all_give_the_same(each_instruction_set, size, program):
    Image.fromarray(noise(size)).save(file := io.BytesIO(), "JPEG")
    (expected,) = run(np.asarray(Image.open(file)), size, program)
    for _ in each_instruction_set:
        assert np.array_equal(run(file.getvalue(), size, program)[0], expected)
    assert np.array_equal(run(file.getvalue(), size, [INVERT], program)[1], expected)


@settings(max_examples=150)
@given(st.lists(st.one_of(*OPERATIONS.values()).filter(lambda each: each[2:3] != (2,)), max_size=6))
def test_merged_operations_give_what_they_give_one_by_one(program):
    pixels = noise((20, 33))
    (merged,) = run(pixels, (20, 33), program)
    for operation in program:
        (pixels,) = run(pixels, pixels.shape[:2], [operation])
    assert np.array_equal(merged, pixels)


@given(
    size=st.tuples(sides, sides | st.just(1000)),
    dtype=st.sampled_from([torch.uint8, torch.bfloat16, torch.float32]),
    channels_last=flag,
    steps=st.tuples(*[st.sampled_from([1, -1])] * 2),
)
def test_values_are_torchs_in_any_layout(each_instruction_set, size, dtype, channels_last, steps):
    formula, pixels = Formula(255, 1, (0.1, 0.5, 0.9), (0.2, 0.3, 1.5)), noise(size)
    planes = torch.from_numpy(pixels).permute(2, 0, 1).contiguous()
    expected = as_array(planes if dtype == torch.uint8 else formula.apply(planes, dtype))
    levels = BYTES if dtype == torch.uint8 else Levels(formula.table(dtype), formula)
    for name in each_instruction_set:
        memory = np.full((*size, 3) if channels_last else (3, *size), 77, expected.dtype)
        out = (memory.transpose(2, 0, 1) if channels_last else memory)[:, :: steps[0], :: steps[1]]
        native.kernel.run(((0, pixels, size, 1, ((),)),), ((out[None], levels),))
        assert np.array_equal(out, expected), name


@pytest.mark.parametrize(
    "change",
    [
        *({"index": index} for index in (-1, 1)),
        *({"size": size} for size in [(0, 4), (4, -1), (2**30, 4)]),
        {"factor": 3},
        {"source": b"no JPEG"},
        *({"source": np.zeros(shape, np.uint8)} for shape in [(4, 4), (4, 4, 4), (0, 4, 3)]),
        {"source": np.zeros((4, 4, 3), np.float32)},
        {"source": np.zeros((4, 8, 3), np.uint8)[:, ::2]},
        *({"out": np.zeros(shape, np.uint8)} for shape in [(1, 2, 4, 4), (1, 3, 0, 4), (3, 4, 4)]),
        *({"out": np.zeros((1, 3, 4, 4), dtype)} for dtype in (np.float64, np.int16)),
        {"out": np.broadcast_to(np.uint8(0), (1, 3, 4, 4))},
        {"program": (Crop((5, 4), 0, 0),)},
        {"program": (Crop((4, 4), 0, 0, 4),)},
        {"program": (Resize((0, 4), 2, 0, 0), Resize((4, 4), 2, 0, 0))},
        {"program": (Resize((4, 4), 6, 0, 0),)},
        {"program": (Adjust(0, float("nan"), 0),)},
        {"program": (Adjust(len(ADJUSTMENTS), 1, 0),)},
        {"program": (Convolve(bytes(8), bytes(4)),)},
        {"program": (LookUp(bytes(767)),)},
        {"program": (Paint(0, 0, (1, 1), (0, 0)),)},
        {"program": ((0, 1.0, 0),)},
        {"program": [INVERT]},
    ],
)
def test_arguments_that_do_not_fit_are_refused(change):
    def call(index=0, source=noise((4, 4)), size=(4, 4), factor=1, program=(), out=np.zeros((1, 3, 4, 4), np.uint8)):  # noqa: B008
        return native.kernel.run(((index, source, size, factor, (program,)),), ((out, BYTES),))

    assert call() == [True]
    with pytest.raises(ValueError, match=r"must|read-only"):
        call(**change)


def test_threads_share_nothing():
    def is_pillows(seed):
        pixels, out = noise((200 + seed, 300), seed), np.empty((1, 64, 64, 3), np.uint8)
        program = Resize((64, 64), FILTERS["bilinear"], AS_PILLOW, False), INVERT
        native.kernel.run(((0, pixels, pixels.shape[:2], 1, (program,)),), ((out.transpose(0, 3, 1, 2), BYTES),))
        return np.array_equal(~out[0], Image.fromarray(pixels).resize((64, 64), Image.Resampling.BILINEAR))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(is_pillows, range(40)))
