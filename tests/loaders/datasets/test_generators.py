"""Generators that a transform keeps for itself are seeded for each sample, wherever it keeps them."""

import os
import random
from functools import partial

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, Dataset, RandomSampler
from torchvision import transforms

from loaders import ImageDataset, seeds


class Pipeline:
    """Keeps its generator as Albumentations' Compose does."""

    def __init__(self):
        self.generator = np.random.default_rng()

    def set_random_seed(self, seed):
        self.generator = np.random.default_rng(seed)

    def __call__(self, _=None):
        return self.generator.random()


class Adapter:
    def __init__(self, inner):
        self.inner = inner

    def __call__(self, value):
        return self.inner(value)


class Slotted:
    __slots__ = ("inner", "unset")
    __init__, __call__ = Adapter.__init__, Adapter.__call__


class Module(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.steps = {"train": [Pipeline()]}

    def forward(self, value):
        return self.steps["train"][0](value)


class OnClass:
    pipeline = Pipeline()

    def __call__(self, value):
        return self.pipeline(value)


class Drawn(Dataset):
    def __init__(self, transform):
        self.transform = transform

    def __len__(self):
        return 12

    def __getitem__(self, index):
        return torch.tensor(self.transform(index), dtype=torch.float64)


def closure(draw):
    return lambda _: draw()


GLOBAL = Pipeline()
PLACES = {
    "attribute": lambda: Adapter(Pipeline()),
    "slot": lambda: Slotted(Pipeline()),
    "compose": lambda: transforms.Compose([transforms.Lambda(Adapter(Pipeline()))]),
    "module": lambda: torch.nn.Sequential(Module()),
    "closure": lambda: closure(Pipeline()),
    "partial": lambda: partial(Pipeline.__call__, Pipeline()),
    "method": lambda: Adapter(Pipeline()).__call__,
    "global": lambda: lambda value: [GLOBAL(value) for _ in range(2)],
    "class": OnClass,
    "two views": lambda: partial(lambda pair, _: [each() for each in pair], (Pipeline(), Pipeline())),
    "numpy": lambda: partial(lambda generator, _: generator.random(), np.random.default_rng()),
    "numpy's method": lambda: closure(np.random.default_rng().random),
    "old numpy": lambda: partial(lambda generator, _: generator.rand(), np.random.RandomState()),
    "python": lambda: closure(random.Random().random),
    "torch": lambda: closure(partial(lambda generator: torch.rand((), generator=generator).item(), torch.Generator())),
}


@pytest.mark.parametrize("place", PLACES)
def test_a_nested_generator_gives_distinct_and_repeatable_draws(make, place):
    loader, again = make("pipeline", Drawn(PLACES[place]())), make("baseline", Drawn(PLACES[place]()), batch_size=5)
    draws = torch.cat([*loader, *loader])
    assert len(draws.unique()) == draws.numel()
    assert draws.equal(torch.cat([*again, *again]))


def test_a_datasets_own_pipeline_keeps_its_seed_in_every_part_of_a_concatenation(make):
    draws = torch.cat(list(make("baseline", ConcatDataset([Drawn(Pipeline()), Drawn(Pipeline())]))))
    assert draws.tolist() == [np.random.default_rng(seeds.sample_seed(0, 0, at) >> 32).random() for at in range(24)]


def test_a_generator_that_the_sampler_shares_is_left_as_it_was(make):
    def order(shared):
        data, generator = Drawn(float), torch.Generator().manual_seed(1)
        data.generator = generator if shared else None
        loader = make("baseline", data, sampler=RandomSampler(data, generator=generator))
        return torch.cat([*loader, *loader])

    assert order(shared=True).equal(order(shared=False))


def test_the_search_leaves_other_objects_alone(make):
    class Touchy:
        def __getattr__(self, name):
            raise AssertionError(name)

        def set_random_seed(self):
            raise AssertionError("another method of that name")

    data = Drawn(float)
    data.others = [Touchy(), data, os, random.SystemRandom()]
    assert torch.cat(list(make("baseline", data))).tolist() == list(range(12))


@pytest.mark.integration
def test_albumentations_in_an_adapter_gives_distinct_and_repeatable_crops(make, small, monkeypatch):
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")  # or importing it asks PyPI for its newest release
    albumentations = pytest.importorskip("albumentations")

    def crops(name):
        crop = albumentations.Compose([albumentations.RandomResizedCrop((16, 16))])
        data = ImageDataset(small.paths[9:10] * 24, transform=lambda image: crop(image=np.array(image))["image"])
        return torch.cat([batch.images for batch in make(name, data)])

    found = crops("pipeline")
    assert len(found.unique(dim=0)) == 24
    assert found.equal(crops("prefetch")) and found.equal(crops("baseline"))
