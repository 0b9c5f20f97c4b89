"""A new loader with a saved state gives what the old one would have gone on to give."""

import io
import random
from itertools import islice

import numpy as np
import pytest
import torch
from torch.utils import data as td
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder

import loaders
from loaders import seeds

CROP = v1.Compose([v1.RandomResizedCrop(6), v1.ToTensor()])


class Shuffling(td.Sampler):
    """With a state of its own, as torchdata's samplers have."""

    def __init__(self):
        self.rounds = 0

    def __len__(self):
        return 21

    def __iter__(self):
        self.rounds += 1
        return iter(random.Random(self.rounds).sample(range(21), 21))

    def state_dict(self):
        return {"rounds": self.rounds}

    def load_state_dict(self, state):
        self.rounds = state["rounds"]


ORDERS = {
    "generator": lambda: {"shuffle": True, "generator": torch.Generator().manual_seed(torch.initial_seed())},
    "stateful": lambda: {"sampler": Shuffling()},
    "distributed": lambda: {"sampler": td.DistributedSampler(range(21), 1, 0)},
    "global": lambda: {"shuffle": True},
}
WORKERS = [
    {},
    {"num_workers": 2},
    {"num_workers": 2, "persistent_workers": True},
    {"num_workers": 1, "worker_init_fn": int, "persistent_workers": True},
]


def saved(loader):
    torch.save(loader.state_dict(), file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def epoch(loader, number):
    if hasattr(loader.sampler, "set_epoch"):
        loader.sampler.set_epoch(number)
    return ((labels.tolist(), images.sum().item()) for images, labels in loader)


@pytest.mark.parametrize("taken", [0, 2, 6, 7], ids=["none", "some", "all", "and the end"])
@pytest.mark.parametrize("workers", WORKERS, ids=str)
@pytest.mark.parametrize("order", ORDERS)
def test_the_rest_of_the_epoch_and_the_next_are_those_of_an_unbroken_run(photos, order, workers, taken):
    data = ImageFolder(photos, CROP)
    data.samples = [(path, number) for number, (path, _) in enumerate(data.samples)]

    def new(seed):
        torch.manual_seed(seed)
        return loaders.DataLoader(data, 4, **ORDERS[order](), **workers)

    first = new(1)
    list(epoch(first, 0))
    list(islice(batches := epoch(first, 1), taken))
    state, rest, following = saved(first), list(batches), list(epoch(first, 2))
    (second := new(2)).load_state_dict(state)
    resumed = list(epoch(second, 1)) if taken < 7 else []
    assert resumed == rest
    assert list(epoch(second, 2)) == following


class Noisy(td.Dataset):
    def __len__(self):
        return 14

    def __getitem__(self, index):
        return torch.tensor([index, random.random(), np.random.rand(), torch.rand(())])


@pytest.mark.parametrize("workers", [*WORKERS[:3], {"num_workers": 3}], ids=str)
def test_any_data_sets_draws_from_the_global_generators_go_on_too(workers):
    first, second = (loaders.DataLoader(Noisy(), 2, shuffle=True, **workers) for _ in range(2))
    list(islice(batches := iter(first), 4))
    state, expected = saved(first), torch.cat([*batches, *first])
    second.load_state_dict(state)
    assert torch.equal(torch.cat([*second, *second]), expected)


def test_resuming_leaves_the_global_generator_alone_and_loads_nothing_twice():
    class Counted(list):
        def __getitem__(self, index):
            loaded.append(index)
            return index

    loaded, loader = [], loaders.DataLoader(Counted(range(10)), 2, shuffle=True)
    next(iter(loader))
    (second := loaders.DataLoader(loader.dataset, 2, shuffle=True)).load_state_dict(saved(loader))
    before = torch.get_rng_state()
    assert len(list(second)) == 4
    assert sorted(loaded) == list(range(10))
    assert torch.equal(before, torch.get_rng_state())


class Stream(td.IterableDataset):
    def __iter__(self):
        return (random.random() for _ in range(9))


class Counter(td.IterableDataset):
    at = 0

    def __iter__(self):
        while self.at < 9:
            self.at += 1
            yield self.at

    def state_dict(self):
        return {"at": self.at}

    def load_state_dict(self, state):
        self.at = state["at"]


@pytest.mark.parametrize(("kind", "workers"), [(Stream, 2), (Counter, 0), (Counter, 2)])
@pytest.mark.filterwarnings("error:To resume, the iterable")
def test_an_iterable_data_set_goes_on_from_its_place(kind, workers):
    first, second = (loaders.DataLoader(kind(), 2, num_workers=workers) for _ in range(2))
    list(islice(batches := iter(first), 3))
    second.load_state_dict(saved(first))
    assert torch.cat(list(second)).tolist() == torch.cat(list(batches)).tolist()


def test_a_rank_with_its_own_seed_does_not_take_over_rank_0s_order(monkeypatch):
    def new(seed):
        return loaders.DataLoader(range(40), 4, shuffle=True, generator=torch.Generator().manual_seed(seed))

    next(batches := iter(first := new(0)))
    state, rest = saved(first), torch.cat(list(batches)).tolist()
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    for seed in (0, 1):
        (other := new(seed)).load_state_dict(state)
        assert (torch.cat(list(other)).tolist() == rest) == (seed == 0)


def test_a_state_that_does_not_fit_is_refused():
    next(iter(loader := loaders.DataLoader(range(10), 2)))
    with pytest.raises(ValueError, match="an epoch of 5 batches, and this loader has 4"):
        loaders.DataLoader(range(10), 3).load_state_dict(saved(loader))
    with pytest.raises(ValueError, match="states of formats 1 and 2"):
        loader.load_state_dict({"_num_yielded": 3})


def test_a_sampler_that_cannot_repeat_its_order_is_refused():
    class Unrepeatable(list):
        def __iter__(self):
            return iter(random.SystemRandom().sample(range(40), 40))

    next(iter(loader := loaders.DataLoader(range(40), 8, sampler=Unrepeatable(range(40)))))
    loader.load_state_dict(saved(loader))
    with pytest.raises(ValueError, match="does not repeat the saved epoch"):
        list(loader)


def test_an_iterable_data_set_that_cannot_repeat_its_samples_is_refused():
    class Unrepeatable(td.IterableDataset):
        def __iter__(self):
            return ((torch.rand(3, 2, 2), label) for label in random.SystemRandom().sample(range(40), 40))

    next(iter(loader := loaders.DataLoader(Unrepeatable(), 8)))
    loader.load_state_dict(saved(loader))
    with pytest.raises(ValueError, match="does not repeat its first 1 batches"):
        list(loader)


@pytest.mark.filterwarnings("error:With in_order")
def test_batches_that_came_out_of_order_resume_only_from_an_epochs_end():
    next(batches := iter(loader := loaders.DataLoader(range(8), 2, num_workers=2, in_order=False)))
    (second := loaders.DataLoader(range(8), 2)).load_state_dict(saved(loader))
    with pytest.raises(ValueError, match="in_order=False"):
        list(second)
    list(batches)
    second.load_state_dict(saved(loader))
    assert len(list(second)) == 4


@pytest.mark.parametrize("user", ["restores torch's generator", "seeds each epoch"])
def test_a_user_who_looks_after_the_global_generator_is_followed(user):
    def next_epoch(loader):
        if user == "seeds each epoch":
            torch.manual_seed(5)
        return torch.cat(list(loader)).tolist(), torch.rand(())

    list(first := loaders.DataLoader(range(20), 4, shuffle=True))
    state, generators = saved(first), torch.get_rng_state()
    expected = next_epoch(first)
    torch.manual_seed(9)
    (second := loaders.DataLoader(range(20), 4, shuffle=True)).load_state_dict(state)
    torch.set_rng_state(generators if user.startswith("restores") else torch.get_rng_state())
    assert next_epoch(second) == expected


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("shuffle", [lambda: np.random.permutation(9).tolist(), lambda: random.sample(range(9), 9)])
def test_a_sampler_that_shuffles_with_numpy_or_random_goes_on_to_new_orders(shuffle, workers):
    class Order(list):
        def __iter__(self):
            return iter(shuffle())

    def new():
        seeds.seed_globals(1)
        return loaders.DataLoader(range(9), 3, sampler=Order(range(9)), num_workers=workers)

    list(first := new())
    state, expected = saved(first), [torch.cat(list(first)).tolist() for _ in range(3)]
    (second := new()).load_state_dict(state)
    assert [torch.cat(list(second)).tolist() for _ in range(3)] == expected


def test_a_data_set_that_draws_only_late_in_its_epoch_is_noticed():
    data = td.ConcatDataset([[torch.zeros(4)] * 30, Noisy()])
    list(islice(batches := iter(first := loaders.DataLoader(data)), 35))
    state, expected = saved(first), torch.cat(list(batches))
    (second := loaders.DataLoader(data)).load_state_dict(state)
    assert torch.equal(torch.cat(list(second)), expected)
