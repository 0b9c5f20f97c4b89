"""No garbage is collected while the mutex of a shared torch generator is held, since that can deadlock two threads."""

import copy
import gc
import pickle

import pytest
import torch
from torch import get_rng_state
from torch.utils.data import Dataset

import loaders
from loaders import seeds


class Rewinding(Dataset):
    def __init__(self, generator):
        self.generator = generator

    def __len__(self):
        return 4

    def __getitem__(self, index):
        states = [self.generator.get_state() for _ in range(8)]
        self.generator.set_state(states[0])
        return index


def fork_rng(generator):
    with torch.random.fork_rng(devices=[]):
        torch.rand(())


def resume(generator):
    loader = loaders.DataLoader(range(4), shuffle=True, generator=generator)
    next(iter(loader))
    loader.load_state_dict(loader.state_dict())
    assert len(list(loader)) == 3


def refuse(generator):
    loader = loaders.create("threads", Rewinding(generator), num_workers=2)
    with loader, pytest.raises(ValueError, match='Use the "pipeline" strategy'):
        next(iter(loader))


CALLS = {
    "get_rng_state": lambda generator: get_rng_state(),
    "get_state": lambda generator: generator.get_state(),
    "deepcopy": copy.deepcopy,
    "pickle": pickle.dumps,
    "fork_rng": fork_rng,
    "saved_globals": lambda generator: seeds.saved_globals(),
    "state_of": seeds.state_of,
    "resume": resume,
    "resume with the global generator": lambda generator: resume(None),
    "a data set that rewinds its own": refuse,
}


@pytest.mark.parametrize("call", CALLS)
def test_a_collection_never_finds_a_generator_locked(fork, call):
    """Nearly every allocation starts a collection here, and each takes the mutex, as another thread would."""

    def work(pipe):
        own = torch.Generator()
        gc.callbacks.append(lambda *_: (own.clone_state(), torch.default_generator.clone_state()))
        for threshold in (1, 2, 3):
            gc.set_threshold(threshold, 1 << 30, 1 << 30)
            _ = [(set(), CALLS[call](own)) for _ in range(5)]  # what is kept counts towards the threshold
        pipe.send("done")

    _, pipe = fork(work)
    assert pipe.poll(60) and pipe.recv() == "done"


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    "twin_of", [copy.deepcopy, lambda generator: torch.Generator().set_state(generator.get_state())]
)
def test_the_state_is_whole(twin_of, dtype):
    generator = torch.Generator().manual_seed(2**40 + 7)
    torch.randn(1, dtype=dtype, generator=generator)  # leaves a spare number in the state
    twin = twin_of(generator)
    assert twin.initial_seed() == 2**40 + 7
    assert torch.equal(*(torch.randn(3, dtype=dtype, generator=each) for each in (generator, twin)))


def test_the_method_itself_can_still_be_pickled():
    assert pickle.loads(pickle.dumps(torch.Generator.get_state)) is torch.Generator.get_state
