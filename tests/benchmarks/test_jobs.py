"""Unedited jobs and scripts, with torch's loader and with ours, in interleaved rounds."""

import importlib
import tarfile
import time
from statistics import geometric_mean, median

import pytest
import torch

import loaders
from bench.jobs import catalog, classification, timing
from bench.measure.workload import Workload

TARGETS = {"kaggle": 2, "mosaic": 1.6, "text": 0.97}  # 3 for the others

pytestmark = [pytest.mark.long, pytest.mark.timeout(900)]


@pytest.mark.parametrize("group", [catalog.PILLOW, catalog.ARRAYS, catalog.NO_IMAGES])
def test_jobs(benchmark, target, photos, tmp_path, group):
    paths, names = timing.as_files(photos, tmp_path), [name for name, job in catalog.JOBS.items() if job.group == group]
    outcomes = benchmark.pedantic(lambda: [timing.measure(name, paths, workers=2, rounds=5) for name in names])
    outcomes = [each for each in outcomes if not each.missing]
    for each in outcomes:
        assert each.same_batches, each
        target(each.name, each.ratio, least=TARGETS.get(each.name, 3))
    if group == catalog.PILLOW:
        target("geometric mean", geometric_mean(each.ratio for each in outcomes), least=5)


def from_timm(paths, folder):
    data = importlib.import_module("timm.data")
    (folder / "all").mkdir(parents=True)
    for number, path in enumerate(paths):
        (folder / "all" / f"{number}.jpg").symlink_to(path)
    options = {"auto_augment": "rand-m9-mstd0.5-inc1", "num_workers": 2, "device": torch.device("cpu")}
    return data.create_loader(data.ImageDataset(str(folder)), 224, 32, True, **options)


def from_webdataset(paths, folder):
    wds = pytest.importorskip("webdataset")
    folder.mkdir()
    shards = [str(folder / f"{number}.tar") for number in range(8)]
    for number, shard in enumerate(shards):
        with tarfile.open(shard, "w", tarfile.USTAR_FORMAT) as tar:
            for at, path in enumerate(paths[number::8]):
                tar.add(path, f"{at}.jpg")
    samples = wds.WebDataset(shards, shardshuffle=False).decode("pil").to_tuple("jpg")
    return wds.WebLoader(
        samples.map_tuple(classification.crop_and_flip()), batch_size=32, num_workers=2, persistent_workers=True
    )


def from_accelerate(paths, folder):
    arguments = classification.tutorial(paths, folder)
    loader = torch.utils.data.DataLoader(**arguments, shuffle=True, num_workers=2, persistent_workers=True)
    return pytest.importorskip("accelerate").Accelerator(cpu=True).prepare(loader)


def without_workers_or_images(paths, folder):
    return torch.utils.data.DataLoader(catalog.arguments_of("text", paths * 64, folder)["dataset"], 64, shuffle=True)


@pytest.mark.parametrize("make", [from_timm, from_webdataset, from_accelerate, without_workers_or_images])
def test_a_loader_that_a_library_builds(benchmark, target, photos, tmp_path, make):
    paths = Workload(tuple(timing.as_files(photos, tmp_path))).epoch(1024)
    both = [make(paths, tmp_path / name) for name in ("theirs", "ours")]

    def seconds(at):
        loaders.install() if at else None
        try:
            start = time.perf_counter()
            assert sum(len(batch[0]) for batch in both[at]) % len(paths) == 0
            return time.perf_counter() - start
        finally:
            loaders.uninstall()

    def ratio(number):
        found = {at: seconds(at) for at in (number % 2, 1 - number % 2)}
        return found[0] / found[1]

    ratio(0)
    ratios = benchmark.pedantic(lambda: [ratio(number) for number in range(7)])
    benchmark.extra_info["rounds"] = f"{min(ratios):.2f} to {max(ratios):.2f}"
    target("over torch's", median(ratios), least=0.97 if make is without_workers_or_images else 3.5)
