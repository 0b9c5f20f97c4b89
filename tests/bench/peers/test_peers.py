"""A peer must do the same work as our loaders, or its row means nothing."""

import pkgutil
import runpy
import sys
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch
from PIL import Image

import loaders
from bench import recipes
from bench.measure.build_loader import views_of
from bench.measure.recipe import TrainingRecipe
from bench.measure.workload import TRAINING, Workload
from bench.peers import CEILINGS, PEERS


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("peers"), np.random.default_rng(0)
    for number, size in enumerate([(256, 128), (128, 256), (192, 192), (256, 128), (128, 128)]):
        blotches = Image.fromarray(random.integers(0, 256, (3, 3, 3), np.uint8))
        blotches.resize(size, Image.Resampling.BICUBIC).save(folder / f"{number}.jpg", quality=95, subsampling=0)
    return sorted(folder.iterdir())


def real(name):
    return pytest.param(name, marks=pytest.mark.integration)


def build(name, dataset):
    if not PEERS[name].installed:
        pytest.skip(f"{name} is not installed")
    return pkgutil.resolve_name(PEERS[name].factory)(dataset, batch_size=2, num_workers=1, device=torch.device("cpu"))


@pytest.mark.parametrize(
    ("fit", "fraction"), [("stretch", 1), ("crop", 1), ("letterbox", 1), ("stretch", 0.8), ("crop", 0.8)]
)
@pytest.mark.parametrize("name", ["imagefolder", "tuned-dataloader", *map(real, ["dali", "dali-torchvision", "spdl"])])
def test_a_peer_gives_the_references_images_in_each_epoch(paths, name, fit, fraction):
    dataset = loaders.ImageDataset(paths, loaders.Preprocess(64, fit=fit, mean=0.5, std=0.25, crop_fraction=fraction))
    reference, peer = torch.stack([image for image, _ in dataset]), build(name, dataset)
    for _ in range(2):
        images = torch.cat([views_of(batch)[0].clone() for batch in peer])
        assert ((images - reference).abs().mean((1, 2, 3)) * 0.25 * 255).max() < 1


@pytest.mark.parametrize("name", ["imagefolder", "tuned-dataloader"])
def test_a_dataloader_augments_when_asked(paths, name):
    peer = build(name, loaders.ImageDataset(paths, loaders.Preprocess(32), augment=TRAINING))
    first, second = (torch.cat([views_of(batch)[0].clone() for batch in peer]) for _ in range(2))
    assert first.shape == (5, 3, 32, 32) and not torch.equal(first, second)


@pytest.mark.parametrize("preset", recipes.PRESETS)
@pytest.mark.parametrize("name", [real(name) for name, peer in PEERS.items() if peer.presets])
def test_a_peers_preset_gives_random_normalised_views_of_the_originals_shapes(paths, name, preset):
    if not PEERS[name].installed:
        pytest.skip(f"{name} is not installed")
    options = {"batch_size": 2, "num_workers": 0, "device": torch.device("cpu")}
    peer = pkgutil.resolve_name(PEERS[name].presets)(preset, loaders.ImageDataset(paths), **options)
    first, second = ([[view.clone() for view in views_of(batch)] for batch in peer] for _ in range(2))
    assert [len(views[0]) for views in first] == [2, 2, 1]
    assert [view.shape[1:] for view in first[0]] == TrainingRecipe(preset, paths).shapes
    assert not torch.equal(first[0][0], second[0][0])
    values = torch.cat([view.flatten() for views in first + second for view in views])
    assert -2.12 < values.min() < -0.1 and 0.1 < values.max() < 2.65  # black and white, once normalised


@pytest.mark.parametrize("name", CEILINGS)
def test_the_ceiling_really_decodes_every_file(name, paths, tmp_path):
    assert [len(batch) for batch in build(name, loaders.ImageDataset(paths))] == [2, 2, 1]
    (tmp_path / "cut.jpg").write_bytes(paths[0].read_bytes()[:-600])
    with pytest.raises(loaders.BadImageError):
        list(build(name, loaders.ImageDataset([tmp_path / "cut.jpg"])))


def test_a_long_epoch_holds_each_image_equally_often():
    epoch = Workload(tuple("abcde")).epoch(15)
    assert [sorted(epoch[at : at + 5]) for at in (0, 5, 10)] == [list("abcde")] * 3
    assert epoch[:5] != epoch[5:10]


@pytest.mark.parametrize("gpu", [True, False])
def test_dali_is_asked_to_interpolate_colour_on_the_gpu(monkeypatch, gpu):
    dali = MagicMock(pipeline_def=lambda function: function)
    monkeypatch.setitem(sys.modules, "nvidia.dali", dali)
    runpy.run_module("bench.peers.dali")["_graph"]([], loaders.Preprocess(64), gpu)
    assert dali.fn.decoders.image.call_args.kwargs["jpeg_fancy_upsampling"] is gpu
