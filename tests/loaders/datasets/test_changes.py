"""Workers see every change between epochs, and are kept where nothing can have changed."""

import multiprocessing

import pytest
import torch
from torchvision import transforms
from torchvision.datasets import ImageFolder

import loaders
from loaders import ImageDataset

SETTINGS = {"scale": 1}


class Scaled(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return SETTINGS["scale"]


def resizing():
    return transforms.Compose([transforms.Resize((8, 8)), transforms.ToTensor()])


OURS = {
    "preprocess": lambda: {"preprocess": loaders.Preprocess(8)},
    "transform": lambda: {"transform": resizing()},
    "compiled": lambda: {"transform": loaders.compile(resizing())},
}


@pytest.fixture(params=["prefetch", "pipeline"])
def name(request):
    return request.param


def workers():
    return {child.pid for child in multiprocessing.active_children()}


def test_edits_within_a_data_set_show_in_the_next_epoch(make, name, photos):
    loader = make(name, data := ImageFolder(photos, resizing()), sampler=range(4))
    list(loader)
    data.samples[0] = data.samples[0][0], 7
    data.transform.transforms[0].size = 5, 5
    ((images, labels),) = loader
    assert (images.shape[-1], labels[0]) == (5, 7)


@pytest.mark.parametrize("kind", OURS)
def test_our_data_set_keeps_its_workers_until_it_is_edited(make, name, photos, kind):
    loader = make(name, data := ImageDataset(photos, **OURS[kind]()), sampler=range(4))
    list(loader)
    before = workers()
    list(loader)
    assert workers() == before
    data.labels[0] = 7
    assert [batch.labels[0] for batch in loader] == [7]
    if kind == "transform":
        data.transform.transforms[0].size = 5, 5
        assert [batch.images.shape[-1] for batch in loader] == [5]


@pytest.mark.parametrize("where", ["dataset", "transform", "collate_fn"])
def test_a_global_that_the_users_code_reads_is_followed(make, name, small, monkeypatch, where):
    def scale(value):
        return SETTINGS["scale"]

    if where == "dataset":
        loader = make(name, Scaled())
    elif where == "transform":
        loader = make(name, ImageDataset(small.paths[:4], transform=scale))
    else:
        loader = make(name, small, sampler=[0], collate_fn=lambda samples: [scale(samples)])
    list(loader)
    monkeypatch.setitem(SETTINGS, "scale", 2)
    assert torch.as_tensor(next(iter(loader))[0]).unique().tolist() == [2]


def test_workers_are_always_kept_on_request(make, name):
    list(loader := make(name, Scaled(), persistent_workers="always"))
    before = workers()
    list(loader)
    assert workers() == before
