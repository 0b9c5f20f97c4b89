"""Where the extra time of a cache's first pass goes, in microseconds for each image, beside what it cannot avoid."""

import os
import shutil
import time
from pathlib import Path
from statistics import median

import numpy as np
import pytest

import loaders
from bench.encoders.simulated import SimulatedAccelerator
from loaders.features import md5

ROUNDS = 15


def microseconds(work, images):
    """On the clock, in this process's own code, and in the system's."""
    start, before = time.perf_counter(), os.times()
    work()
    spent = [time.perf_counter() - start, *np.subtract(os.times(), before)[:2]]
    return np.array(spent) * 1e6 / images


@pytest.mark.timeout(900)
@pytest.mark.parametrize("store", ["pixel-cache", "feature-cache"])
def test_first_pass(benchmark, target, photos, tmp_path, store):
    data, model = loaders.ImageDataset(photos, loaders.Preprocess(256)), SimulatedAccelerator(1e9).eval()
    files = [Path(path).read_bytes() for path in photos]

    def one_pass(cached):
        name = store if cached and store == "pixel-cache" else "threads"
        with (
            loaders.create(name, data, batch_size=16, cache_dir=tmp_path / "cache") as loader,
            loaders.FeatureCache(tmp_path / "cache", model) as cache,
        ):
            batches = cache.encode(loader) if cached and store == "feature-cache" else loader
            assert sum(len(batch.paths) for batch in batches) == len(photos)
            assert (cache.hits, cache.misses) == (0, 0 if batches is loader else len(photos))

    def unavoidable():
        """Writing the pixels, or the MD5s."""
        if store == "feature-cache":
            return [md5.of_each(files[start : start + 16]) for start in range(0, len(files), 16)]
        pixels = bytes(3 * 256 * 256)
        with open(tmp_path / "cache" / "bare", "ab", buffering=0) as bare:
            return [bare.write(pixels) for _ in files]

    def one_round():
        times = [
            microseconds(work, len(photos)) for work in (lambda: one_pass(False), lambda: one_pass(True), unavoidable)
        ]
        shutil.rmtree(tmp_path / "cache")
        return times

    plain, cached, bare = np.array(benchmark.pedantic(lambda: [one_round() for _ in range(ROUNDS)])).transpose(1, 2, 0)
    if store == "feature-cache":
        target("time over threads", median(cached[0] / plain[0]), most=1.15)
    else:
        benchmark.extra_info["time over threads"] = median(cached[0] / plain[0])
    figures = {"threads, CPU": plain[1] + plain[2], "unavoidable": bare[0]}
    figures |= {"extra, user": cached[1] - plain[1], "extra, system": cached[2] - plain[2]}
    for name, values in figures.items():
        benchmark.extra_info[f"{name}: least, median, most"] = np.percentile(values, [0, 50, 100]).round().tolist()
