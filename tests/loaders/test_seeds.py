"""Without seed=, a loader follows torch's generator. Ranks never load the same images unasked."""

import os
from datetime import timedelta
from functools import partial

import pytest
import torch
import torch.distributed as distributed

import loaders
from loaders import Augment, ImageDataset


def new(data=range(12), torch_seed=None, **options):
    if torch_seed is not None:
        torch.manual_seed(torch_seed)
    return loaders.create("threads", data, **{"batch_size": 2, "num_workers": 0, "shuffle": True, **options})


def order(batches):
    return [index for batch in batches for index in batch.tolist()]


@pytest.fixture
def on_rank(monkeypatch):
    def become(rank, ranks=2):
        monkeypatch.setenv("RANK", str(rank))
        monkeypatch.setenv("WORLD_SIZE", str(ranks))

    return become


@pytest.fixture
def under_gloo(fork, tmp_path):
    def run(work, rank, pipe):
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        store = (tmp_path / "store").as_uri()
        distributed.init_process_group("gloo", store, timedelta(seconds=60), world_size=2, rank=rank)
        pipe.send(work(rank))
        distributed.barrier()

    def results(work):
        pipes = [fork(partial(run, work, rank))[1] for rank in range(2)]
        assert all(pipe.poll(100) for pipe in pipes)
        return [pipe.recv() for pipe in pipes]

    return results


def test_the_order_and_the_crops_follow_torchs_generator(small):
    data = ImageDataset(small.paths, small.preprocess, augment=Augment(crop_scale=(0.1, 1)))

    def draws(torch_seed):
        return order(new(torch_seed=torch_seed)), next(iter(new(data, shuffle=False))).images.tolist()

    first, rebuilt, other, again = draws(1), draws(None), draws(2), draws(1)
    assert first == again
    assert all(ours != theirs for each in (rebuilt, other) for ours, theirs in zip(first, each, strict=True))
    assert order(new(torch_seed=1, seed=5)) == order(new(torch_seed=2, seed=5))


def test_a_state_brings_its_drawn_seed():
    next(batches := iter(first := new(torch_seed=1)))
    (second := new(torch_seed=2)).load_state_dict(first.state_dict())
    assert order(second) + order(second) == order(batches) + order(first)


@pytest.mark.parametrize("shard", ["exact", "even"])
def test_ranks_that_seeded_torch_differently_load_each_image_once(on_rank, shard):
    def epochs(base):
        shares = []
        for rank in range(3):
            on_rank(rank, 3)
            shares.append([order(loader) for loader in [new(range(24), base + rank, shard=shard)] * 2])
        return [[index for share in epoch for index in share] for epoch in zip(*shares, strict=True)]

    found = epochs(1) + epochs(7)
    assert [sorted(epoch) for epoch in found] == [list(range(24))] * 4
    assert len(set(map(tuple, found))) == 4


@pytest.mark.parametrize("by_sampler", [False, True])
def test_rank_0_may_look_at_a_first_batch_alone(on_rank, by_sampler):
    epochs = [[], []]
    for rank in range(2):
        on_rank(rank)
        sampler = torch.utils.data.DistributedSampler(range(24), 2, rank)
        loader = new(range(24), **{"sampler": sampler, "shuffle": False} if by_sampler else {"shard": "exact"})
        if rank == 0:
            next(iter(loader))
        for epoch in epochs:
            epoch += order(loader)
    assert sorted(epochs[0]) == sorted(epochs[1]) == list(range(24)) and epochs[0] != epochs[1]


def test_rank_0s_state_resumes_ranks_that_drew_different_seeds(under_gloo):
    def work(rank):
        if rank == 0:
            list(new(range(5), shard="exact"))  # a loader that only one rank runs must not wait for the other
        batches = iter(loader := new(range(24), rank, shard="even"))
        taken = next(batches).tolist()
        distributed.barrier()
        distributed.broadcast_object_list(states := [loader.state_dict()])
        (resumed := new(range(24), 9 + rank, shard="even")).load_state_dict(states[0])
        return taken, order(resumed), order(batches)

    results = under_gloo(work)
    assert all(rest == unbroken for _, rest, unbroken in results)
    assert sorted(index for taken, rest, _ in results for index in taken + rest) == list(range(24))


def test_another_ranks_state_is_refused_where_this_ranks_order_is_unknown(on_rank):
    on_rank(0)
    next(iter(first := new(torch_seed=0, shard="exact")))
    state = first.state_dict()
    on_rank(1)
    (alike := new(torch_seed=0, shard="exact")).load_state_dict(state)
    assert order(alike) == order(new(torch_seed=0, shard="exact"))[2:]
    with pytest.raises(ValueError, match="state that it saved itself"):
        new(torch_seed=1, shard="exact").load_state_dict(state)


@pytest.mark.parametrize("shard", ["exact", "even"])
def test_a_seed_for_each_rank_gives_each_image_once(on_rank, shard):
    found = []
    for rank in range(2):
        on_rank(rank)
        found += order(new(seed=42 + rank, shard=shard))
    assert sorted(found) == list(range(12)) != found


def test_states_whose_seeds_would_deal_the_images_differently_are_refused(on_rank, monkeypatch):
    store = distributed.TCPStore("127.0.0.1", 0, is_master=True)
    monkeypatch.setenv("TORCHELASTIC_USE_AGENT_STORE", "True")
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
    monkeypatch.setenv("MASTER_PORT", str(store.port))

    def resumed(rank):
        on_rank(rank)
        state = (loader := new(seed=42 + rank, shard="exact")).state_dict()
        del state["rank_seeds"]
        loader.load_state_dict(state)
        return loader

    list(resumed(0))
    with pytest.raises(ValueError, match="seed=43 and rank 0's has seed=42"):
        list(resumed(1))


def test_ranks_that_would_all_load_everything_are_refused(on_rank):
    loader = new()  # a loader may be made before the ranks are known
    on_rank(0)
    with pytest.raises(ValueError, match=r'shard="even".*shard="none".*validation on rank 0'):
        list(loader)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("ranks", "options"),
    [(2, {"shard": "none"}), (2, {"sampler": range(12)}), (2, {"shard": "none", "sampler": range(12)}), ("", {})],
)
def test_each_rank_loads_everything_where_that_is_meant(on_rank, ranks, options):
    state = new(shuffle=False).state_dict()
    on_rank(1, ranks)
    (loader := new(shuffle=False, **options)).load_state_dict(state)
    assert order(loader) == list(range(12))
