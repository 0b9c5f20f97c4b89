"""What a release stored for a file that it decoded wrongly is not served. The rest of the same store is."""

import importlib
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import loaders

from .test_stores import command, read_json, read_rows, states

EXTRACT = "extract odd --encoder frozen_model:Sampled --device cpu --batch-size 1 --num-workers 1 --out features"
LOADABLE = ["clear.png", "good.jpg", "good.tif", "inverted.tif", "planar.tif"]
USUAL = 2  # of those. Nothing in a store says which release has read the odd TIFFs


@pytest.fixture(autouse=True)
def misread(stores, monkeypatch):
    monkeypatch.chdir(stores / "misread")


def loader_of(name="threads", files=(*LOADABLE, "half.jpg"), **options):
    data = loaders.ImageDataset([f"odd/{file}" for file in files], loaders.Preprocess(8))
    return loaders.create(name, data, batch_size=8, on_error="skip", **options)


def model():
    return importlib.import_module("frozen_model").Sampled().eval()


@pytest.mark.filterwarnings("ignore:Skipped 1 bad")
def test_the_pixel_cache_decodes_them_again():
    ((expected, _),), (before,) = loader_of(), (len(data) for _, data in states("cache", "*.pixels").values())
    for _ in range(2):
        with loader_of("pixel-cache", cache_dir="cache") as loader:
            ((images, _),) = loader
        torch.testing.assert_close(images, expected, rtol=0, atol=2 / 255)
    (after,) = (len(data) for _, data in states("cache", "*.pixels").values())
    assert after - before == (len(LOADABLE) - USUAL) * 8 * 8 * 3
    with pytest.raises(ValueError, match="value_range="):
        list(loader_of("pixel-cache", ["thermal.png"], cache_dir="cache"))


@pytest.mark.filterwarnings("ignore:Skipped 1 bad")
def test_the_feature_cache_encodes_them_again():
    if read_json("../expected/versions.json")["torch"].split(".")[:2] != torch.__version__.split(".")[:2]:
        pytest.skip("the fingerprints hold the default precision switches of another torch")
    ((images, _),) = loader_of()
    with loaders.FeatureCache("cache", model()) as cache:
        ((features, _),) = cache.encode(loader_of())
        assert cache.hits == USUAL
        torch.testing.assert_close(features, model()(images), rtol=0, atol=2 / 255)
        with pytest.raises(ValueError, match="value_range="):
            list(cache.encode(loader_of(files=["thermal.png"])))


def test_extract_stops_for_a_range_that_it_needs_and_keeps_the_index():
    before = states("features", "*.[cn]??")
    with pytest.raises(ValueError, match=r"thermal\.png.*--value-range"):
        command(EXTRACT)
    assert states("features", "*.[cn]??") == before


def test_extract_encodes_them_again():
    shutil.copy("odd/good.tif", "odd/thermal.png")
    assert f"{USUAL} of 7 files were done by an earlier run" in command(EXTRACT)
    assert [Path(row["path"]).name for row in read_rows("features/skipped.csv")] == ["half.jpg"]
    features = np.concatenate([np.load(file) for file in sorted(Path("features").glob("features-*.npy"))])
    ((images, _),) = loader_of(files=[*LOADABLE, "thermal.png"])
    np.testing.assert_allclose(features, model()(images).detach(), rtol=0, atol=2 / 255)
