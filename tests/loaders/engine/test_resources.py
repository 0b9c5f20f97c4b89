"""Kept batches stay intact, nothing leaks, and nothing global changes."""

import gc
import multiprocessing
import os
import random
import resource
import shutil
import signal
import subprocess
import threading
from contextlib import suppress

import numpy as np
import psutil
import pytest
import torch
from PIL import Image, ImageFile

from loaders import BadImageError, ImageDataset, Preprocess
from loaders.cpus import cgroup_quotas, default_workers, usable_cpus

KEEPERS = {
    "batch": lambda images: images,
    "slice": lambda images: images[1:, :, 2],
    "numpy": lambda images: images[0].numpy(),
    "dlpack": lambda images: torch.from_dlpack(images[0]),
    "storage": lambda images: torch.empty(0).set_(images.untyped_storage()),
}


@pytest.fixture
def census():
    """What the process holds. Older objects are frozen meanwhile, which makes collecting quick."""

    def count():
        gc.collect()
        with open("/proc/self/maps") as maps:
            blocks = sum("memfd:loaders" in line for line in maps)
        children = len(multiprocessing.active_children())
        return {
            "threads": threading.active_count(),
            "children": children,
            "fds": psutil.Process().num_fds(),
            "blocks": blocks,
        }

    gc.freeze()
    yield count
    gc.unfreeze()


@pytest.mark.parametrize("keep", KEEPERS)
def test_kept_batches_are_never_overwritten(make, own_strategy, photos, keep):
    loader = make(own_strategy, ImageDataset(photos, Preprocess(32)), batch_size=3, shuffle=True)
    kept = []
    for _ in range(3):
        for step, batch in enumerate(loader):
            if step % 2:  # the others free their buffers for reuse
                view = KEEPERS[keep](batch.images)
                kept.append((view, torch.as_tensor(view).clone()))
    loader.close()
    assert all(torch.equal(torch.as_tensor(view), copy) for view, copy in kept)


def test_a_whole_epoch_of_a_users_dataset_can_be_kept(make, general_strategy):
    data = torch.arange(40.0).view(-1, 1).expand(-1, 20_000)
    with make(general_strategy, data) as loader:
        first = list(loader)
        list(loader)
    assert torch.equal(torch.cat(first), data)


def test_buffers_are_reused_when_batches_are_dropped(make, own_strategy, small):
    if own_strategy == "nvjpeg":
        pytest.skip("its batches come from the device's allocator")
    data = ImageDataset(list(small.paths) * 4, small.preprocess)
    litter = [(batch.images.data_ptr(), np.empty(batch.images.nbytes, np.uint8)) for batch in make(own_strategy, data)]
    assert len({address for address, _ in litter}) <= 8


def test_the_labels_of_5000_batches_are_kept_with_256_descriptors(create, own_strategy, paint, tmp_path, fork):
    paint(8, 8).save(tmp_path / "tiny.jpg")

    def work(pipe):
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        data = ImageDataset([tmp_path / "tiny.jpg"] * 5000, Preprocess(4))
        with create(own_strategy, data, batch_size=1, num_workers=1, prefetch_factor=8) as loader:
            pipe.send(len([batch.labels for batch in loader]))

    assert fork(work)[1].recv() == 5000


def test_kept_labels_of_a_users_dataset_hold_no_descriptors(make, census):
    loader = make("pipeline", [(torch.zeros(20_000), 1)] * 300, batch_size=1)
    next(iter(loader))
    before = census()
    labels = [labels for _, labels in loader]
    assert (len(labels), census()) == (300, before)


def test_500_abandoned_iterators_leave_nothing(make, own_strategy, small, census):
    loader = make(own_strategy, small, batch_size=2, shuffle=True)
    for _ in range(20):
        next(iter(loader))
    list(loader)  # a whole epoch leaves the workers idle, with no file open
    before, memory = census(), psutil.Process().memory_info().rss
    for _ in range(500):
        next(iter(loader))
    assert sorted(index for batch in loader for index in batch.indices.tolist()) == list(range(21))
    assert census() == before
    assert psutil.Process().memory_info().rss - memory < 4 << 20


@pytest.mark.parametrize("ending", ["close", "break", "exception", "not persistent"])
def test_nothing_is_left_behind(create, own_strategy, small, census, ending):
    before = census()
    data = ImageDataset([*small.paths, *["gone.jpg"] * (ending == "exception")], small.preprocess)
    loader = create(own_strategy, data, persistent_workers=ending != "not persistent")
    with suppress(BadImageError):
        for batch in (batches := iter(loader)):
            del batch
            if ending in ("close", "break"):
                assert census() != before
                break
    if ending == "close":
        loader.close()
    elif ending != "not persistent":
        del loader, batches
    assert census() == before


def test_a_closed_pixel_cache_holds_no_file_even_before_a_collection(make, small, tmp_path):
    gc.disable()
    try:
        with make("pixel-cache", small, cache_dir=tmp_path) as loader:
            list(loader), list(loader)
        assert [file.path for file in psutil.Process().open_files() if file.path.startswith(str(tmp_path))] == []
    finally:
        gc.enable()


@pytest.mark.parametrize("name", ["pipeline", "threads"])
def test_one_kept_batch_does_not_keep_the_others_memory(make, small, name):
    def resident():
        return psutil.Process().memory_info().rss

    loader = make(name, ImageDataset(small.paths, Preprocess(1024)), batch_size=1)
    batches = [batch for _, batch in zip(range(4), loader, strict=False)]
    assert all(batch.images.numpy().any() for batch in batches)
    del batches[1:]
    before = resident()
    loader.close()
    assert before - resident() > 2.5 * batches[0].images.nbytes


@pytest.mark.parametrize(("workers", "factor"), [(1, 1), (2, 2), (3, 4)])
def test_prefetch_is_bounded(make, own_strategy, small, workers, factor):
    asked = []
    sampler = ([asked.append(step) or 0] for step in range(100))
    batches = iter(make(own_strategy, small, batch_sampler=sampler, num_workers=workers, prefetch_factor=factor))
    for taken in range(1, 20):
        next(batches)
        assert len(asked) - taken <= workers * factor + 2 * (own_strategy == "nvjpeg")


def test_pipeline_works_with_dockers_shared_memory(python, photos):
    mount = 'mount -t tmpfs -o size=64m tmpfs /dev/shm && exec "$@"'
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"], capture_output=True, check=False).returncode:
        pytest.skip("no mount namespace can be made here")
    script = """
        import shutil, sys, torch, loaders
        print(shutil.disk_usage("/dev/shm").total >> 20)
        data = loaders.ImageDataset(sys.argv[1], loaders.Preprocess(640))
        for each in (data, torch.utils.data.Subset(data, range(21))):
            loader = loaders.create("pipeline", each, batch_size=21, num_workers=2, multiprocessing_context="fork")
            print([images.nbytes >> 20 for images, _ in loader])
    """
    done = python(script, photos, prefix=prefix)
    assert done.stdout == "64\n[98]\n[98]\n", done.stderr


def test_buffers_that_cannot_be_had_are_an_error_with_their_size(make, small):
    with pytest.raises(OSError, match=r"buffers need [\d,]+ MiB.*Lower batch_size"):
        list(make("threads", ImageDataset(small.paths, Preprocess(16384)), batch_size=10**6, sampler=[0]))


def global_state():
    in_new_thread = []
    thread = threading.Thread(target=lambda: in_new_thread.append(torch.get_num_threads()))
    thread.start()
    thread.join()
    return {
        "threads": (torch.get_num_threads(), in_new_thread),
        "random": (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()),
        "pillow": (Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES, list(Image.OPEN)),
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "other": (
            dict(os.environ),
            multiprocessing.get_start_method(allow_none=True),
            torch.utils.data.get_worker_info(),
        ),
    }


@pytest.fixture
def three_torch_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize("workers", [0, 2])
def test_no_global_state_changes(make, strategy, small, workers, three_torch_threads):
    before = global_state()
    for data in [small] + [torch.utils.data.Subset(small, range(9))] * (
        strategy in ("baseline", "pipeline", "threads")
    ):
        batches = iter(make(strategy, data, shuffle=True, num_workers=workers))
        next(batches)
        assert global_state() == before


@pytest.mark.parametrize("name", ["pipeline", "threads"])
def test_a_worker_keeps_torch_to_one_core(make, name, three_torch_threads):
    assert set(make(name, range(9), collate_fn=lambda _: torch.get_num_threads())) == {1}


@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "150000 100000"}),
        (
            "3:memory:/x\n2:cpu,cpuacct:/x",
            {"cpu,cpuacct/cpu.cfs_quota_us": "75", "cpu,cpuacct/cpu.cfs_period_us": "50"},
        ),
    ],
    ids=["v2", "v1"],
)
def test_a_containers_quota_is_found(tmp_path, membership, limits):
    for name, text in {"cgroup": membership, **limits}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert list(cgroup_quotas(tmp_path / "cgroup", tmp_path)) == [1.5]


def test_workers_default_to_this_ranks_share_of_the_cpus(make, small, monkeypatch):
    assert 0 < usable_cpus() <= len(os.sched_getaffinity(0))
    monkeypatch.setattr("loaders.cpus.usable_cpus", lambda: 11.5)
    assert make("threads", small, num_workers=None).num_workers == 12
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    assert default_workers() == 3
