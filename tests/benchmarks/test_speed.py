"""Each strategy, cache and stage by itself. For ratios between them use `loaderbench run`, which interleaves."""

import pkgutil

import numpy as np
import pytest
import torch

import loaders
from bench.encoders import EncoderSpec, build
from bench.measure.build_loader import views_of
from bench.peers import PEERS
from loaders import devices
from loaders.codecs import any_format, pictures
from loaders.cpus import default_workers
from loaders.draws import GLOBAL
from loaders.pipeline.image_type import PILLOW
from loaders.pipeline.lazy_image import write
from loaders.pipeline.readers.preprocess import pipeline_of
from loaders.pipeline.source_image import SourceImage
from loaders.sources import local

PREPROCESS = loaders.Preprocess(256, mean=0.5, std=0.5)
ROUNDS = 5


def timed(benchmark, work, images, setup=None):
    benchmark.pedantic(work, setup=setup, rounds=ROUNDS, warmup_rounds=1)
    benchmark.extra_info["images_per_second"] = images / benchmark.stats["median"]


def epoch(batches, device, images):
    assert sum(len(views_of(batch)[0].to(device, non_blocking=True)) for batch in batches) == images
    devices.synchronize(device)


def create(name, photos, device, **options):
    return loaders.create(name, loaders.ImageDataset(photos, PREPROCESS), batch_size=16, device=device, **options)


@pytest.mark.benchmark(group="loaders")
@pytest.mark.parametrize("name", ["imagefolder", "tuned-dataloader"])
def test_dataloader(benchmark, photos, device, name):
    benchmark.extra_info["loader"] = name
    options = {"batch_size": 16, "num_workers": default_workers(), "device": device}
    loader = pkgutil.resolve_name(PEERS[name].factory)(loaders.ImageDataset(photos, PREPROCESS), **options)
    timed(benchmark, lambda: epoch(loader, device, len(photos)), len(photos))


@pytest.mark.benchmark(group="loaders")
@pytest.mark.parametrize("name", [name for name in loaders.names() if name != "pixel-cache"])
def test_strategy(benchmark, photos, device, name):
    benchmark.extra_info["loader"] = name + " (on the CPU, as a stand-in)" * (name == "nvjpeg" and device.type == "cpu")
    with create(name, photos, device) as loader:
        timed(benchmark, lambda: epoch(loader, device, len(photos)), len(photos))


@pytest.mark.benchmark(group="loaders")
@pytest.mark.parametrize("state", ["cold", "warm"])
def test_pixel_cache(benchmark, photos, device, tmp_path_factory, state):
    benchmark.extra_info["loader"] = f"pixel-cache {state}"
    opened = []

    def setup():
        if state == "cold" or not opened:
            opened.append(create("pixel-cache", photos, device, shuffle=True, cache_dir=tmp_path_factory.mktemp("px")))

    timed(benchmark, lambda: epoch(opened[-1], device, len(photos)), len(photos), setup)
    for loader in opened:
        loader.close()


@pytest.mark.benchmark(group="loaders")
@pytest.mark.parametrize("state", ["cold", "warm"])
def test_feature_cache(benchmark, photos, device, tmp_path_factory, state):
    """The encoder is simulated and takes no time, so that only loading and the cache are timed."""
    benchmark.extra_info["loader"] = f"feature-cache {state} (no model)"
    model, opened = build(EncoderSpec("simulated:1e9"), device).model, []

    def setup():
        if state == "cold" or not opened:
            opened.append(loaders.FeatureCache(tmp_path_factory.mktemp("features"), model))

    with create("threads", photos, device) as loader:
        timed(benchmark, lambda: epoch(opened[-1].encode(loader), device, len(photos)), len(photos), setup)
    for cache in opened:
        cache.close()


@pytest.mark.benchmark(group="stages")
@pytest.mark.parametrize(
    "stage", ["read", "decode-pillow", "decode-turbo", "resize-pillow", "resize-turbo", "transfer"]
)
def test_stage(benchmark, photos, device, stage):
    if stage == "transfer" and device.type == "cpu":
        pytest.skip("there is no transfer to the CPU")
    paths = photos[:64]
    files = [local.read(path) for path in paths]
    images = list(map(any_format.decode, paths, files))
    arrays = list(map(np.asarray, images))
    out = np.zeros((1, 3, 256, 256), np.float32)

    def resize(source, *, in_pillow):
        source.in_pillow = in_pillow
        write(0, pipeline_of(PREPROCESS).record(source, GLOBAL), [out])

    host = torch.zeros(3, 256, 256, dtype=torch.uint8, pin_memory=device.type != "cpu")
    step = {
        "read": lambda at: local.read(paths[at]),
        "decode-pillow": lambda at: any_format.decode(paths[at], files[at]),
        "decode-turbo": lambda at: pictures.decode_only(paths[at], files[at], "turbo", any_format.UPRIGHT),
        "resize-pillow": lambda at: resize(SourceImage.of_value(images[at]), in_pillow=True),
        "resize-turbo": lambda at: resize(SourceImage.of_pixels(arrays[at], PILLOW), in_pillow=False),
        "transfer": lambda at: host.to(device, non_blocking=True),
    }[stage]

    def work():
        for at in range(len(paths)):
            step(at)
        devices.synchronize(device)

    timed(benchmark, work, len(paths))
