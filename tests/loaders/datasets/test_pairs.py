"""Draws that a Dataset means to agree, as for an image and its mask, agree, or else the loader refuses."""

import random
from random import seed

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, Dataset


class Pairs(Dataset):
    def __init__(self, draw, first=None, second=None):
        self.draw, self.first, self.second = draw, first, second

    def __len__(self):
        return 12

    def __getitem__(self, index):
        return torch.tensor(self.draw(self), dtype=torch.float64)


class Pipeline:
    """Keeps its generator as Albumentations' Compose does."""

    def __init__(self, seed):
        self.set_random_seed(seed)

    def set_random_seed(self, seed):
        self.seed, self.generator = seed, np.random.default_rng(seed)

    def random(self):
        return self.generator.random()


def restores_torch(data):
    state, first = torch.get_rng_state(), torch.rand(())
    torch.set_rng_state(state)
    return first, torch.rand(())


def forks_torch(data):
    with torch.random.fork_rng(devices=[]):
        first = torch.rand(())
    return first, torch.rand(())


def seeds_numpy(data):
    number = np.random.randint(2**31)
    return [np.random.seed(number) or np.random.rand() for _ in range(2)]


def seeds_python(data):
    number = random.random()
    return [seed(number) or random.random() for _ in range(2)]


def seeds_its_own(data):
    number = data.first.random()
    return [data.first.seed(number) or data.first.random() for _ in range(2)]


def from_both(data):
    return data.first.random(), data.second.random()


PAIRED = {
    "restores torch": lambda: Pairs(restores_torch),
    "forks torch": lambda: Pairs(forks_torch),
    "seeds numpy": lambda: Pairs(seeds_numpy),
    "seeds python": lambda: Pairs(seeds_python),
    "seeds its own": lambda: Pairs(seeds_its_own, random.Random()),
    "two of python's": lambda: Pairs(from_both, random.Random(7), random.Random(7)),
    "two of numpy's": lambda: Pairs(from_both, np.random.default_rng(7), np.random.default_rng(7)),
    "two pipelines": lambda: Pairs(from_both, Pipeline(7), Pipeline(7)),
}


@pytest.mark.parametrize("kind", PAIRED)
@pytest.mark.parametrize(("name", "workers"), [("pipeline", 2), ("baseline", 0), ("threads", 0)])
def test_paired_draws_agree_and_are_new_for_each_sample(make, name, workers, kind):
    loader = make(name, PAIRED[kind](), num_workers=workers)
    first, second = torch.cat([*loader, *loader]).T
    assert first.equal(second) and len(first.unique()) == 24


@pytest.mark.parametrize("kind", PAIRED)
def test_threads_refuse_paired_draws_and_name_the_strategy(make, kind):
    with pytest.raises(ValueError, match='Use the "pipeline" strategy'):
        next(iter(make("threads", PAIRED[kind]())))


def test_threads_take_generators_that_are_not_shared_or_not_paired(make):
    def private(data):
        if data.first:
            np.random.seed(0)
        torch.Generator().manual_seed(1)
        return random.Random(1).random(), np.random.rand()

    joined = ConcatDataset([Pairs(from_both, random.Random(1), random.Random(2)) for _ in range(2)])
    assert len(torch.cat(list(make("threads", joined + Pairs(private))))) == 36


@pytest.mark.integration
def test_two_albumentations_pipelines_with_one_seed_stay_aligned(make, monkeypatch):
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")
    albumentations = pytest.importorskip("albumentations")
    ramp = np.arange(10_000, dtype=np.float32).reshape(100, 100, 1)

    def crops(name, *seeds):
        steps = [albumentations.Compose([albumentations.RandomCrop(1, 1)], seed=each) for each in seeds]
        data = Pairs(lambda data: [each(image=ramp)["image"].item() for each in steps])
        return torch.cat(list(make(name, data))).T

    first, second = crops("pipeline", 7, 7)
    assert first.equal(second) and len(first.unique()) > 9
    assert not torch.equal(*crops("threads", 1, None))
