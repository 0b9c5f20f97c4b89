"""Time one epoch for each line that comes in, with whichever `loaders` Python finds. Run by test_earlier_release.py.

Usage: epochs.py CASE FOLDER. FOLDER has the photos' paths in paths.txt, and the same photos in containers.
"""

import sys
import tempfile
import time
from pathlib import Path

import torch

import loaders
from bench import recipes

CASE, FOLDER = sys.argv[1], Path(sys.argv[2])
STRATEGY, _, WORK = CASE.partition(" ")
PATHS = (FOLDER / "paths.txt").read_text().splitlines()
CROPS = loaders.Augment(crop_scale=(0.08, 1), flip=True)


def dataset():
    if WORK in recipes.PRESETS:
        return loaders.ImageDataset(
            PATHS[: 240 if WORK == "dino" else None], transform=loaders.compile(getattr(recipes, WORK)())
        )
    source = FOLDER / f"photos.{WORK}" if WORK in ("tar", "zip", "parquet") else PATHS
    source = (FOLDER / "camera.txt").read_text().splitlines() if WORK in ("camera", "draft") else source
    options = {"letterbox": {"fit": "letterbox"}, "draft": {"draft": True}}.get(WORK, {})
    return loaders.ImageDataset(source, loaders.Preprocess(256, **options), augment=CROPS if WORK == "crops" else None)


def epoch(loader, cache):
    if WORK == "cold":
        with tempfile.TemporaryDirectory(dir=FOLDER) as empty, create(empty) as loader:
            return timed(loader if cache is None else loaders.FeatureCache(empty, MODEL).encode(loader))
    return timed(loader if cache is None else cache.encode(loader))


def timed(batches):
    start = time.perf_counter()
    return sum(len(batch.paths) for batch in batches) / (time.perf_counter() - start)


def create(directory):
    options = {"cache_dir": directory} if STRATEGY == "pixel-cache" else {}
    name = "threads" if STRATEGY == "feature-cache" else STRATEGY
    return loaders.create(name, dataset(), batch_size=16, num_workers=2, shuffle=True, seed=0, **options)


class Corner(torch.nn.Module):
    """Features that cost nothing."""

    def forward(self, images):
        return images[:, :, :16, :16].flatten(1)


MODEL = Corner().eval()
torch.set_num_threads(1)
with tempfile.TemporaryDirectory(dir=FOLDER) as directory, create(directory) as loader:
    cache = loaders.FeatureCache(directory, MODEL) if STRATEGY == "feature-cache" else None
    for _ in sys.stdin:
        print(epoch(loader, cache), flush=True)
