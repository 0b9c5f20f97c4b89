"""OpenCV's and torchvision's decoders, and v2 on tensors, give what they give without us."""

import io
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torchvision import io as tvio
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode, v2
from torchvision.transforms.v2 import functional as F

from loaders.intercept import Interception, Tally, why_not

from .test_programs import described, files, outcome  # noqa: F401

pytestmark = pytest.mark.skipif(bool(why_not()), reason=why_not())


def compare(call, *arguments):
    found = Interception().run(tally := Tally(), outcome, call, *arguments)
    is_same = described(found) == described(outcome(call, *arguments))
    assert is_same
    return tally


@pytest.mark.parametrize("flags", [None, 1, 0, -1, 2, 3, 4, 17, 128, 129, 256, 257, 384])
def test_opencv_gives_its_own_arrays_or_none(files, tmp_path, flags):  # noqa: F811
    cv2 = pytest.importorskip("cv2")
    ours = []
    for name, data in {**files, "empty": b""}.items():
        (path := tmp_path / name).write_bytes(data)
        tally = compare(lambda path: cv2.imread(path) if flags is None else cv2.imread(path, flags=flags), str(path))
        compare(lambda data: cv2.imdecode(np.frombuffer(data, np.uint8), flags), data)
        ours += [name] * tally.decoded
    assert not compare(lambda: cv2.imread(str(tmp_path / "missing.jpg"))).fallbacks
    assert flags not in (None, 1) or ours == [
        *("jpeg", "turned", "small", "grey", "progressive"),
        *(f"{mode} png" for mode in ("RGB", "L", "P", "RGBA", "LA")),
    ]


@pytest.mark.parametrize("orientation", range(10))
@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_opencv_turns_a_photo_by_its_own_rule(paint, kind, orientation):
    cv2 = pytest.importorskip("cv2")
    (exif := Image.Exif())[0x0112] = orientation
    xmp = b'<x:xmpmeta tiff:Orientation="%d"/>' % orientation  # which Pillow follows, and OpenCV does not
    for mode, options in (("RGB", {"exif": exif}), ("L", {"exif": exif}), ("RGB", {"xmp": xmp})):
        paint(50, 30).convert(mode).save(file := io.BytesIO(), kind, **options)
        data = np.frombuffer(file.getvalue(), np.uint8)
        tallies = [compare(lambda *given: cv2.imdecode(*given), data, flags) for flags in (1, 0, -1, 129)]
        assert kind == "PNG" or tallies[0].decoded == 1


steps = st.sampled_from([1, 1, -1, 2])


@settings(max_examples=300)
@given(axes=st.permutations(range(3)), steps=st.tuples(steps, steps, steps), start=st.sampled_from([None, 5]))
def test_numpy_gives_its_own_copy_of_any_view(axes, steps, start):
    pytest.importorskip("cv2")
    whole = np.random.default_rng(0).integers(0, 256, (140, 150, 3), np.uint8)
    view = whole[start:, start:][:: steps[0], :: steps[1], :: steps[2]].transpose(axes)
    compare(lambda: np.ascontiguousarray(view))


@pytest.mark.parametrize("shape", [(70, 90), (70, 90, 3), (70, 90, 1), (70, 90, 4), (9000,), (0, 0)])
@pytest.mark.parametrize("table", [(256,), (1, 256), (256, 1, 3), (255,)])
def test_opencv_gives_its_own_look_ups(shape, table):
    cv2 = pytest.importorskip("cv2")
    image, levels = (np.random.default_rng(0).integers(0, 256, each, np.uint8) for each in (shape, table))
    compare(lambda: cv2.LUT(image[::-1], levels))


def test_numba_never_sees_a_stand_in_for_numpy(monkeypatch):
    pytest.importorskip("cv2")
    theirs = np.ascontiguousarray
    assert Interception().run(Tally(), lambda: np.ascontiguousarray) is not theirs
    monkeypatch.setitem(sys.modules, "numba", object())
    assert Interception().run(Tally(), lambda: np.ascontiguousarray) is theirs


@pytest.mark.parametrize("exif", [False, True])
@pytest.mark.parametrize("mode", tvio.ImageReadMode)
@pytest.mark.parametrize("decode", [tvio.decode_image, tvio.decode_jpeg])
def test_torchvision_gives_its_own_tensors_and_errors(files, decode, mode, exif):  # noqa: F811
    def call(data):
        return decode(torch.frombuffer(bytearray(data), dtype=torch.uint8), mode, apply_exif_orientation=exif)

    tallies = {
        name: compare(call, data) for name, data in files.items() if "ALPHA" not in mode.name or "png" not in name
    }  # where torchvision leaves some alpha unset
    assert tallies["jpeg"].fallen_back == (mode.name not in ("RGB", "UNCHANGED"))


sides = st.integers(1, 200)
calls = st.one_of(
    st.tuples(
        st.just(F.resize), st.tuples(sides, sides).map(list) | sides, st.sampled_from([*InterpolationMode, 2, 3])
    ),
    st.tuples(st.just(F.resize), sides, st.just(InterpolationMode.BILINEAR), sides, st.booleans()),
    st.tuples(st.sampled_from([F.adjust_brightness, F.adjust_contrast, F.adjust_saturation]), st.floats(-0.1, 3)),
    st.tuples(st.just(F.adjust_hue), st.floats(-0.6, 0.6)),
    st.tuples(st.just(F.to_dtype), st.sampled_from([torch.float32, torch.float16]), st.booleans()),
)
LAYOUTS = {
    "interleaved": lambda image: image,
    "planes": lambda image: image.contiguous(),
    "a batch": lambda image: image.contiguous()[None],
    "an interleaved batch": lambda image: image[None],
    "two": lambda image: torch.stack([image] * 2),
    "a crop": lambda image: image[:, 3:-2, 5:],
    "a crop of a batch": lambda image: image.permute(1, 2, 0)[None].permute(0, 3, 1, 2)[..., 3:-2, 5:],
    "a crop of planes": lambda image: image.contiguous()[:, 3:-2, 5:],
    "turned": lambda image: image.transpose(1, 2),
    "grey": lambda image: image[:1],
    "an Image": tv_tensors.Image,
    "a Mask": tv_tensors.Mask,
    "floats": lambda image: image / 255,
}


@settings(max_examples=900)
@given(layout=st.sampled_from(list(LAYOUTS)), call=calls, name=st.sampled_from(["jpeg", "turned"]))
def test_v2_gives_its_own_values_layouts_and_errors(files, layout, call, name):  # noqa: F811
    compare(call[0], LAYOUTS[layout](F.pil_to_tensor(Image.open(io.BytesIO(files[name])))), *call[1:])


def test_our_c_runs_v2s_resize_and_colour_steps(paint):
    image = F.to_image(paint(90, 70))
    # On some CPUs, older releases go through floats for a bilinear resize, and then keep all their resizes.
    resizes = getattr(F._geometry, "_do_native_uint8_resize_on_cpu", bool)(InterpolationMode.BILINEAR)
    assert compare(lambda: F.adjust_hue(F.adjust_contrast(F.resize(image, 100), 0.5), 0.1)).other_calls == 2 + resizes


@pytest.mark.parametrize("is_made_anew", [False, True])
def test_each_call_of_a_step_that_runs_in_torch_is_counted(is_made_anew):
    image, steps = torch.rand(3, 40, 40), [v2.GaussianBlur(3, sigma=1)]
    compose = v2.Compose(steps)
    tally = compare(lambda: [(v2.Compose(steps) if is_made_anew else compose)(image) for _ in range(6)])
    assert list(tally.fallbacks.values()) == [6] and "a tensor of floats" in str(tally.fallbacks)
