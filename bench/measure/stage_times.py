"""Where one image's time goes, on one core: reading, decoding, resizing and the move to the device."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from statistics import fmean
from typing import Any

import torch

from loaders import ImageDataset, Preprocess
from loaders.internals import DECODERS, Renderer, SeededDraws, as_array, decode_only, devices, item_at, pipeline_of

from ..system.pagecache import evict
from .recipe import TrainingRecipe
from .workload import TRAINING, Workload

MOST_IMAGES = 64
BUDGET_SECONDS = 1.5
TRIES = 2  # the faster try counts, since noise only ever adds time


def profile(workload: Workload, preprocess: Preprocess, device: torch.device) -> dict[str, dict[str, float]]:
    """Seconds for each decoder and stage. Resizing, with normalising, is the whole less reading and decoding."""
    pipeline, options = pipeline_of(preprocess, TRAINING if workload.augment else None), preprocess._decode_with()
    decoders = {name: Renderer(pipeline, options, name) for name in DECODERS}
    out = as_array(torch.zeros((1, 3, *preprocess.size), dtype=preprocess.dtype))
    samples: dict[str, dict[str, list[float]]] = {name: defaultdict(list) for name in decoders}
    end = time.perf_counter() + BUDGET_SECONDS
    for seed, path in enumerate(workload.paths[:MOST_IMAGES]):
        if workload.cold:
            evict([path])
        file = item_at(path)
        first_read = _seconds(file.read, tries=1)
        read, data = _seconds(file.read), file.read()
        for name, decoder in decoders.items():
            decode = _seconds(partial(decode_only, path, data, name, options))
            whole = _seconds(partial(_render, decoder, file, seed, out))
            samples[name]["read"].append(first_read if workload.cold else read)
            samples[name]["decode"].append(min(decode, whole))
            samples[name]["resize"].append(max(0.0, whole - read - decode))
        if time.perf_counter() > end:
            break
    stages = {name: {stage: fmean(times) for stage, times in found.items()} for name, found in samples.items()}
    if device.type != "cpu":  # DataLoader sends finished tensors, and the fast strategies send bytes
        stages["pillow"]["transfer"] = _transfer(preprocess.size, preprocess.dtype, device)
        stages["native"]["transfer"] = stages["turbo"]["transfer"] = _transfer(preprocess.size, torch.uint8, device)
    return stages


def of_recipe(workload: Workload, recipe: TrainingRecipe) -> dict[str, dict[str, float]]:
    """The transform is the whole less reading and decoding: the original after Pillow, and otherwise compiled."""
    samples: dict[str, dict[str, list[float]]] = {name: defaultdict(list) for name in ("pillow", "native")}
    options = Preprocess(1, value_range=workload.value_range)._decode_with()
    end = time.perf_counter() + BUDGET_SECONDS
    for path in workload.paths[:MOST_IMAGES]:
        if workload.cold:
            evict([path])
        file = item_at(path)
        first_read = _seconds(file.read, tries=1)
        read, data = _seconds(file.read), file.read()
        for name, transform in (("pillow", recipe.original), ("native", recipe.compiled)):
            decode = _seconds(partial(decode_only, path, data, name, options))
            # One try, since the faster of two would be the one that drew less work.
            alone = ImageDataset([path], transform=transform, value_range=workload.value_range)
            whole = _seconds(partial(alone.__getitem__, 0), tries=1)
            samples[name]["read"].append(first_read if workload.cold else read)
            samples[name]["decode"].append(min(decode, whole))
            samples[name]["transform"].append(max(0.0, whole - read - decode))
        if time.perf_counter() > end:
            break
    return {name: {stage: fmean(times) for stage, times in found.items()} for name, found in samples.items()}


def _render(renderer: Renderer, file: Any, seed: int, out: Any) -> None:
    renderer.fill([file], [SeededDraws(seed)], [out], int)


def _transfer(size: Sequence[int], dtype: torch.dtype, device: torch.device, batch: int = 16) -> float:
    images = torch.zeros((batch, 3, *size), dtype=dtype).pin_memory()

    def move() -> None:
        images.to(device, non_blocking=True)
        devices.synchronize(device)

    return _seconds(move, tries=5) / batch


def _seconds(work: Callable[[], Any], tries: int = TRIES) -> float:
    times = []
    for _ in range(tries):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)
