"""The part of each image's work that more cores cannot speed up, and the ceiling that it implies."""

import time
from statistics import median

import numpy as np
import pytest
import simplejpeg

import loaders
from bench.measure.workload import Workload
from loaders.native import _kernel
from loaders.sources import local

IMAGES = 3840
ROUNDS = 5
WITHOUT_GIL = [(local, "read"), (simplejpeg, "decode_jpeg"), (_kernel, "resize")]

pytestmark = [pytest.mark.timeout(600), pytest.mark.benchmark(group="serial")]


def create(name, paths, batch_size, size=256):
    dataset = loaders.ImageDataset(Workload(tuple(paths)).epoch(IMAGES), loaders.Preprocess(size))
    return loaders.create(name, dataset, batch_size=batch_size, num_workers=1)


def cpu_times(loader, inside):
    """For each image: this process's CPU time, the consumer thread's, and the time inside the wrapped calls."""
    inside.clear()
    process, consumer = time.process_time(), time.thread_time()
    assert sum(len(batch.images) for batch in loader) == IMAGES
    return np.array([time.process_time() - process, time.thread_time() - consumer, sum(inside)]) / IMAGES


def report(benchmark, serial, consumer):
    benchmark.extra_info.update(
        serial_microseconds=1e6 * serial, consumer_microseconds=1e6 * consumer, ceiling_images_per_second=1 / serial
    )


@pytest.mark.parametrize("batch_size", [16, 128])
def test_serial_part_of_threads(benchmark, photos, tmp_path, monkeypatch, batch_size):
    """All CPU time outside the three calls that release the GIL, plus all that they cost on a picture of 8 x 8."""
    inside = []

    def clocked(call):
        def wrapper(*arguments, **options):
            start = time.thread_time()
            result = call(*arguments, **options)
            inside.append(time.thread_time() - start)
            return result

        return wrapper

    for module, name in WITHOUT_GIL:
        monkeypatch.setattr(module, name, clocked(getattr(module, name)))
    (tmp_path / "dot.jpg").write_bytes(simplejpeg.encode_jpeg(np.zeros((8, 8, 3), np.uint8)))
    with create("threads", photos, batch_size) as real, create("threads", [str(tmp_path / "dot.jpg")], 16, 8) as dot:
        rounds = benchmark.pedantic(lambda: [(cpu_times(real, inside), cpu_times(dot, inside)) for _ in range(ROUNDS)])
    serial = median(whole - calls + overhead for (whole, _, calls), (_, _, overhead) in rounds)
    report(benchmark, serial, median(times[1] for times, _ in rounds))


@pytest.mark.parametrize("batch_size", [16, 128])
def test_serial_part_of_pipeline(benchmark, photos, batch_size):
    """All CPU time of the parent process. Workers share nothing."""
    with create("pipeline", photos, batch_size) as loader:
        rounds = benchmark.pedantic(lambda: [cpu_times(loader, []) for _ in range(ROUNDS)])
    report(benchmark, median(times[0] for times in rounds), median(times[1] for times in rounds))
