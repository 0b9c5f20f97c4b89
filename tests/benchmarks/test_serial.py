"""The part of each image's work that more cores cannot speed up, and the ceiling that it implies."""

import re
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

import pytest

import loaders
from bench.measure.workload import Workload

IMAGES = 3840
ROUNDS = 5
SECONDS, SAMPLES_A_SECOND = 15, 1000

pytestmark = [pytest.mark.long, pytest.mark.timeout(600), pytest.mark.benchmark(group="serial")]

# It prints a line when it is under way, and its images a second when a line comes back.
FOR_EVER = """
import select, sys, time, loaders

batch_size, crops, *paths = sys.argv[1:]
augment = loaders.Augment(crop_scale=(0.08, 1), flip=True) if crops == "True" else None
data = loaders.ImageDataset(paths * (100_000 // len(paths)), loaders.Preprocess(256), augment=augment)
batches = iter(loaders.create("threads", data, batch_size=int(batch_size), num_workers=16))
next(batches)
print(flush=True)
start, images = time.perf_counter(), 0
for number, batch in enumerate(batches):
    images += len(batch.paths)
    if number % 16 == 0 and select.select([sys.stdin], [], [], 0)[0]:
        print(images / (time.perf_counter() - start))
        break
"""


def report(benchmark, serial):
    benchmark.extra_info.update(serial_microseconds=1e6 * serial, ceiling_images_per_second=1 / serial)


@pytest.mark.parametrize("crops", [False, True])
@pytest.mark.parametrize("batch_size", [16, 256])
def test_serial_part_of_threads(benchmark, photos, tmp_path, batch_size, crops):
    """With 16 workers, whose pieces are as small as on many cores: how often py-spy finds the GIL held.

    A sample that it fails to read counts.
    """
    command = [sys.executable, "-c", FOR_EVER, str(batch_size), str(crops), *photos]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child:
        child.stdout.readline()
        spy = [Path(sys.executable).with_name("py-spy"), "record", "--gil", "--nonblocking", f"--pid={child.pid}"]
        spy += [f"--duration={SECONDS}", f"--rate={SAMPLES_A_SECOND}", "--format=raw", f"--output={tmp_path}/stacks"]
        said = benchmark.pedantic(lambda: subprocess.check_output(spy, text=True))
        rate = float(child.communicate("\n")[0])
    held = sum(map(int, re.search(r"Samples: (\d+) Errors: (\d+)", said).groups())) / (SECONDS * SAMPLES_A_SECOND)
    benchmark.extra_info["share_under_the_gil"] = held
    report(benchmark, held / rate)


@pytest.mark.parametrize("batch_size", [16, 256])
def test_serial_part_of_pipeline(benchmark, photos, batch_size):
    """All CPU time of the parent process, with 16 workers, among which it splits each batch."""
    dataset = loaders.ImageDataset(Workload(tuple(photos)).epoch(IMAGES), loaders.Preprocess(256))

    def seconds():
        start = time.process_time()
        assert sum(len(batch.images) for batch in loader) == IMAGES
        return (time.process_time() - start) / IMAGES

    with loaders.create("pipeline", dataset, batch_size=batch_size, num_workers=16) as loader:
        report(benchmark, median(benchmark.pedantic(lambda: [seconds() for _ in range(ROUNDS)])))
