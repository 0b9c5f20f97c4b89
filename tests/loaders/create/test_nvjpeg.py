"""`nvjpeg` with the CPU as its device, and against a stand-in for CUDA. nvJPEG itself runs in test_accelerator.py."""

import io
import sys
import types
from pathlib import Path

import numpy as np
import pytest
import simplejpeg
import torch
import torchvision.io
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import loaders
from loaders.devices import gpu_batches, gpu_jpeg

from ..stand_in import Module, consume

pytestmark = pytest.mark.timeout(60)
real_decode = torchvision.io.decode_jpeg


def photo(seed=0, height=40, width=56, orientation=1, mode="RGB", format="JPEG", levels=(0, 256), **options):
    """Noise, on which a wrong filter or a shift of one pixel shows at once."""
    image = Image.fromarray(np.random.default_rng(seed).integers(*levels, (height, width, 3), np.uint8))
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x112] = orientation
    image.convert(mode).save(file, format, exif=exif, **options)
    return file.getvalue()


def write(folder, files):
    for number, data in enumerate(files):
        (folder / f"{number:02}.jpg").write_bytes(data)
    return [str(folder / f"{number:02}.jpg") for number in range(len(files))]


def load(name, paths, preprocess=None, augment=None, **options):
    data = loaders.ImageDataset(paths, preprocess or loaders.Preprocess(24), augment=augment)
    with loaders.create(name, data, **{"batch_size": 8, "num_workers": 1, "seed": 0, **options}) as loader:
        return list(loader), loader.skipped


def distance(paths, preprocess=None, augment=None, **options):
    """The worst image's mean distance from the reference, in levels, once all else is found equal."""
    (ours, skipped), (theirs, expected) = (
        load(name, paths, preprocess, augment, **options) for name in ("nvjpeg", "baseline")
    )
    assert skipped == expected
    assert [(b.paths, b.labels.tolist()) for b in ours] == [(b.paths, b.labels.tolist()) for b in theirs]
    pairs = zip(ours, theirs, strict=True)
    return max(255 * (a.images.float() - b.images.float()).abs().mean((1, 2, 3)).max() for a, b in pairs)


@pytest.fixture
def calls(monkeypatch):
    """The number of files in each call of the device's decoder, which here refuses a file with a certain comment."""

    def decode(files, **options):
        calls.append(len(files))
        if any(b"refuse me" in file.numpy().tobytes() for file in files):
            raise RuntimeError("Failed to decode")
        return real_decode(files, **options)

    calls = []
    monkeypatch.setattr(gpu_jpeg, "repeats_colour", lambda device: False)
    monkeypatch.setattr(torchvision.io, "decode_jpeg", decode)
    return calls


sides = st.integers(1, 70)


@given(
    stored=st.tuples(sides, sides),
    size=st.tuples(sides, sides),
    fit=st.sampled_from(["stretch", "crop", "letterbox"]),
    interpolation=st.sampled_from(["bilinear", "bicubic"]),
    exif=st.booleans(),
    augment=st.sampled_from([None, loaders.Augment(flip=0.5), loaders.Augment(crop_scale=(0.1, 1), flip=0.5)]),
)
def test_every_layout_and_orientation_gives_pillows_pixels(
    tmp_path_factory, stored, size, fit, interpolation, exif, augment
):
    paths = write(tmp_path_factory.mktemp("nvjpeg"), [photo(turn, *stored, turn) for turn in range(1, 9)])
    assert distance(paths, loaders.Preprocess(size, fit=fit, interpolation=interpolation, exif=exif), augment) <= 0.5


def test_real_files_of_every_kind_give_pillows_pixels_and_verdicts(samples):
    paths = [*samples.glob("formats/jpeg/*"), *samples.glob("formats/exif/*_[68].jpg")]
    paths += sorted(samples.glob("imagenet/*"))[:12]
    assert distance(paths, loaders.Preprocess(96, fit="crop"), on_error="skip") <= 0.5


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.uint8])
@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_dtype_and_memory_format_survive_fallbacks_and_skips(tmp_path, dtype, memory_format):
    paths = write(tmp_path, [photo(1), photo(format="PNG"), photo()[:1500] + b"\xff\xd9", photo(2)])
    preprocess = loaders.Preprocess(24, dtype=dtype, memory_format=memory_format)
    [batch], _ = load("nvjpeg", paths, preprocess, on_error="skip")
    assert batch.images.dtype == dtype and batch.images.is_contiguous(memory_format=memory_format)
    assert distance(paths, preprocess, on_error="skip") <= (255 if dtype == torch.uint8 else 1) * 0.5


def test_plain_jpegs_are_decoded_in_one_call(tmp_path, calls):
    paths = write(tmp_path, [photo(subsampling=n) for n in range(3)] + [photo(mode="L"), photo(orientation=6)])
    assert distance(paths) <= 0.5
    assert calls == [5]


@pytest.mark.parametrize(
    "file",
    [
        photo(progressive=True),
        photo(mode="CMYK"),
        photo(keep_rgb=True),
        photo(format="PNG"),
        photo() + b"a phone's video clip",
        photo(width=24 * 33),
        photo(height=1, width=20),
    ],
    ids=["progressive", "cmyk", "rgb", "png", "trailer", "steep", "strip"],
)
def test_files_that_the_gpu_cannot_take_never_reach_it(tmp_path, calls, file, request):
    if request.node.callspec.id == "rgb":
        pytest.importorskip("PIL", minversion="10.2")  # for keep_rgb
    paths = write(tmp_path, [photo(1), file, photo(2)])
    assert distance(paths, loaders.Preprocess(24, fit="crop" if len(file) < 1000 else "stretch")) <= 0.5
    assert calls == [2]


def test_a_file_that_the_gpu_refuses_is_decoded_on_the_cpu(tmp_path, calls):
    paths = write(tmp_path, [photo(n, comment=b"refuse me" if n == 5 else b"") for n in range(8)])
    assert distance(paths) <= 0.5
    assert calls == [8, 4, 4, 2, 1, 1, 2]


def test_large_photos_are_decoded_a_few_at_a_time(tmp_path, calls, monkeypatch):
    monkeypatch.setattr(gpu_batches, "MAX_PIXELS", 3 * 40 * 56)
    assert distance(write(tmp_path, [photo(n) for n in range(7)] + [photo(height=121)])) <= 0.5
    assert calls == [3, 3, 1]


def test_bad_files_are_judged_as_on_other_paths_and_in_order(tmp_path):
    mended = photo()[:1500] + b"\xff\xd9"
    paths = write(tmp_path, [photo(1), mended, b"", mended, photo()[:1500], photo(2), mended, mended, b"", photo(3)])
    assert distance(paths, on_error="skip", batch_size=3) <= 0.5
    assert len(load("nvjpeg", paths, on_error="skip")[1]) == 7
    with pytest.raises(loaders.BadImageError, match=r"01\.jpg: the JPEG ends early"):
        load("nvjpeg", paths)


@pytest.mark.parametrize("sampling, orientation", [("4:2:0", 1), ("4:2:2", 1), ("4:2:2", 6)])
def test_colour_that_is_repeated_as_by_nvjpeg_is_blended_as_by_pillow(tmp_path, monkeypatch, sampling, orientation):
    def decode(files, **options):
        arrays = (simplejpeg.decode_jpeg(file.numpy(), fastupsample=True) for file in files)
        return [torch.from_numpy(array).permute(2, 0, 1) for array in arrays]

    muted = photo(0, 41, 57, orientation, levels=(48, 208), subsampling=sampling)  # clipped colours can't be mended
    paths = write(tmp_path, [muted, photo(subsampling="4:4:4")])
    monkeypatch.setattr(torchvision.io, "decode_jpeg", decode)
    assert distance(paths) <= 0.5
    monkeypatch.setattr(gpu_jpeg, "repeats_colour", lambda device: False)
    assert distance(paths) > 0.5


def test_a_decoder_that_cannot_work_is_an_error_and_not_a_silent_fallback(tmp_path, monkeypatch):
    def broken(files, **options):
        raise RuntimeError("torchvision not compiled with nvJPEG support")

    monkeypatch.setattr(torchvision.io, "decode_jpeg", broken)
    with pytest.raises(OSError, match="not compiled with nvJPEG"):
        load("nvjpeg", write(tmp_path, [photo()]))


def test_torchcodec_takes_over_and_photos_are_not_turned_twice(tmp_path, monkeypatch):
    def decode_jpeg(files, *, device):
        seen.extend(files)
        return real_decode(files, mode=torchvision.io.ImageReadMode.RGB, device=device, apply_exif_orientation=True)

    seen, paths = [], write(tmp_path, [photo(orientation=6)])
    monkeypatch.delattr(torchvision.io, "decode_jpeg")
    monkeypatch.setitem(sys.modules, "torchcodec.decoders", None)
    with pytest.raises(ImportError, match="pip install torchcodec"):
        load("nvjpeg", paths)
    monkeypatch.setitem(sys.modules, "torchcodec.decoders", types.SimpleNamespace(decode_jpeg=decode_jpeg))
    assert distance(paths) <= 0.5
    assert len(seen[-1]) == Path(paths[0]).stat().st_size


def test_on_cuda_the_stream_is_idle_before_each_decode_and_nothing_races(tmp_path, monkeypatch):
    def decode(files, *, mode, device):
        assert device == module.device
        if module.current_stream().unfinished or abandoned.unfinished:
            module.races.append("decoded while work was queued")
        if any(b"refuse me" in file.numpy().tobytes() for file in files):
            abandoned.queue()
            raise RuntimeError("Failed to decode")
        return [module.adopt(image) for image in real_decode(files, mode=mode)]

    odd = [photo(format="PNG"), photo(comment=b"refuse me"), photo()[:1500] + b"\xff\xd9"]
    paths = write(tmp_path, [photo(n, orientation=n + 1) for n in range(8)] + odd + [photo(9)])
    expected, _ = load("nvjpeg", paths, batch_size=2, on_error="skip")
    module = Module("cuda", monkeypatch)
    abandoned = module.Stream(module.device)
    monkeypatch.setattr(torchvision.io, "decode_jpeg", decode)
    batches, _ = load("nvjpeg", paths, batch_size=2, on_error="skip", device="cuda")
    for batch, theirs in zip(batches, expected, strict=True):
        torch.testing.assert_close(consume(batch.images), theirs.images, atol=1.1 / 255, rtol=0)
    assert module.races == []
    assert {call.thread for call in module.calls} == {"MainThread", "loaders-mover_0"}


@pytest.mark.parametrize("kind", ["xpu", "npu"])
def test_other_accelerators_are_refused(tmp_path, monkeypatch, kind):
    Module(kind, monkeypatch)
    with pytest.raises(ValueError, match=f"NVIDIA GPUs, not on {kind}"):
        load("nvjpeg", write(tmp_path, [photo()]), device=kind)
