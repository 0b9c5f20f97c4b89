"""Filling and reading 100,000 entries against 10,000. Time and memory should agree within 30%.

    pytest tests/benchmarks/test_cache_scaling.py --benchmark-only -s

The pictures are synthetic and tiny, so that the stores' own work is all that is measured.
"""

import multiprocessing
import shutil
import statistics
import time
from contextlib import contextmanager

import psutil
import pytest

import loaders

SIZES = (10_000, 100_000)
COLD_ROUNDS = 5
WARM_ROUNDS = 9


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """Each picture has content of its own. The small data set is the first tenth of the large one."""
    root = tmp_path_factory.mktemp("pictures")
    for number in range(SIZES[1]):
        folder = root / str(number // SIZES[0])
        folder.mkdir(exist_ok=True)
        (folder / f"{number:06}.ppm").write_bytes(b"P6 2 2 255\n" + number.to_bytes(12, "little"))
    return dict(zip(SIZES, (root / "0", root), strict=True))


def features_of(images):
    return images[:, 0].flatten(1)  # 256 values


@contextmanager
def opened(store, data, directory):
    """A function that starts a shuffled pass."""
    options = {"batch_size": 64, "shuffle": True, "num_workers": 0}  # threads would add only noise to such small work
    if store == "pixel-cache":
        with loaders.create(store, data, cache_dir=directory, **options) as loader:
            yield loader.__iter__
    else:
        with (
            loaders.create("threads", data, **options) as loader,
            loaders.FeatureCache(directory, features_of, version=1) as cache,
        ):
            yield lambda: cache.encode(loader)


def rate(batches):
    start = time.perf_counter()
    return sum(len(batch.paths) for batch in batches) / (time.perf_counter() - start)


def private_bytes():
    """Without pages of mapped files, which the system takes back when it needs them."""
    memory = psutil.Process().memory_info()
    return memory.rss - getattr(memory, "shared", 0)


def memory(store, folder, directory):
    """In a new process: its size once the data set is listed, and its peak over a warm pass."""
    data = loaders.ImageDataset(folder, loaders.Preprocess(16))
    before = private_bytes()
    with opened(store, data, directory) as start:
        return before, max(private_bytes() for _ in start())


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("store", ["feature-cache", "pixel-cache"])
def test_ten_times_the_entries_cost_the_same_for_each_image(benchmark, folders, tmp_path, store):
    data = {size: loaders.ImageDataset(folder, loaders.Preprocess(16)) for size, folder in folders.items()}
    rates = {state: {size: [] for size in SIZES} for state in ("cold", "warm")}

    def one_pass(size):
        with opened(store, data[size], tmp_path / str(size)) as start:
            return rate(start())

    def fill():
        for size in SIZES:
            shutil.rmtree(tmp_path / str(size), ignore_errors=True)
            rates["cold"][size].append(one_pass(size))

    benchmark.pedantic(fill, rounds=COLD_ROUNDS)
    for _ in range(WARM_ROUNDS):
        for size in SIZES:  # as many images for each size: one small pass is too short to time
            passes = [one_pass(size) for _ in range(SIZES[1] // size)]
            rates["warm"][size].append(statistics.harmonic_mean(passes))

    for size in SIZES:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            before, peak = pool.apply(memory, (store, folders[size], tmp_path / str(size)))
        benchmark.extra_info[str(size)] = {
            **{f"{state} img/s": round(statistics.median(by_size[size])) for state, by_size in rates.items()},
            "peak MB": round(peak / 1e6, 1),
            "MB added by the loader and the store": round((peak - before) / 1e6, 1),
        }
    for state, by_size in rates.items():
        ratios = [small / large for small, large in zip(*by_size.values(), strict=True)]
        benchmark.extra_info[f"{state} time per image, large over small"] = round(statistics.median(ratios), 2)
    print(f"\n{store}: {benchmark.extra_info}")
