"""How the loaders scale with the number of paths, and `pipeline` against DataLoader on a user's own Dataset.

    pytest tests/benchmarks/test_scale.py --benchmark-only --benchmark-json scale.json

The figures are in each case's `extra_info`. LOADERBENCH_PATHS sets the number of paths; a million by default.
"""

import multiprocessing
import os
import statistics
import time
from contextlib import ExitStack
from itertools import islice

import psutil
import pytest
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

import loaders
from loaders.cpus import default_workers

PATHS = int(os.environ.get("LOADERBENCH_PATHS", "1000000"))
ROUNDS = 5
OURS = ["pipeline", "threads"]

pytestmark = [pytest.mark.long, pytest.mark.timeout(900)]


@pytest.fixture(scope="module")
def listed(tmp_path_factory):
    """A list file of `count` paths of usual length. All lead to one tiny JPEG, so that only bookkeeping is measured."""
    folder = tmp_path_factory.mktemp("scale")
    name = "n01440764_" + "0" * 30 + ".JPEG"
    Image.radial_gradient("L").resize((32, 32)).convert("RGB").save(folder / name)

    def write(count):
        (folder / f"{count}.txt").write_text(f"{name}\n" * count)
        return folder / f"{count}.txt"

    return write


def create(name, source, **options):
    return loaders.create(
        name, loaders.ImageDataset(source, loaders.Preprocess(16)), batch_size=64, shuffle=True, **options
    )


def interleaved(benchmark, runs):
    """The median seconds of each run, over rounds that take them in turn."""
    seconds = {name: [] for name in runs}

    def one_round():
        for name, run in runs.items():
            start = time.perf_counter()
            run()
            seconds[name].append(time.perf_counter() - start)

    benchmark.pedantic(one_round, rounds=ROUNDS, warmup_rounds=1)
    return {name: statistics.median(times[-ROUNDS:]) for name, times in seconds.items()}


def drain(batches, images):
    assert sum(len(batch[0]) for batch in batches) == images


@pytest.mark.parametrize("name", OURS)
def test_time_from_a_list_file_to_the_first_batch(benchmark, target, listed, name):
    def first_batch():
        with create(name, source) as loader:
            drain(islice(loader, 1), min(PATHS, 64))

    source = listed(PATHS)
    benchmark.extra_info["paths"] = PATHS
    target("seconds", interleaved(benchmark, {"seconds": first_batch})["seconds"], most=5)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_private_memory_that_a_worker_adds(benchmark, target, listed, method):
    """A spawned worker also has an interpreter and a torch of its own, so the short list's figure is taken off."""

    def private_megabytes(count):
        with create("pipeline", listed(count), num_workers=2, multiprocessing_context=method) as loader:
            drain(islice(loader, 1000), min(count, 64_000))  # shuffled, so it touches every page of the paths
            return (
                max(psutil.Process(child.pid).memory_full_info().uss for child in multiprocessing.active_children())
                / 1e6
            )

    few, many = benchmark.pedantic(lambda: (private_megabytes(1000), private_megabytes(PATHS)), rounds=1)
    benchmark.extra_info.update({"paths": PATHS, "a worker's private MB with 1,000 paths": few})
    target("MB that the other paths add", many - few, most=50)


@pytest.mark.parametrize("name", OURS)
def test_ten_times_the_images(benchmark, target, listed, name):
    def epoch(source, images):
        with create(name, source) as loader:
            drain(loader, images)

    count = PATHS // 100
    short, long = listed(count), listed(10 * count)
    seconds = interleaved(benchmark, {"short": lambda: epoch(short, count), "long": lambda: epoch(long, 10 * count)})
    benchmark.extra_info.update(
        images=[count, 10 * count],
        images_per_second=[count / seconds["short"], 10 * count / seconds["long"]],
    )
    target("time_ratio", seconds["long"] / seconds["short"], most=10)


def test_pipeline_against_dataloader_on_a_users_dataset(benchmark, target, samples, tmp_path):
    for copy in range(3):
        (tmp_path / str(copy)).symlink_to(samples / "imagenet")
    steps = [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip(), transforms.ToTensor()]
    data = datasets.ImageFolder(tmp_path, transforms.Compose([*steps, transforms.Normalize(0.5, 0.5)]))
    options = {"batch_size": 16, "shuffle": True, "num_workers": default_workers(), "persistent_workers": True}
    with ExitStack() as stack:
        rivals = {name: stack.enter_context(loaders.create(name, data, **options)) for name in OURS}
        rivals["DataLoader"] = DataLoader(data, **options)
        seconds = interleaved(
            benchmark, {name: lambda each=each: drain(each, len(data)) for name, each in rivals.items()}
        )
    benchmark.extra_info.update(
        images_per_second={name: len(data) / time for name, time in seconds.items()},
    )
    target("pipeline_over_dataloader", seconds["DataLoader"] / seconds["pipeline"], least=1)
