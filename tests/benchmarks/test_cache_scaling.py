"""Filling and reading 100,000 entries against 10,000. Time and memory should agree within 30%.

    pytest tests/benchmarks/test_cache_scaling.py --benchmark-only

The pictures are synthetic and tiny, so that the stores' own work is all that is measured.
"""

import multiprocessing
import shutil
import statistics
import time
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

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
    return images[:, :, :5].flatten(1)  # 240 values


@contextmanager
def opened(store, data, directory):
    """A function that starts a shuffled pass, and the feature cache if that is the store."""
    options = {"batch_size": 64, "shuffle": True, "num_workers": 0}  # threads would add only noise to such small work
    if store == "pixel-cache":
        with loaders.create(store, data, cache_dir=directory, **options) as loader:
            yield loader.__iter__, None
    else:
        with (
            loaders.create("threads", data, **options) as loader,
            loaders.FeatureCache(directory, features_of, version=1) as cache,
        ):
            yield lambda: cache.encode(loader), cache


def rate(batches, images):
    start = time.perf_counter()
    given = [batch.indices.tolist() for batch in batches]
    seconds = time.perf_counter() - start
    assert sorted(chain.from_iterable(given)) == list(range(images))
    return images / seconds


def check_values(store, data, directory):
    """The first pixel of every picture is its number, whose three bytes the top left corner must give back."""
    with opened(store, data, directory) as (start, _):
        for batch in start():
            red, green, blue = (255 * batch[0].reshape(len(batch.paths), 3, -1)[:, :, 0]).round().long().T
            assert (red + (green << 8) + (blue << 16)).tolist() == [int(Path(path).stem) for path in batch.paths]


def stored_bytes(directory):
    return sum(file.stat().st_size for file in directory.rglob("*.pixels"))


def private_bytes():
    """Without pages of mapped files, which the system takes back when it needs them."""
    memory = psutil.Process().memory_info()
    return memory.rss - getattr(memory, "shared", 0)


def memory(store, folder, directory):
    """In a new process: its size once the data set is listed, and its peak over a warm pass."""
    data = loaders.ImageDataset(folder, loaders.Preprocess(16))
    before = private_bytes()
    with opened(store, data, directory) as (start, _):
        return before, max(private_bytes() for _ in start())


@pytest.mark.long
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("store", ["feature-cache", "pixel-cache"])
def test_ten_times_the_entries_cost_the_same_for_each_image(benchmark, target, folders, tmp_path, store):
    data = {size: loaders.ImageDataset(folder, loaders.Preprocess(16)) for size, folder in folders.items()}
    rates = {state: {size: [] for size in SIZES} for state in ("cold", "warm")}

    def one_pass(size, *, warm):
        before = stored_bytes(directory := tmp_path / str(size))
        with opened(store, data[size], directory) as (start, cache):
            found = rate(start(), size)
            if cache is not None:
                assert (cache.hits, cache.misses) == ((size, 0) if warm else (0, size))
        assert cache is not None or (stored_bytes(directory) == before) == warm
        return found

    def fill():
        for size in SIZES:
            shutil.rmtree(tmp_path / str(size), ignore_errors=True)
            rates["cold"][size].append(one_pass(size, warm=False))

    benchmark.pedantic(fill, rounds=COLD_ROUNDS)
    for _ in range(WARM_ROUNDS):
        for size in SIZES:  # as many images for each size: one small pass is too short to time
            passes = [one_pass(size, warm=True) for _ in range(SIZES[1] // size)]
            rates["warm"][size].append(statistics.harmonic_mean(passes))

    peaks = []
    for size in SIZES:
        check_values(store, data[size], tmp_path / str(size))
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            before, peak = pool.apply(memory, (store, folders[size], tmp_path / str(size)))
        peaks.append(peak)
        benchmark.extra_info[str(size)] = {
            **{f"{state} img/s": round(statistics.median(by_size[size])) for state, by_size in rates.items()},
            "peak MB": round(peak / 1e6, 1),
            "MB added by the loader and the store": round((peak - before) / 1e6, 1),
        }
    for state, by_size in rates.items():
        ratios = [small / large for small, large in zip(*by_size.values(), strict=True)]
        target(f"{state} time per image, large over small", statistics.median(ratios), most=1.3)
    target("peak memory, large over small", peaks[1] / peaks[0], most=1.3)
