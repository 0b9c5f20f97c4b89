"""The C's pixel steps on their own: any program, at any size, gives the same on every instruction set."""

import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from loaders.pipeline.image_type import BYTES
from loaders.native import kernel

pytestmark = pytest.mark.skipif(kernel is None, reason="the C kernel is not compiled")

sides = st.one_of(st.integers(1, 4), st.integers(1, 70), st.just(300))
wild = st.floats(-(2**32), 2**32)
flag, level = st.booleans(), st.integers(0, 255)
place, factor, slope = (
    st.integers(-80, 80) | wild,
    st.floats(0, 3) | wild,
    st.sampled_from([0, 1]) | st.floats(-2, 2) | wild,
)
colour, box = (level,) * 3, (place,) * 4
warp = (sides, sides, st.integers(-1, 1), slope, slope, place, slope, slope, place, *colour)
ARGUMENTS = {
    "resize": (sides, sides, st.integers(0, 1), flag),
    "crop": (sides, sides, place, place, st.integers(0, 3), *colour),
    "pick": (sides, sides, flag),
    "warp_as_pillow": warp,
    "warp_as_tensor": (*warp, flag, flag),
    "paint": (*box, *colour),
    "gaussian_blur": (factor, place, place),
    "box_blur": (st.floats(-1, 12),),
    **dict.fromkeys(["flip_columns", "flip_rows", "invert", "equalize"], ()),
    **dict.fromkeys(["autocontrast", "greyscale"], (flag,)),
    **dict.fromkeys(["brightness", "solarize_add", "posterize"], (factor,)),
    **dict.fromkeys(["contrast", "saturation", "hue", "sharpness"], (factor, flag)),
    "solarize": (place, flag),
}
SIZED = ("resize", "crop", "pick", "warp_as_pillow", "warp_as_tensor")
operations = {name: st.tuples(st.just(name), *arguments) for name, arguments in ARGUMENTS.items()}
erasures = st.lists(st.tuples(st.just("erase"), *box, wild, *(factor,) * 6), max_size=2)


def run(source, size, *programs, dtype=np.uint8):
    """In a new thread, whose buffers are as small as they can be, so that the sanitizer sees any overrun."""
    sizes = [next((each[1:3] for each in reversed(program) if each[0] in SIZED), size) for program in programs]
    outputs = tuple((np.zeros((1, 3, *each), dtype), BYTES) for each in sizes)
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(kernel.run_steps, ((0, source, tuple(map(tuple, programs))),), outputs).result() == [True]
    return [output[0] for output, _ in outputs]


def noise(size):
    return np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8)


@pytest.mark.parametrize("name", ARGUMENTS)
@given(size=st.tuples(sides, sides), data=st.data())
def test_each_step_gives_the_same_bytes_on_every_instruction_set(each_instruction_set, name, size, data):
    program = [("brightness", 1), data.draw(operations[name])]
    first, *others = (run(noise(size), size, program)[0] for _ in each_instruction_set)
    assert all(np.array_equal(first, other) for other in others)


@settings(max_examples=150)
@given(size=st.tuples(sides, sides), program=st.lists(st.one_of(*operations.values()), max_size=5), last=erasures)
def test_a_jpeg_its_pixels_and_shared_views_all_give_the_same(each_instruction_set, size, program, last):
    Image.fromarray(noise(size)).save(file := io.BytesIO(), "JPEG")
    (expected,) = run(np.asarray(Image.open(file)), size, program + last, dtype=np.float32)
    for _ in each_instruction_set:
        assert np.array_equal(run(file.getvalue(), size, program + last, dtype=np.float32)[0], expected)
    assert np.array_equal(run(file.getvalue(), size, [("invert",)], program + last, dtype=np.float32)[1], expected)


@given(
    st.lists(
        st.one_of(
            *(operations[name] for name in ("brightness", "solarize", "posterize", "invert", "contrast", "equalize"))
        ),
        max_size=5,
    )
)
def test_merged_tables_give_what_the_steps_give_one_by_one(program):
    pixels = noise((20, 33))
    (merged,) = run(pixels, (20, 33), program)
    for operation in program:
        pixels = np.ascontiguousarray(run(pixels, (20, 33), [operation])[0].transpose(1, 2, 0))
    assert np.array_equal(merged.transpose(1, 2, 0), pixels)


@pytest.mark.parametrize(
    "program",
    [
        [("crop", 5, 4, 0, 0, 0, 0, 0, 0)],
        [("resize", 0, 4, 0, 0), ("resize", 4, 4, 0, 0)],
        [("resize", 70_000, 4, 0, 0), ("resize", 4, 4, 0, 0)],
        [("brightness", float("nan"))],
        [("brightness",)],
        [("sparkle", 1)],
        [("erase", *[0] * 11)],
        ["invert"],
    ],
    ids=str,
)
def test_a_program_that_does_not_fit_is_refused(program):
    with pytest.raises(ValueError, match="must"):
        kernel.run_steps(((0, noise((4, 4)), (tuple(program),)),), ((np.zeros((1, 3, 4, 4), np.uint8), BYTES),))
