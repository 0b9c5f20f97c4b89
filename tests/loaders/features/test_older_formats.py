"""A feature cache of format 1, opened by code that it knows nothing of."""

import shutil
from pathlib import Path

import pytest
import torch

from loaders import FeatureCache, cache_contents

COMPATIBILITY = Path(__file__).parents[2] / "compatibility"
PHOTOS = COMPATIBILITY / "release-41fe4f8/photos"

pytestmark = pytest.mark.skipif(
    not hasattr(torch.backends.mkldnn, "conv"),
    reason="the stored fingerprints hold the switches of a later torch",
)


@pytest.fixture(autouse=True)
def released(store):
    shutil.copytree(COMPATIBILITY / "release-41fe4f8/cache", store)


def model(gain=1):
    """The stored model, with other code for each gain."""
    namespace = {}
    exec((COMPATIBILITY / "frozen_model.py").read_text().replace("self.sign)", f"self.sign * {gain})"), namespace)
    return namespace["Sampled"]().eval()


@pytest.fixture
def hits(store, over):
    def hits(gain, name="threads", source=PHOTOS, **options):
        with over(source, name, on_error="skip") as loader, FeatureCache(store, model(gain), **options) as cache:
            list(cache.encode(loader))
        return cache.hits

    return hits


def test_old_entries_go_to_the_first_code_that_gives_the_same_features(store, hits):
    assert [hits(2), hits(1), hits(1), hits(3)] == [0, 6, 6, 0]
    assert [mark.name for mark in store.glob("feature-cache/format-*")] == ["format-3"]


def test_of_processes_that_come_together_only_the_one_that_agrees_hits(hits, fork):
    pipes = [fork(lambda pipe: pipe.send(hits(pipe.recv())))[1] for _ in range(4)]
    for gain, pipe in enumerate(pipes):
        pipe.send(gain)
    assert [pipe.recv() for pipe in pipes if pipe.poll(60)] == [0, 6, 0, 0]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_read_only_cache_serves_old_entries_only_to_code_that_agrees(store, hits, without_writing):
    assert without_writing(store, lambda _: [hits(1), hits(2)]) == [6, 0]
    assert hits(1) == 6
    assert without_writing(store, lambda _: [hits(1), hits(2)]) == [6, 0]


def test_nvjpeg_leaves_old_entries_to_the_cpu(hits):
    assert [hits(1, "nvjpeg"), hits(1)] == [0, 6]


def test_adopted_entries_are_the_last_to_be_evicted(store, hits):
    with pytest.warns(RuntimeWarning, match="size_limit"):
        assert hits(1, size_limit=1600) == 6


def test_looking_at_an_old_cache_leaves_its_format(store):
    assert cache_contents.read(store / "feature-cache", verify=True).groups
    assert cache_contents.format_of(store / "feature-cache") == 1
