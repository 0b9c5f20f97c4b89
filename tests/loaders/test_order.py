"""Order, epochs and resuming: the same for every strategy and any number of workers."""

import json

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import loaders
from loaders import Augment, ImageDataset, Preprocess

PINNED = [11, 7, 10, 4, 16, 3, 17, 8, 20, 6, 18, 15, 19, 12, 14, 13, 5, 1, 2, 9, 0]  # seed 7, epoch 1
STORED = (
    '{"format": 1, "seed": 7, "epoch": 1, "step": 2, "size": 21, "world_size": 1, '
    '"batch_size": 4, "shuffle": true, "drop_last": false, "shard": null}'
)


def order(batches):
    return [index for batch in batches for index in batch.indices.tolist()]


def test_the_shuffled_order_is_pinned(make, strategy, small):
    loader = make(strategy, small, shuffle=True, seed=7)
    first, second = order(loader), order(loader)
    assert second == PINNED
    assert first != second
    loader.set_epoch(0)
    assert order(loader) == first
    assert order(make(strategy, small, shuffle=True, seed=8)) != first


def test_a_stored_state_keeps_its_meaning(make, strategy, small):
    loader = make(strategy, small, shuffle=True)
    loader.load_state_dict(json.loads(STORED))
    assert loader.state_dict() == json.loads(STORED)
    loader.set_epoch(1)  # as a training loop does after restoring
    assert order(loader) == PINNED[8:]
    assert loader.state_dict() == {**json.loads(STORED), "epoch": 2, "step": 0}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 2}, "reads loader states of format 1, not 2"),
        ({"batch_size": 8}, "saved with batch_size=8, but this loader has 4"),
        ({"size": 22}, "saved with size=22"),
        ({"world_size": 2}, "saved with world_size=2"),
        ({"epoch": 2**40}, "epoch must be a whole number"),
        ({"step": "2"}, "step must be a whole number"),
    ],
)
def test_a_state_that_does_not_fit_is_refused_and_changes_nothing(make, small, change, message):
    loader = make("threads", small, shuffle=True)
    before = loader.state_dict()
    with pytest.raises(ValueError, match=message):
        loader.load_state_dict({**json.loads(STORED), **change})
    assert loader.state_dict() == before


def test_a_new_process_resumes_with_other_workers(make, photos, python, tmp_path, assert_same_pixels):
    data = ImageDataset(photos, Preprocess(16, dtype=torch.uint8), augment=Augment(flip=True))
    loader = make("pipeline", data, shuffle=True, seed=3)
    loader.set_epoch(5)
    batches = iter(loader)
    next(batches), next(batches)
    torch.save(loader.state_dict(), tmp_path / "state")
    expected = [*batches, *loader]
    script = """
        import sys, torch, loaders
        photos, folder = sys.argv[1:]
        preprocess = loaders.Preprocess(16, dtype=torch.uint8)
        data = loaders.ImageDataset(photos, preprocess, augment=loaders.Augment(flip=True))
        for name in loaders.names():
            options = {"cache_dir": folder + "/pixels", "multiprocessing_context": "fork"}
            loader = loaders.create(name, data, batch_size=4, shuffle=True, num_workers=1, **options)
            loader.load_state_dict(torch.load(folder + "/state"))
            torch.save([batch.images for _ in range(2) for batch in loader], f"{folder}/{name}")
    """
    done = python(script, photos, tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    for name in loaders.names():
        for images, batch in zip(torch.load(tmp_path / name), expected, strict=True):
            assert_same_pixels(images, batch.images, *(2, 0.3) * (name == "nvjpeg"))


def test_running_workers_take_up_a_restored_seed(make, strategy, photos):
    data = ImageDataset(photos, Preprocess(16), augment=Augment(flip=True))
    saved, running = make(strategy, data, seed=1), make(strategy, data, seed=2)
    next(iter(running))
    running.load_state_dict(saved.state_dict())
    assert all(torch.equal(ours.images, theirs.images) for ours, theirs in zip(running, saved, strict=True))


def test_two_iterators_of_one_loader_are_both_whole(make, strategy, small, assert_same_pixels):
    loader = make(strategy, small, shuffle=True, seed=7)
    first, second = zip(*zip(loader, loader, strict=True), strict=True)
    assert (sorted(order(first)), order(second)) == (list(range(21)), PINNED)
    for batch in (*first, *second):
        assert_same_pixels(batch.images, torch.stack([small[index][0] for index in batch.indices]))


@settings(max_examples=15)
@given(
    broken=st.lists(st.booleans(), min_size=1, max_size=45),
    batch_size=st.sampled_from([1, 2, 3, 7, 16, 19, 64]),
    workers=st.tuples(st.integers(0, 2), st.integers(0, 2)),
    flags=st.fixed_dictionaries({"shuffle": st.booleans(), "drop_last": st.booleans()}),
    seed=st.integers(0, 2**64 - 1),
    taken=st.integers(0, 6),
)
def test_any_epoch_resumes_anywhere(create, strategy, small, broken, batch_size, workers, flags, seed, taken):
    size = len(broken)
    paths = [f"missing-{at}.jpg" if bad else small.paths[at % 21] for at, bad in enumerate(broken)]
    options = {"batch_size": batch_size, **flags}
    plan = [batch.tolist() for batch in create("baseline", range(size), seed=seed, **options)]
    assert len({index for batch in plan for index in batch}) == size - size % batch_size * flags["drop_last"]
    expected = [good for batch in plan if (good := [index for index in batch if not broken[index]])]

    data = ImageDataset(paths, small.preprocess)
    with create(strategy, data, num_workers=workers[0], seed=seed, on_error="skip", **options) as loader:
        assert len(loader) == len(plan)
        got = [batch for _, batch in zip(range(min(taken, len(expected))), iter(loader), strict=False)]
        state, skipped = loader.state_dict(), loader.skipped
    with create(strategy, data, num_workers=workers[1], on_error="skip", **options) as loader:
        loader.load_state_dict(state)
        got += loader
        skipped += loader.skipped
    assert [batch.indices.tolist() for batch in got] == expected
    assert [entry.path for entry in skipped] == [paths[index] for batch in plan for index in batch if broken[index]]
    for batch in got:
        distance = batch.images.int() - torch.stack([small[index % 21][0] for index in batch.indices])
        assert distance.abs().max() <= 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "fast"}, "must be one of baseline, prefetch, pipeline, threads.*not 'fast'"),
        ({"batch_size": 0}, "batch_size must be a whole number of 1 or more, not 0"),
        ({"num_workers": -1}, "num_workers must be a whole number from 0 to 1024"),
        ({"prefetch_factor": 0}, "prefetch_factor must be"),
        ({"timeout": float("nan")}, "timeout must be"),
        ({"decoder": "opencv"}, "pillow, turbo"),
        ({"on_error": "ignore"}, "raise, skip"),
        ({"shard": "even", "sampler": [0]}, "A sampler decides"),
        ({"shuffle": True, "sampler": [0]}, "A sampler decides"),
        ({"batch_sampler": [[0]], "batch_size": 2}, "batch_sampler decides"),
        ({"shard": "exact", "drop_last": True}, "would lose some"),
        ({"name": "pipeline", "multiprocessing_context": "thread"}, "fork"),
    ],
)
def test_bad_options_are_refused_at_once(small, options, message):
    with pytest.raises(ValueError, match=message):
        loaders.create(**{"name": "threads", "dataset": small, **options})
