"""A seed gives the order and the mosaics that it gave in the release, and so do saved states and pickles."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import torch

import loaders

from . import cases

LEVELS = 2  # between decoders and CPUs


@pytest.fixture(params=loaders.names())
def strategy(request, stores):
    if request.param != "nvjpeg":
        return {"name": request.param}
    if not torch.cuda.is_available():
        pytest.skip("nvjpeg needs an NVIDIA GPU")
    return {"name": "nvjpeg", "device": "cuda"}


def assert_same_order(found, expected):
    assert [batch["indices"] for batch in found] == [batch["indices"] for batch in expected]


def assert_same_mosaics(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        for name, values in theirs.items():
            np.testing.assert_allclose(
                ours[name], values, atol=LEVELS / 255 if name == "colours" else 1e-4, err_msg=name
            )


@pytest.mark.parametrize("case", cases.ORDERS)
def test_a_seed_gives_the_same_order(case, strategy, draws):
    options, ranks = cases.ORDERS[case]
    if ranks > 1:  # shards keep their order only through a state. This is the releases', before the first batch
        shape = {"size": len(cases.ramps()), "world_size": ranks, "batch_size": 4, "drop_last": False}
        options = options | {"state": {"format": 1, "epoch": 0, "step": 0, **shape, **options}}
    assert_same_order(cases.two_epochs(cases.ramps(), cases.crops, ranks=ranks, **strategy, **options), draws[case])


def test_a_seed_gives_the_same_mosaics_and_boxes(strategy, draws):
    found = cases.two_epochs(cases.mosaics(), cases.boxes, shuffle=True, seed=5, **strategy)
    assert_same_mosaics(found, draws["mosaics"])


def test_a_saved_state_gives_the_rest_of_its_epoch(stores, draws):
    with cases.create(cases.ramps(), shuffle=True, drop_last=True) as loader:
        loader.load_state_dict(torch.load("checkpoint.pt")["loader"])
        assert_same_order([cases.crops(batch) for batch in loader], draws["large-seed"][3:])


@pytest.mark.parametrize("name", ["threads", "pipeline"])
def test_pickled_data_sets_give_the_same_batches(name, stores, draws):
    images, scenes = (pickle.loads(Path(f"pickles/{n}.pickle").read_bytes()) for n in ("dataset", "detection-dataset"))
    found, expected = (cases.two_epochs(each, cases.crops, name, shuffle=True) for each in (images, cases.ramps()))
    assert found == expected
    assert_same_order(found, draws["shuffled"])
    moved = cases.mosaics().paths  # a DetectionDataset keeps absolute paths
    assert [Path(path).parts[-3:] for path in scenes.paths] == [Path(path).parts[-3:] for path in moved]
    scenes.paths = moved
    assert_same_mosaics(cases.two_epochs(scenes, cases.boxes, name, shuffle=True, seed=5), draws["mosaics"])
