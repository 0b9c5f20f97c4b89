"""What 40d63e6 stored, and 41fe4f8 did not have, opens whole too."""

import importlib
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch

import loaders
from bench.profiling import report
from bench.profiling.schema import Profile

from ..loaders.sources import server
from . import cases
from .test_stores import LABELS, assert_rows_kept, command, read_json, read_rows, states, unpickled

pytestmark = pytest.mark.usefixtures("stores")


@pytest.fixture(scope="session")
def release():
    return Path(__file__).with_name("release-40d63e6")


@pytest.fixture
def bucket(monkeypatch):
    cases.date_bucket()
    monkeypatch.setenv("LOADERBENCH_CACHE", str(Path("user-cache").absolute()))
    with server.serving(Path("bucket").absolute()) as running:
        server.point_clients_at(running.url, monkeypatch)
        yield running


def test_a_compiled_recipes_features_are_hits():
    if read_json("expected/versions.json")["torch"].split(".")[:2] != torch.__version__.split(".")[:2]:
        pytest.skip("the fingerprints hold the default precision switches of another torch")
    features, hits, misses = cases.compiled_features(importlib.import_module("frozen_model"), "recipe-cache")
    assert (hits, misses) == (cases.PHOTOS, 0)
    with np.load("expected/recipes.npz") as expected:
        np.testing.assert_array_equal(features, expected["features"])


def test_a_compiled_recipes_pixels_are_not_stored_again():
    before = states("recipe-cache", "*.pixels")
    pixels = cases.compiled_pixels("recipe-cache")
    assert states("recipe-cache", "*.pixels") == before != {}
    with np.load("expected/recipes.npz") as expected:
        np.testing.assert_allclose(pixels, expected["pixels"], rtol=0, atol=1e-6)


@pytest.mark.parametrize("workers", [0, 2])
def test_the_drop_ins_state_gives_the_rest_of_its_epoch(workers):
    saved, loader = torch.load(f"drop-in-{workers}.pt"), cases.drop_in(workers)
    loader.load_state_dict(saved["loader"])
    assert [labels.tolist() for _, labels in loader] == saved["rest"]
    assert len(saved["rest"]) == 3


@pytest.mark.parametrize("name", cases.CONTAINERS)
def test_a_container_is_neither_indexed_nor_downloaded_again(name, bucket):
    classes, labels, pixels = cases.in_container(name, cache_size=1 << 20)
    assert bucket.counts()["requests"] == 1 + 3 * name.endswith(".zip")  # for its version, and for metadata files
    assert (classes, labels) == (["cats", "dogs"], LABELS)
    with np.load("expected/containers.npz") as expected:
        np.testing.assert_allclose(pixels.astype(int), expected[name], rtol=0, atol=1)


def test_a_profile_keeps_its_figures():
    stored = read_json("profile/profile.json")
    profile = Profile.model_validate(stored)
    (ours,), (theirs,) = json.loads(profile.model_dump_json(exclude_unset=True))["loaders"], stored["loaders"]
    assert theirs.items() <= ours.items() and theirs["images"] > 0
    assert report.document(profile)


@pytest.mark.slow
def test_a_search_with_turns_goes_on():
    stored = read_rows("boss/output/cut/trials.csv")
    command("experiment boss.yml --resume boss")
    trials = read_rows("boss/output/cut/trials.csv")
    assert_rows_kept(trials[: len(stored)], stored)
    assert [trial["outcome"] for trial in trials[len(stored) :]] == ["finished"] * 4


def test_a_pickled_recipe_still_transforms():
    picture = cases.photos()[0][0]
    torch.testing.assert_close(unpickled("compiled")(picture), cases.recipe()(picture), rtol=0, atol=1.01 / 255)


@pytest.mark.parametrize("name", ["compiled-dataset", "drop-in-dataset", "manifest-dataset"])
def test_a_pickled_data_set_gives_what_a_new_one_does(name):
    stored, new = unpickled(name), cases.later_objects()[name]
    assert (len(stored), stored.classes) == (len(new), new.classes)
    for each in (stored, pickle.loads(pickle.dumps(stored))):
        assert torch.equal(each[1][0], new[1][0]) and each[1][1] == new[1][1]


def test_a_pickled_manifest_keeps_its_fields():
    with loaders.create("threads", unpickled("manifest-dataset"), batch_size=2) as loader:
        assert [batch.fields for batch in loader] == [{"note": ["one", "two"]}]
