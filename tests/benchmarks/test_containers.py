"""Containers and remote stores, shuffled, at 256 px. The photos of --data are repeated to make an epoch.

The server is SeaweedFS over TLS, or the tests' stand-in without it. Each shares this machine's cores with the loader.
"""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import fmean, median

import numpy as np
import pytest
import torch
from torchvision import transforms

import loaders
from loaders.cpus import default_workers
from loaders.sources.read_ahead import start_reading

from ..integrations import servers
from ..loaders.sources.containers import hub_table, write_parquet, write_tar, write_zip
from ..loaders.sources.server import point_clients_at, serving

pytestmark = [pytest.mark.long, pytest.mark.timeout(900)]

# With LOADERBENCH_QUICK, every case is tiny: that shows that it runs, and its figures mean nothing.
QUICK = bool(os.environ.get("LOADERBENCH_QUICK"))
IMAGES, ROUNDS = (256, 1) if QUICK else (2048, 5)
SHARDS, CLASSES, BATCH, WORKERS = 8, 16, 64, default_workers()
PREPROCESS = loaders.Preprocess(256)
USUAL = transforms.Compose([transforms.Resize((256, 256)), transforms.ToTensor()])


@pytest.fixture(scope="module")
def root(tmp_path_factory, photos):
    """The same images, sorted by class, as loose files, WebDataset shards, a stored zip and Parquet."""
    root, files = tmp_path_factory.mktemp("containers"), [Path(path).read_bytes() for path in photos]
    images, labels = [files[n % len(files)] for n in range(IMAGES)], [n * CLASSES // IMAGES for n in range(IMAGES)]
    named = [(f"class{labels[n]:02}/{n:06}.jpg", images[n]) for n in range(IMAGES)]
    for name, data in named:
        (root / "loose" / name).parent.mkdir(parents=True, exist_ok=True)
        (root / "loose" / name).write_bytes(data)
    write_zip(root / "all.zip", named)
    table = hub_table(images, labels, [f"class{n:02}" for n in range(CLASSES)])
    for shard, rows in enumerate(np.array_split(range(IMAGES), SHARDS)):
        pairs = [[(f"{n:06}.cls", b"%d" % labels[n]), (f"{n:06}.jpg", images[n])] for n in rows]
        write_tar(root / f"{shard}.tar", [member for pair in pairs for member in pair])
        write_parquet(root / f"{shard}.parquet", table.take(rows))
    return root


@pytest.fixture
def server(root, monkeypatch):
    with serving(root) as server:
        point_clients_at(server.url, monkeypatch)
        yield server


def shards(at, ending="tar"):
    return f"{at}/{{0..{SHARDS - 1}}}.{ending}"


def ours(location, strategy="threads"):
    data = loaders.ImageDataset(location, PREPROCESS)
    return loaders.create(strategy, data, batch_size=BATCH, num_workers=WORKERS, shuffle=True)


def with_webdataset(root):
    """As its README has it: shards and a buffer of 1,000 are shuffled, and the workers make the batches."""
    import webdataset

    data = webdataset.WebDataset(shards(root), shardshuffle=SHARDS).shuffle(1000).decode("pil")
    data = data.to_tuple("jpg", "cls").map_tuple(USUAL, int).batched(BATCH)
    return webdataset.WebLoader(data, batch_size=None, num_workers=WORKERS, persistent_workers=True)


def transform_rows(rows):
    return {"image": [USUAL(image.convert("RGB")) for image in rows["image"]], "label": rows["label"]}


def with_datasets(root):
    """As its guide for PyTorch has it. The conversion to Arrow, which it does first, is not timed."""
    import datasets

    files = [f"{root}/{shard}.parquet" for shard in range(SHARDS)]
    data = datasets.Dataset.from_parquet(files, cache_dir=str(root / "converted")).with_transform(transform_rows)
    return torch.utils.data.DataLoader(data, BATCH, shuffle=True, num_workers=WORKERS, persistent_workers=True)


def seconds(loader):
    start = time.perf_counter()
    assert sum(len(batch["label"] if isinstance(batch, dict) else batch[1]) for batch in loader) == IMAGES
    return time.perf_counter() - start


def interleaved(benchmark, runs):
    """What each gives in each round. They take turns, in an order that is reversed every round."""

    def rounds():
        found = {name: [] for name in runs}
        for number in range(ROUNDS):
            for name in list(runs)[:: -1 if number % 2 else 1]:
                found[name].append(runs[name]())
        return {name: np.array(values) for name, values in found.items()}

    return benchmark.pedantic(rounds)


def spread(ratios):
    return f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def test_local(benchmark, root, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    places = {"loose": root / "loose", "tar": shards(root), "zip": root / "all.zip", "parquet": shards(root, "parquet")}
    peers = {"webdataset": with_webdataset(root), "datasets": with_datasets(root)}
    with ExitStack() as stack:
        feeds = peers | {name: stack.enter_context(ours(place)) for name, place in places.items()}
        for feed in feeds.values():
            next(iter(feed))  # the workers start before the clock does
        times = interleaved(benchmark, {name: partial(seconds, feed) for name, feed in feeds.items()})
    for name, each in times.items():
        benchmark.extra_info[f"{name}, img/s"] = IMAGES / median(each)
    for name in ("tar", "zip", "parquet"):
        for other in ("loose", *peers):
            benchmark.extra_info[f"{name} over {other}"] = spread(times[other] / times[name])


@pytest.mark.parametrize("strategy", ["threads", "pipeline"])
def test_remote(benchmark, root, server, strategy):
    """Each epoch is a new loader's first, with its workers' start. The index is made before, and timed by itself."""
    places = {"local": shards(root), "s3 tar": shards("s3://slow"), "http tar": shards(f"{server.url}/slow")}
    places["s3 loose"] = "s3://slow/loose/"
    for name, place in places.items():
        start = time.perf_counter()
        loaders.ImageDataset(place)
        benchmark.extra_info[f"{name}, first open, s"] = time.perf_counter() - start

    def first_epoch(place):
        with ours(place, strategy) as loader:
            before = server.counts()["cpu"]
            return seconds(loader), server.counts()["cpu"] - before

    found = interleaved(benchmark, {name: partial(first_epoch, place) for name, place in places.items()})
    local = found.pop("local")[:, 0]
    benchmark.extra_info["local, img/s"] = IMAGES / median(local)
    for name, (times, serving_cpu) in ((name, each.T) for name, each in found.items()):
        benchmark.extra_info[f"{name}, img/s"] = IMAGES / median(times)
        benchmark.extra_info[f"{name}, the server's CPU ms for each image"] = 1000 * median(serving_cpu) / IMAGES
        benchmark.extra_info[f"{name} over local"] = spread(local / times)
        benchmark.extra_info[f"{name} over local with the server's CPU"] = spread(
            (local + serving_cpu / WORKERS) / times
        )


def test_a_real_s3_server(benchmark, target, root, tmp_path, monkeypatch):
    """With `threads`, so that this process's CPU time is all of the client's."""

    def epoch(loader):
        before = time.process_time()
        return seconds(loader), time.process_time() - before

    with servers.seaweedfs(tmp_path, monkeypatch) as s3, ExitStack() as stack:
        for path in [*root.glob("*.tar"), *root.glob("loose/*/*")]:
            s3.client.put_object(Bucket="bucket", Key=path.relative_to(root).as_posix(), Body=path.read_bytes())
        places = {"local": shards(root), "tar": shards("s3://bucket"), "loose": "s3://bucket/loose/"}
        feeds = {name: stack.enter_context(ours(place)) for name, place in places.items()}
        for feed in feeds.values():
            seconds(feed)
        found = interleaved(benchmark, {name: partial(epoch, feed) for name, feed in feeds.items()})
        reading = {name: median(reading_cpu(feeds[name].dataset) for _ in range(ROUNDS)) for name in ("tar", "loose")}
    local = found.pop("local")
    for name, each in found.items():
        benchmark.extra_info[f"{name} over local"] = spread(local[:, 0] / each[:, 0])
        benchmark.extra_info[f"{name}, CPU ms for each image, beyond local"] = (
            1000 * median((each - local)[:, 1]) / IMAGES
        )
    benchmark.extra_info["loose, CPU ms for each image, reading alone"] = reading["loose"]
    target("tar, CPU ms for each image, reading alone", reading["tar"], most=0.15)


def reading_cpu(data):
    batches = np.random.default_rng(0).permutation(IMAGES).reshape(-1, BATCH).tolist()
    before = time.process_time()
    for items in ([data._source[index] for index in batch] for batch in batches):
        start_reading(items)
        assert all(item.read() for item in items)
    return 1000 * (time.process_time() - before) / IMAGES


@pytest.mark.parametrize("place", [shards("s3://{mode}"), shards("{url}/{mode}", "parquet"), "s3://{mode}/loose/"])
def test_faults(benchmark, server, place):
    def compare():
        at = [place.replace("{mode}", mode).replace("{url}", server.url) for mode in ("good", "flaky")]
        with ours(at[0]) as healthy, ours(at[1]) as flaky:
            return [all(map(torch.equal, a, b)) for a, b in zip(healthy, flaky, strict=True)]

    same = benchmark.pedantic(compare)
    benchmark.extra_info |= {"identical batches": f"{sum(same)} of {len(same)}", "faults": server.counts()["faults"]}
    assert all(same)


OPEN = """
import json, re, sys, time
import filelock, loaders, safetensors.numpy, tqdm
peak = lambda: 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
open("/proc/self/clear_refs", "w").write("5")
before, start = peak(), time.perf_counter()
data = loaders.ImageDataset(sys.argv[1])
print(json.dumps([len(data), time.perf_counter() - start, peak() - before]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the peak memory from /proc")
def test_index(benchmark, tmp_path):
    """Synthetic: samples of three tiny members, in hard links to one shard. So the disk's speed plays no part."""
    each = 500 if QUICK else 10_000
    members = [
        (f"n{n // 50:08}_{n:05}.{end}", b"%d" % (n % 1000)) for n in range(each) for end in ("cls", "jpg", "json")
    ]
    write_tar(tmp_path / "0.tar", members)
    for number in range(1, 100):
        os.link(tmp_path / "0.tar", tmp_path / f"{number}.tar")

    def first_and_second(count):
        settings = {**os.environ, "LOADERBENCH_CACHE": str(cache := tmp_path / f"cache-{count}")}
        command = [sys.executable, "-c", OPEN, f"{tmp_path}/{{0..{count - 1}}}.tar"]
        opens = [json.loads(subprocess.check_output(command, env=settings)) for _ in range(2)]
        assert opens[0][0] == count * each
        return np.array(opens)[:, 1:], sum(path.stat().st_size for path in cache.rglob("*") if path.is_file())

    (small, _), (large, stored) = benchmark.pedantic(lambda: [first_and_second(count) for count in (10, 100)])
    benchmark.extra_info |= {"samples": 100 * each, "index, bytes for each sample": stored / (100 * each)}
    for name, (took, peak), (longer, more) in zip(("first", "second"), large, large / small, strict=True):
        benchmark.extra_info |= {f"{name} open, s": took, f"{name} open, peak MB": peak / 1e6}
        benchmark.extra_info[f"{name} open, over a tenth of the samples: time, memory"] = f"{longer:.1f}, {more:.1f}"


def test_mixing(benchmark, root):
    """How many of the 16 classes a batch of 64 holds, on average, when the shards are sorted by class."""

    def classes_in_a_batch(loader):
        return fmean(len(set(np.asarray(batch[1]).tolist())) for batch in loader)

    with ours(root / "loose") as loose, ours(shards(root)) as tar, ours(shards(root, "parquet")) as parquet:
        feeds = {"webdataset": with_webdataset(root), "loose": loose, "tar": tar, "parquet": parquet}
        found = interleaved(benchmark, {name: partial(classes_in_a_batch, feed) for name, feed in feeds.items()})
    benchmark.extra_info |= {name: fmean(values) for name, values in found.items()}
