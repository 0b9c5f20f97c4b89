import random
from dataclasses import replace

import pytest
import torch
from torch import nn
from torchvision import transforms

import loaders
from loaders import Augment, FeatureCache, Preprocess

OWN = random.Random(0)


def misses(cache, loader):
    before = cache.misses
    list(cache.encode(loader))
    return cache.misses - before


CHANGES = {
    "one weight": lambda model: model.gain.data[1:2].add_(1e-6),
    "a buffer outside the state dict": lambda model: model.offset.add_(1),
    "a layer without weights": lambda model: setattr(model, "last", nn.ReLU().eval()),
    "a setting": lambda model: setattr(model, "pooled", False),
    "a hook": lambda model: model.last.register_forward_hook(lambda module, given, output: -output),
    "the weights' type": lambda model: model.double(),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_to_the_model_misses_at_the_next_pass(originals, store, over, model, change):
    loader, cache = over(originals), FeatureCache(store, model)
    assert [misses(cache, loader), misses(cache, loader)] == [24, 0]
    CHANGES[change](model)
    assert misses(cache, loader) == 24


def test_every_preprocessing_setting_the_decoder_and_the_version_miss(originals, store, over, model):
    usual, cache = Preprocess(8), FeatureCache(store, model)
    changes = {"size": 9, "fit": "crop", "interpolation": "bicubic", "mean": 0.1, "std": 2, "dtype": torch.float16}
    changes |= {"exif": False, "draft": True}
    assert misses(cache, over(originals)) == 24
    for name, value in changes.items():
        assert misses(cache, over(originals, preprocess=replace(usual, **{name: value}))) == 24, name
    assert misses(cache, over(originals, decoder="pillow")) == 24
    assert misses(FeatureCache(store, model, version="2"), over(originals)) == 24
    assert misses(cache, over(originals, batch_size=5, shuffle=True, augment=Augment())) == 0


def test_features_from_nvjpeg_and_from_the_cpu_are_kept_apart(photos, store, over, model):
    cache = FeatureCache(store, model)
    names = ("threads", "nvjpeg", "nvjpeg", "pipeline")
    assert [misses(cache, over(photos, name)) for name in names] == [21, 21, 0, 0]


def test_autocast_is_taken_at_encode_and_kept_for_the_pass(originals, store, over):
    loader, cache = over(originals), FeatureCache(store, nn.Conv2d(3, 2, 8).eval())
    plain = cache.encode(loader)
    with torch.autocast("cpu", torch.bfloat16):
        assert {batch.features.dtype for batch in plain} == {torch.float32}
        lowered = cache.encode(loader)
    assert {batch.features.dtype for batch in lowered} == {torch.bfloat16}
    assert cache.misses == 48
    assert misses(cache, loader) == 0


def test_lowered_float32_precision_misses(originals, store, over, model):
    loader, cache = over(originals), FeatureCache(store, model)
    misses(cache, loader)
    torch.set_float32_matmul_precision("medium")
    try:
        assert misses(cache, loader) == 24
    finally:
        torch.set_float32_matmul_precision("highest")
    assert misses(cache, loader) == 0


def test_a_method_is_fingerprinted_with_its_module(originals, store, over, model):
    loader, cache = over(originals), FeatureCache(store, model.forward, version=1)
    assert [misses(cache, loader), misses(cache, loader)] == [24, 0]
    model.gain.data.add_(1)
    assert misses(cache, loader) == 24


def test_training_during_a_pass_is_refused(originals, store, over, model):
    batches = FeatureCache(store, model).encode(over(originals))
    next(batches)
    with torch.no_grad():
        model.gain.add_(1)
    with pytest.raises(ValueError, match="weights changed"):
        list(batches)


def test_new_batch_statistics_during_a_pass_are_refused(originals, store, over):
    model, images = nn.BatchNorm2d(3).eval(), torch.ones(2, 3, 8, 8)
    batches = FeatureCache(store, model).encode(over(originals))
    next(batches)
    model(images)
    next(batches)
    model.train()(images)
    model.eval()
    with pytest.raises(ValueError, match="weights changed"):
        next(batches)


def test_a_setting_changed_before_a_pass_has_begun_is_refused(originals, store, over, model):
    batches = FeatureCache(store, model).encode(over(originals))
    model.pooled = False
    with pytest.raises(ValueError, match="settings changed"):
        next(batches)


def test_what_is_random_is_refused(originals, store, over, model):
    with pytest.raises(ValueError, match="Leave out augment"):
        FeatureCache(store, model).encode(over(originals, augment=Augment(flip=True)))
    model.last.train()
    with pytest.raises(ValueError, match="Identity is in train mode"):
        FeatureCache(store, model).encode(over(originals))


@pytest.mark.parametrize("step", [transforms.RandomHorizontalFlip(1e-9), lambda x: x + OWN.random()])
def test_a_random_transform_is_refused(originals, store, model, step):
    data = loaders.ImageDataset(originals, transform=transforms.Compose([transforms.ToTensor(), step]))
    with pytest.raises(ValueError, match="random steps"):
        list(FeatureCache(store, model, version=1).encode(loaders.create("baseline", data)))


def test_functions_and_transforms_need_a_version(originals, store, model):
    def resized(side):
        transform = transforms.Compose([transforms.Resize(side), transforms.ToTensor(), lambda image: image])
        return loaders.create("baseline", loaders.ImageDataset(originals, transform=transform), batch_size=8)

    with pytest.raises(ValueError, match="version="):
        FeatureCache(store, lambda images: images)
    with pytest.raises(ValueError, match="version="):
        FeatureCache(store, model).encode(resized(8))
    cache = FeatureCache(store, model, version=1)
    assert [misses(cache, resized(side)) for side in (8, 8, 9)] == [24, 0, 24]
