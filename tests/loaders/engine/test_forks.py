"""A fork, the user's or ours, harms neither the parent nor the child."""

import gc
import os
import signal

import psutil
import pytest
import torch

from loaders import ImageDataset, Preprocess


@pytest.mark.parametrize("kind", ["preprocess", "own dataset"])
def test_a_batch_handed_to_a_forked_child_stays_intact(make, photos, fork, kind):
    own = [(torch.full((20_000,), at + 1.0), 0) for at in range(21)]
    loader = make("pipeline", ImageDataset(photos, Preprocess(32)) if kind == "preprocess" else own, shuffle=True)
    held = [next(iter(loader))[0]]

    def work(pipe):
        pipe.send(None)
        pipe.recv()
        pipe.send(held[0].equal(copy))

    copy = held[0].clone()
    pipe = fork(work)[1]
    pipe.recv()
    held.clear()
    for _ in range(3):
        for _ in loader:
            pass
    loader.close()
    pipe.send(None)
    assert pipe.recv()


@pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="this Python was built without it, as conda's is")
def test_buffers_are_reused_again_once_the_children_are_gone(make, small, fork):
    loader = make("pipeline", small, batch_size=2)
    for _ in loader:
        child = fork(lambda pipe: None)[0]
        child.join(30)
    with open("/proc/self/maps") as maps:
        blocks = [range(*(int(end, 16) for end in line.split()[0].split("-"))) for line in maps if "memfd:" in line]
    assert all(any(batch.images.data_ptr() in block for block in blocks) for batch in loader)


@pytest.mark.parametrize("use", ["an epoch", "the running epoch", "close", "drop"])
@pytest.mark.parametrize("name", ["prefetch", "pipeline", "threads"])
def test_a_child_may_use_a_loader_that_its_parent_is_using(create, small, fork, name, use):
    held = [loader := create(name, small, timeout=20), iter(loader)]
    del loader
    next(held[1])

    def rest(batches):
        return [index for batch in batches for index in batch.indices.tolist()]

    def work(pipe):
        found = rest(held[0])[4:] if use == "an epoch" else rest(held[1]) if use == "the running epoch" else None
        if use != "drop":
            held[0].close()
        held.clear()
        gc.collect(0)
        pipe.send(found)

    with held[0]:
        assert fork(work)[1].recv() == (list(range(4, 21)) if "epoch" in use else None)
        assert (rest(held[1]), rest(held[0])) == (list(range(4, 21)), list(range(21)))


@pytest.mark.parametrize("name", ["prefetch", "pipeline"])
def test_ctrl_c_during_a_fork_is_raised(create, small, fork, name):
    def work(pipe):
        signal.signal(signal.SIGINT, signal.default_int_handler)
        os.register_at_fork(after_in_parent=lambda: signal.raise_signal(signal.SIGINT))
        try:
            pipe.send(len(list(create(name, small))))
        except KeyboardInterrupt:
            pipe.send((psutil.Process().children(), signal.getsignal(signal.SIGINT)))

    assert fork(work)[1].recv() == ([], signal.default_int_handler)
