"""A user's sampler gets a new order in each epoch, and a resumed epoch is the rest of the saved one, or an error."""

import json
import pickle
import random
from itertools import islice

import numpy as np
import pytest
import torch
from torch.utils.data import BatchSampler, DistributedSampler, RandomSampler, WeightedRandomSampler

DATA = range(24)


class Shuffled:
    def __init__(self, generator):
        self.generator = generator

    def __iter__(self):
        self.generator.shuffle(indices := list(DATA))
        return iter(indices)


class SeedsItself(Shuffled):
    def __iter__(self):
        self.generator.seed(3)
        return super().__iter__()


class Subclass(DistributedSampler):
    pass


def order(batches):
    return [index for batch in batches for index in batch.tolist()]


def interrupted(loader):
    """The state after two batches, and what follows it."""
    list(islice(batches := iter(loader), 2))
    return json.loads(json.dumps(loader.state_dict())), order(batches)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("steps", [2, 3], ids=["left early", "whole"])
@pytest.mark.parametrize("batched", [False, True])
def test_a_sampler_whose_epoch_nobody_sets_gets_a_new_order(make, batched, steps):
    sampler, reference = Subclass(DATA, 2, 1), DistributedSampler(DATA, 2, 1)
    options = {"batch_sampler": BatchSampler(sampler, 4, False)} if batched else {"sampler": sampler}
    loader = make("threads", DATA, **options)
    for epoch in range(3):
        reference.set_epoch(epoch)
        assert order(islice(loader, steps)) == list(reference)[: 4 * steps]
    assert list(pickle.loads(pickle.dumps(sampler))) == list(reference)


def test_an_epoch_that_the_user_sets_on_the_sampler_is_obeyed(make):
    loader = make("threads", DATA, sampler=(sampler := DistributedSampler(DATA, 2, 0)))
    next(iter(loader))
    for epoch in (0, 0, 5, 1):
        sampler.set_epoch(epoch)
        assert (order(loader), sampler.epoch) == (list(sampler), epoch)
    sampler.set_epoch(40)
    state, rest = interrupted(loader)
    (resumed := make("threads", DATA, sampler=DistributedSampler(DATA, 2, 0))).load_state_dict(state)
    assert order(resumed) == rest


SAMPLERS = {
    "RandomSampler": lambda: {"sampler": RandomSampler(DATA)},
    "with a generator": lambda: {"sampler": RandomSampler(DATA, generator=torch.Generator().manual_seed(0))},
    "weighted": lambda: {"sampler": WeightedRandomSampler([1] * 24, 24)},
    "batches": lambda: {"batch_sampler": BatchSampler(RandomSampler(DATA), 4, False)},
    "python": lambda: {"sampler": Shuffled(random)},
    "numpy": lambda: {"sampler": Shuffled(np.random)},
    "own python": lambda: {"sampler": Shuffled(random.Random())},
    "own numpy": lambda: {"sampler": Shuffled(np.random.default_rng())},
}


@pytest.mark.parametrize("kind", SAMPLERS)
@pytest.mark.parametrize("name", ["threads", "baseline"])
def test_a_random_sampler_resumes_with_the_rest_of_its_epoch(make, name, kind):
    list(loader := make(name, DATA, **SAMPLERS[kind]()))
    state, rest = interrupted(loader)
    (second := make(name, DATA, **SAMPLERS[kind]())).load_state_dict(state)
    assert second.state_dict() == state
    before = torch.get_rng_state()
    state, last = interrupted(second)
    assert last == rest[8:] and torch.equal(before, torch.get_rng_state())
    (third := make(name, DATA, **SAMPLERS[kind]())).load_state_dict(state)
    assert order(third) == last


def test_a_sampler_that_cannot_repeat_its_order_is_refused(make):
    state, _ = interrupted(loader := make("threads", DATA, sampler=Shuffled(random.SystemRandom())))
    loader.load_state_dict(state)
    with pytest.raises(ValueError, match="does not repeat the saved epoch"):
        list(loader)
    loader.load_state_dict({**state, "step": 0})
    assert sorted(order(loader)) == list(DATA)


def test_another_ranks_state_serves_only_a_sampler_that_needs_nothing_from_it(make, monkeypatch):
    def resumed(sampler):
        monkeypatch.setenv("WORLD_SIZE", "2")
        monkeypatch.setenv("RANK", "0")
        state, _ = interrupted(make("threads", DATA, sampler=sampler()))
        monkeypatch.setenv("RANK", "1")
        (loader := make("threads", DATA, sampler=sampler())).load_state_dict(state)
        return order(loader)

    assert resumed(lambda: SeedsItself(random)) == list(SeedsItself(random))[8:]
    assert len(resumed(lambda: WeightedRandomSampler([1] * 24, 24))) == 16
    with pytest.raises(ValueError, match="state that it saved itself"):
        resumed(lambda: RandomSampler(DATA))


def test_a_state_without_the_samplers_draws_says_what_is_assumed(make):
    state, _ = interrupted(loader := make("threads", DATA, sampler=RandomSampler(DATA)))
    loader.load_state_dict({name: value for name, value in state.items() if name != "sampler"})
    with pytest.warns(UserWarning, match="seeded it as before"):
        list(loader)
