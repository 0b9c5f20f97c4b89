"""Subset and ConcatDataset of ImageDatasets keep all that the data sets have by themselves."""

import copy
import pickle

import pytest
import torch
from torch.utils._pytree import tree_map
from torch.utils.data import ConcatDataset, DataLoader, Subset, random_split

import loaders
from loaders import Augment, ImageDataset, Preprocess

LAST = Preprocess(16, memory_format=torch.channels_last)


@pytest.fixture
def data(photos):
    return ImageDataset(photos, LAST)


WRAPPERS = {
    "Subset": lambda data: Subset(data, torch.tensor([20, 3, 3, -2, 8])),
    "random_split": lambda data: random_split(data, [0.6, 0.4], torch.Generator().manual_seed(0))[0],
    "ConcatDataset": lambda data: data + ImageDataset(data.paths[5:9], LAST),
    "nested": lambda data: Subset(ConcatDataset([Subset(data, []), Subset(data, range(7, 16)), data]), range(1, 30, 3)),
}


@pytest.mark.parametrize("name", WRAPPERS)
def test_batches_are_dataloaders_and_keep_their_memory_format(make, strategy, data, assert_same_pixels, name):
    wrapped = WRAPPERS[name](data)
    for batch, (images, labels) in zip(make(strategy, wrapped), DataLoader(wrapped, 4), strict=True):
        assert_same_pixels(255 * batch.images, 255 * images, *([] if strategy != "nvjpeg" else [4, 0.5]))
        assert torch.equal(batch.labels, labels)
        assert batch.images.is_contiguous(memory_format=torch.channels_last)


def test_a_batch_is_still_a_list_and_names_its_files(make, data):
    (batch,) = make("threads", Subset(data, [9, 2]))
    assert isinstance(batch, list) and isinstance(batch, loaders.Batch)
    batch[1] = batch[1] + 1
    for each in (batch, batch.to("cpu"), copy.copy(batch), pickle.loads(pickle.dumps(batch)), tree_map(abs, batch)):
        assert (each.labels.tolist(), each.indices.tolist(), each.paths) == (
            [2, 1],
            [0, 1],
            [data.paths[9], data.paths[2]],
        )


def test_buffers_are_reused(make, data):
    litter = [(batch.images.data_ptr(), batch.images.clone()) for batch in make("threads", Subset(data, [1] * 200))]
    assert len({address for address, _ in litter}) <= 8


def test_each_joined_data_set_keeps_its_own_augmentation(make, own_strategy, data):
    joined = data + ImageDataset(data.paths, LAST, augment=Augment(flip=1.0))
    (batch,) = make(own_strategy, joined, sampler=[0, 21, 22, 1])
    assert torch.equal(batch.images[[0, 3]], batch.images[[1, 2]].flip(3))


def test_changes_between_epochs_take_effect_and_labels_stay_with_their_images(make, strategy, data):
    loader = make(strategy, subset := Subset(data, [0, 20]))
    (before,) = loader
    subset.indices.reverse()
    (after,) = loader
    assert torch.equal(after.images, before.images.flip(0)) and after.labels.tolist() == [2, 0]
    data.preprocess = Preprocess(8)
    assert next(iter(loader)).images.shape == (2, 3, 8, 8)


def test_a_subclass_with_its_own_samples_is_run(make, data):
    class Doubled(Subset):
        def __getitems__(self, indices):
            return [(image, 2 * label) for image, label in super().__getitems__(indices)]

    ((_, labels),) = make("threads", Doubled(data, [8, 20]))
    assert labels.tolist() == [2, 4]


def test_the_feature_cache_shares_entries_between_a_data_set_and_its_parts(make, data, tmp_path):
    with loaders.FeatureCache(tmp_path, torch.nn.Flatten().eval()) as cache:
        (part,) = cache.encode(make("threads", Subset(data, [9, 2]) + Subset(data, [20])))
        (whole,) = cache.encode(make("threads", data, batch_size=21))
        assert (cache.hits, part.labels.tolist(), part.paths[0]) == (3, [1, 0, 2], data.paths[9])
        assert torch.equal(part.features, whole.features[[9, 2, 20]])
        with pytest.raises(ValueError, match="same preprocess"):
            cache.encode(make("threads", data + ImageDataset(data.paths, Preprocess(16, mean=0.5))))
