"""What Windows and macOS need, as far as Linux can stand in for them."""

import sys
import types

import psutil
import pytest
import torch

from loaders import cpus
from loaders.engine import buffers, process_pool, scheduler


@pytest.fixture
def without_memfd(monkeypatch):
    for module in (buffers, scheduler):
        monkeypatch.setattr(module, "LAZY_SHARING", False, raising=False)


def test_windows_gets_no_more_workers_than_it_can_wait_for(make, small, monkeypatch):
    windows = types.SimpleNamespace(platform="win32", version_info=(3, 12), modules=sys.modules)
    monkeypatch.setattr(cpus, "usable_cpus", lambda: 128)
    assert cpus.default_workers() == 128
    for module in (cpus, process_pool):
        monkeypatch.setattr(module, "sys", windows, raising=False)
    assert make("pipeline", small, num_workers=None).num_workers == 61
    with pytest.raises(ValueError, match="63 worker processes at most, not 64"):
        make("pipeline", small, num_workers=64)


def test_a_shared_block_takes_no_memory_until_it_is_written(without_memfd):
    before = psutil.Process().memory_info().rss
    memory = buffers.Memory(4, 8 << 20, shared=True)
    assert psutil.Process().memory_info().rss - before < 4 << 20
    assert not memory.slot(3).any()


@pytest.mark.parametrize(
    ("options", "slots"),
    [({"batch_sampler": [[0], [1, 2], [3], [4], list(range(5, 21))]}, 8), ({"batch_size": 21}, 5)],
    ids=["unknown sizes", "one batch"],
)
def test_a_shared_block_is_no_larger_than_the_batches_need(make, small, without_memfd, monkeypatch, options, slots):
    asked = []

    def memory(count, size, shared):
        asked.append((count, size))
        return buffers.Memory(count, min(size, 1 << 20), shared=shared)

    monkeypatch.setattr(process_pool, "Memory", memory)
    images = torch.cat([batch.images for batch in make("pipeline", small, **options)])
    assert images.equal(torch.cat([batch.images for batch in make("threads", small)]))
    assert asked == [(slots, options.get("batch_size", 2) * images[0].nbytes)]
