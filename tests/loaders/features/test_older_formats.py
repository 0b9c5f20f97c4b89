"""A feature cache of format 1, as release 0.1 wrote it, opened by code that it knows nothing of."""

import shutil
import sqlite3
from contextlib import closing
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


def test_old_entries_belong_to_the_first_code_and_to_no_other(store, hits):
    assert [hits(1), hits(2), hits(1), hits(3)] == [6, 0, 6, 0]
    assert [mark.name for mark in store.glob("feature-cache/format-*")] == ["format-2"]


def test_of_processes_that_come_together_one_adopts(hits, fork):
    pipes = [fork(lambda pipe: pipe.send(hits(pipe.recv())))[1] for _ in range(4)]
    for gain, pipe in enumerate(pipes):
        pipe.send(gain)
    assert sorted(pipe.recv() for pipe in pipes if pipe.poll(60)) == [0, 0, 0, 6]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_read_only_cache_serves_old_entries_only_to_code_that_has_adopted_them(store, hits, without_writing):
    assert without_writing(store, lambda _: [hits(1), hits(2)]) == [0, 0]
    assert hits(1) == 6
    assert without_writing(store, lambda _: [hits(1), hits(2)]) == [6, 0]


def test_nvjpeg_leaves_old_entries_to_the_cpu(hits):
    assert [hits(1, "nvjpeg"), hits(1)] == [0, 6]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_new_entries_are_never_up_for_adoption(store, hits, originals):
    assert hits(1, source=originals) == 0
    with closing(sqlite3.connect(store / "feature-cache/entries/cache.db")) as database, database:
        assert database.execute("DELETE FROM Cache WHERE substr(key, 1, 1) = x'6f'").rowcount == 1
    assert hits(2, source=originals) == 0


def test_adopted_entries_are_the_last_to_be_evicted(store, hits):
    with pytest.warns(RuntimeWarning, match="size_limit"):
        assert hits(1, size_limit=1600) == 6


def test_looking_at_an_old_cache_leaves_its_format(store):
    assert cache_contents.read(store / "feature-cache", verify=True).groups
    assert cache_contents.format_of(store / "feature-cache") == 1
