"""Shards: "exact" gives every image once, and "even" gives all ranks the same number of steps."""

import os
from datetime import timedelta
from functools import partial
from unittest import mock

import pytest
import torch
import torch.distributed as distributed
from hypothesis import given, settings
from hypothesis import strategies as st

import loaders
from loaders import ImageDataset


def test_ranks_agree_under_gloo(create, small, fork, tmp_path):
    all_bad_on_rank_1 = ImageDataset([path if at % 2 == 0 else "gone.jpg" for at, path in enumerate(small.paths)])
    all_bad_on_rank_1.preprocess = small.preprocess

    def work(rank, pipe):
        early = create("threads", small, shard="exact")  # made before the group
        store = (tmp_path / "store").as_uri()
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        distributed.init_process_group("gloo", store, timedelta(seconds=60), world_size=2, rank=rank)
        report = {"early": [index for batch in early for index in batch.indices.tolist()]}
        for name in loaders.names():
            with create(name, small, shard="exact", shuffle=True) as loader:
                counts = torch.bincount(torch.cat([batch.indices for batch in loader]), minlength=21)
            distributed.all_reduce(counts)
            steps = torch.zeros(())
            with create(name, all_bad_on_rank_1, shard="even", on_error="skip") as loader:
                for _ in loader:  # a rank that missed a step would hang the other here
                    distributed.all_reduce(step := torch.ones(()))
                    steps += step
            report[name] = counts.tolist(), steps.item(), len(list(create("baseline", small, shard="none")))
        distributed.destroy_process_group()
        pipe.send(report)

    for rank, (_, pipe) in enumerate([fork(partial(work, rank)) for rank in range(2)]):
        assert pipe.poll(100)
        assert pipe.recv() == {"early": list(range(rank, 21, 2)), **dict.fromkeys(loaders.names(), ([1] * 21, 6, 6))}


def on_each_rank(ranks, work):
    for rank in range(ranks):
        with mock.patch.dict(os.environ, RANK=str(rank), WORLD_SIZE=str(ranks)):
            result = work()
        yield result


@settings(max_examples=8)
@given(
    broken=st.lists(st.booleans(), min_size=1, max_size=20).filter(lambda flags: not all(flags)),
    ranks=st.integers(1, 4),
    batch_size=st.integers(1, 5),
    shard=st.sampled_from(["exact", "even"]),
    taken=st.integers(0, 3),
    seed=st.integers(0, 9),
)
def test_any_shard_keeps_its_promise_across_a_resume(
    create, strategy, small, broken, ranks, batch_size, shard, taken, seed
):
    data = ImageDataset(["gone.jpg" if bad else small.paths[at] for at, bad in enumerate(broken)], small.preprocess)
    options = {"shard": shard, "shuffle": True, "seed": seed, "batch_size": batch_size, "on_error": "skip"}

    def work():
        with create(strategy, data, num_workers=1, **options) as loader:
            whole = [batch.indices.tolist() for batch in loader]
            loader.set_epoch(0)
            parts = [batch for _, batch in zip(whole[:taken], iter(loader), strict=False)]
            loader.load_state_dict(loader.state_dict())
            assert [batch.indices.tolist() for batch in [*parts, *loader]] == whole
            assert len(whole) == len(loader) if shard == "even" else len(whole) <= len(loader)
            return whole

    shards = list(on_each_rank(ranks, work))
    seen = sorted(index for batches in shards for batch in batches for index in batch)
    good = [at for at, bad in enumerate(broken) if not bad]
    assert all(batch for batches in shards for batch in batches)
    if shard == "exact":
        assert seen == good
    else:
        assert sorted(set(seen)) == good
        assert len({len(batches) for batches in shards}) == 1


@pytest.mark.parametrize(("shard", "steps"), [("exact", [1, 1, 0, 0, 0]), ("even", [1] * 5)])
def test_fewer_files_than_ranks(make, strategy, small, shard, steps):
    data = ImageDataset(small.paths[:2], small.preprocess)
    assert list(on_each_rank(5, lambda: len(list(make(strategy, data, shard=shard, num_workers=1))))) == steps


def test_even_steps_cannot_be_filled_from_nothing(make, strategy, small):
    with pytest.raises(ValueError, match="No image in the data set can be loaded"):
        list(make(strategy, ImageDataset(["gone.jpg"] * 9, small.preprocess), shard="even", on_error="skip"))
