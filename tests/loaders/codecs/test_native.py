"""decoder="native" gives all that "turbo" gives, byte for byte, whichever of them does the work."""

from itertools import count, islice
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import Image

import loaders
from loaders import Augment, BadImageError, ImageDataset, Preprocess, native
from loaders.codecs import any_format, jpeg, pictures
from loaders.contracts import as_array
from loaders.draws import SeededDraws
from loaders.pipeline.readers.preprocess import pipeline_of
from loaders.pipeline.renderer import Renderer

from ..native.conftest import each_instruction_set  # noqa: F401
from ..native.jpegs import USUAL, picture, saved, with_segment
from ..native.test_jpeg import GOOD, IRREGULAR

side = st.one_of(st.integers(1, 20), st.integers(1, 500))
output_side = st.one_of(st.integers(1, 12), st.integers(1, 100))


def turned(file, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return with_segment(file, 0xE1, exif.tobytes())


class Held(NamedTuple):
    name: str
    data: bytes | None

    def read(self):
        if self.data is None:
            raise BadImageError(self.name, "it is missing")
        return self.data


def filled(decoder, files, preprocess, augment=None, seed=0, progress=int):
    """The bad files in order, and the pixels of the others."""
    renderer = Renderer(pipeline_of(preprocess, augment), preprocess._decode_with(), decoder)
    images = as_array(renderer.pipeline.outputs[0].empty(len(files)).fill_(77))
    items, draws = [Held(str(at), file) for at, file in enumerate(files)], map(SeededDraws, count(seed))
    bad = renderer.fill(items, list(islice(draws, len(files))), [images], progress)
    return list(bad.items()), [image.tobytes() for at, image in enumerate(images) if at not in bad]


@settings(max_examples=400)
@given(
    shape=st.tuples(side, side),
    sampling=st.sampled_from(USUAL),
    orientation=st.sampled_from([1, 1, 1, *range(2, 9)]),
    size=st.tuples(output_side, output_side),
    options=st.fixed_dictionaries(
        {
            "fit": st.sampled_from(["stretch", "crop", "letterbox"]),
            "interpolation": st.sampled_from(["bilinear", "bicubic"]),
            "dtype": st.sampled_from([torch.uint8, torch.float32, torch.bfloat16]),
            "memory_format": st.sampled_from([torch.contiguous_format, torch.channels_last]),
            "draft": st.booleans(),
        }
    ),
    augment=st.sampled_from([None, Augment(crop_scale=(0.001, 1), flip=0.5)]),
    seed=st.integers(0, 2**32),
)
@example(shape=(4, 4), sampling="420", orientation=1, size=(1, 1), options={"draft": True}, augment=None, seed=0)
@example(shape=(2, 2), sampling="444", orientation=1, size=(1, 1), options={"draft": True}, augment=None, seed=0)
def test_every_recipe_gives_turbos_bytes(
    each_instruction_set,  # noqa: F811
    shape,
    sampling,
    orientation,
    size,
    options,
    augment,
    seed,
):
    file = turned(saved(picture(*shape, 0, 100), sampling), orientation)
    arguments = [file], Preprocess(size, **options), augment, seed
    expected = filled("turbo", *arguments)
    assert [name for name in each_instruction_set if filled("native", *arguments) != expected] == []


@pytest.mark.parametrize("work", [0, 150_000, 2**30])
@pytest.mark.parametrize("draft", [False, True])
@pytest.mark.parametrize("augment", [None, Augment(flip=True), Augment(crop_scale=(0.1, 1), flip=True)])
@pytest.mark.parametrize("size", [12, 120])
def test_a_mixed_batch_is_turbos(size, augment, draft, work, monkeypatch):
    monkeypatch.setattr("loaders.pipeline.renderer.MAX_WORK", work)
    files = [file for at, odd in enumerate([*IRREGULAR.values(), None]) for file in (odd, turned(GOOD, at % 8 + 1))]
    arguments = files, Preprocess((size, size + 3), draft=draft), augment
    assert filled("native", *arguments) == filled("turbo", *arguments)


@pytest.mark.parametrize("draft", [False, True])
@pytest.mark.parametrize("name", IRREGULAR)
def test_an_irregular_file_gives_turbos_pixels_or_its_message(name, draft):
    """Wherever the crop is, damage outside it counts."""
    arguments = [IRREGULAR[name]] * 4, Preprocess(16, draft=draft), Augment(crop_scale=(0.05, 0.3))
    assert filled("native", *arguments) == filled("turbo", *arguments)


@pytest.mark.skipif(not native.decodes_jpeg, reason="on this CPU, libjpeg-turbo does the work")
@pytest.mark.parametrize("name", ["threads", "pipeline", "pixel-cache"])
@pytest.mark.parametrize("kind", ["classification", "detection"])
def test_it_is_the_default_and_needs_no_other_decoder(make, name, kind, tmp_path, monkeypatch):
    turns = [1, 3, 5, 6, 8] if kind == "classification" else [1] * 5  # Pillow turns whole pictures
    (images := tmp_path / "images").mkdir()
    for number, sampling in enumerate(USUAL):
        (images / f"{sampling}.jpg").write_bytes(turned(saved(picture(90, 70, 0), sampling), turns[number]))
    monkeypatch.setattr(jpeg, "simplejpeg", None)
    monkeypatch.setattr(any_format, "decode", None)
    (tmp_path / "labels").mkdir()
    (tmp_path / "labels/420.txt").touch()
    data = ImageDataset(images, Preprocess(40)) if kind == "classification" else loaders.DetectionDataset(images, 32)
    assert sum(len(batch.images) for batch in make(name, data)) == len(USUAL)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("exif", [True, False])
def test_whole_pictures_are_turbos(orientation, exif):
    file, options = turned(GOOD, orientation), Preprocess(8, exif=exif)._decode_with()
    expected = pictures.upright_pixels("a.jpg", file, "turbo", options).copy()
    jpeg._reused_pixels(150, 200).fill(0)
    assert np.array_equal(pictures.upright_pixels("a.jpg", file, "native", options), expected)


def test_the_two_decoders_share_cached_pixels(create, small, tmp_path):
    for decoder in ("turbo", "native"):
        with create("pixel-cache", small, cache_dir=tmp_path, decoder=decoder) as loader:
            list(loader)
    assert len(list(tmp_path.rglob("*.pixels"))) == 1


def test_the_two_decoders_share_cached_features(make, small, tmp_path):
    with loaders.FeatureCache(tmp_path, torch.nn.Flatten().eval()) as cache:
        for decoder in ("turbo", "native"):
            list(cache.encode(make("threads", small, decoder=decoder)))
        assert (cache.hits, cache.misses) == (len(small), len(small))


def test_a_picture_over_the_limit_is_refused_as_by_the_others(monkeypatch):
    monkeypatch.setattr(any_format, "MAX_PIXELS", 1000)
    assert "over the limit" in str(filled("native", [GOOD], Preprocess(8))[0])


def test_a_variable_chooses_the_instructions(python, monkeypatch):
    monkeypatch.setenv("LOADERBENCH_INSTRUCTIONS", "Portable")
    source = """
        import importlib, os
        from loaders import native
        print(native.instructions(), native.decodes_jpeg)
        os.environ["LOADERBENCH_INSTRUCTIONS"] = "mmx"
        importlib.reload(native)
    """
    result = python(source)
    assert result.stdout.split() == ["portable", "True"]
    assert "LOADERBENCH_INSTRUCTIONS must be one of" in result.stderr and "portable, not 'mmx'" in result.stderr


@pytest.mark.parametrize("work", [50_000, 2**30])
def test_a_worker_is_said_to_be_on_the_large_picture_while_it_decodes_that(work, monkeypatch):
    monkeypatch.setattr("loaders.pipeline.renderer.MAX_WORK", work)
    monkeypatch.setattr(native, "decodes_jpeg", True)
    small, positions, seen = saved(picture(8, 8, 0)), [], []
    kernel = native.kernel

    def watched(requests, outputs):
        seen.extend(positions[-1] for request in requests if request[1] is GOOD)
        return kernel.run(requests, outputs)

    monkeypatch.setattr(native, "kernel", mock.Mock(wraps=kernel, run=watched))
    assert not filled("native", [small, GOOD, small, small], Preprocess(4), progress=positions.append)[0]
    assert seen == [1]


def test_a_program_may_end_while_another_thread_decodes(python, tmp_path):
    """Python then frees that thread's state, with our memory. It holds no tensor, over which torch would abort."""
    (tmp_path / "large.jpg").write_bytes(saved(picture(1500, 2000, 0)))
    source = """
        import pathlib, sys, threading
        from loaders.native import kernel

        file, started = pathlib.Path(sys.argv[1]).read_bytes(), threading.Event()

        def decode():
            while kernel.decode(file, 1, None):
                started.set()

        threading.Thread(target=decode, daemon=True).start()
        assert started.wait(60)
    """
    result = python(source, tmp_path / "large.jpg")
    assert result.returncode == 0, result.stderr
