"""Loading alone at 640 px with the default augmentations and equal workers, against Ultralytics' own loader.

    pytest tests/benchmarks/test_detection.py --benchmark-only --benchmark-json detection.json

The figures are in each case's `extra_info`. The case `coco` needs LOADERBENCH_SAMPLES.
"""

import os
import shutil
import statistics
import time
from contextlib import ExitStack, closing
from itertools import chain, islice, repeat

import pytest
import torch

import loaders
from bench import synthetic
from bench.integrations import ultralytics
from bench.telemetry.cpu import ProcessTree
from bench.training import peer
from bench.training.settings import PEERS
from loaders.cpus import default_workers

SIZE, BATCH, ROUNDS = 640, 16, int(os.environ.get("LOADERBENCH_ROUNDS", "5"))
RIVALS = {"threads": "ultralytics", "pipeline": "ultralytics", "pixel-cache": "ultralytics-ram"}
THEIR_PREFETCH = 4  # batches for each worker

pytestmark = [pytest.mark.long, pytest.mark.timeout(1800)]


@pytest.fixture
def embedded():
    return synthetic.ensure().yaml


@pytest.fixture
def coco(samples, tmp_path):
    """The sample photos many times over. Each copy has other bytes, or the pixel cache would store it only once."""
    for kind in ("images", "labels"):
        (tmp_path / kind / "train").mkdir(parents=True)
    for photo in (samples / "coco/images/train").iterdir():
        data, label = photo.read_bytes(), samples / f"coco/labels/train/{photo.stem}.txt"
        for copy in range(32):
            comment = b"\xff\xfe\x00\x03" + bytes([copy])
            (tmp_path / f"images/train/{copy}-{photo.name}").write_bytes(data[:2] + comment + data[2:])
            if label.exists():
                shutil.copyfile(label, tmp_path / f"labels/train/{copy}-{label.name}")
    return shutil.copyfile(samples / "coco/coco.yaml", tmp_path / "coco.yaml")


def our_epoch(loader, start):
    start()
    return sum(len(batch.images) for batch in loader)


def their_epoch(loader, start):
    """Its workers load ahead across epochs. The clock starts once that stock is gone, so it times the steady rate."""
    batches = chain.from_iterable(repeat(loader))
    for _ in islice(batches, THEIR_PREFETCH * loader.num_workers):
        pass
    start()
    return sum(len(batch["img"]) for batch in islice(batches, len(loader)))


def measure(epoch, loader):
    """Images a second, and CPU milliseconds for each image."""
    tree, began = ProcessTree(os.getpid()), []

    def start():
        tree.advance()
        began.append(time.perf_counter())

    images = epoch(loader, start)
    figures = images / (time.perf_counter() - began[0]), 1000 * tree.advance()[0] / images
    while True:  # workers that are still loading ahead would slow the next loader
        time.sleep(0.3)
        if tree.advance()[0] < 0.03:
            return figures


@pytest.mark.parametrize("source", ["coco", "embedded"])
def test_against_ultralytics(benchmark, request, tmp_path, source):
    pixels = loaders.Preprocess(SIZE, fit="letterbox", dtype=torch.uint8)
    dataset = loaders.DetectionDataset(request.getfixturevalue(source), pixels, augment=True)
    options = {"batch_size": BATCH, "num_workers": default_workers()}
    ultralytics.load()
    with ExitStack() as stack:
        stack.enter_context(ultralytics.contained())
        runs = {}
        for name, cache in PEERS.items():
            loader = peer.build_loader(dataset, tmp_path / name, device=torch.device("cpu"), cache=cache, **options)
            assert (loader.num_workers, loader.dataset.cache or False) == (options["num_workers"], cache)
            assert len(loader.dataset) == len(dataset)
            runs[name] = their_epoch, stack.enter_context(closing(loader))
        for name in RIVALS:
            extra = {"cache_dir": tmp_path / "pixels"} if name == "pixel-cache" else {}
            runs[name] = our_epoch, stack.enter_context(loaders.create(name, dataset, shuffle=True, **options, **extra))
        figures = {name: [] for name in runs}

        def one_round():
            for name, run in runs.items():
                figures[name].append(measure(*run))

        benchmark.pedantic(one_round, rounds=ROUNDS, warmup_rounds=1)

    rates = {name: [rate for rate, _ in rounds[1:]] for name, rounds in figures.items()}
    benchmark.extra_info.update(options, images=len(dataset))
    for name, rounds in figures.items():
        benchmark.extra_info[f"{name} img/s"] = round(statistics.median(rates[name]), 1)
        benchmark.extra_info[f"{name} CPU ms/img"] = round(statistics.median(cpu for _, cpu in rounds[1:]), 2)
    for name, rival in RIVALS.items():
        ratios = [ours / theirs for ours, theirs in zip(rates[name], rates[rival], strict=True)]
        benchmark.extra_info[f"{name} over {rival}"] = round(statistics.median(ratios), 2)
    print(benchmark.extra_info)
