"""Encode a few saved images again. No digest sees all that an encoder reads, but its output shows any change."""

from __future__ import annotations

import random
from collections.abc import Callable
from functools import partial

import numpy as np
import torch

import loaders
from loaders.internals import comparison, earlier_images

from .parts import Part

SAMPLES = 4


def still_holds(
    done: list[Part],
    load: Callable[[list[int]], loaders.Loader],
    encode: comparison.Run,
    precision: torch.dtype,
    batch_size: int,
) -> bool:
    """`load` gives a loader with one batch of these indices, and `encode` gives features as they are saved."""
    saved = [(part, receipt) for part in done if (receipt := part.receipt()) and receipt.size]
    count, draw = min(SAMPLES, batch_size), random.Random()
    stored, devices = {}, set()
    for number in range(count if saved else 0):  # from all over the data set, and others in every run
        part, receipt = saved[int((number + draw.random()) * len(saved) / count)]
        kept = part.kept(receipt.skipped)
        row = draw.randrange(len(kept))
        stored[kept[row]] = torch.from_numpy(np.array(np.load(part.file, mmap_mode="r")[row]))
        devices.add(receipt.device)
    if not stored:
        return True
    with load(list(stored)) as loader, torch.inference_mode():
        for batch in loader:
            rows, images = [stored[index] for index in batch.indices.tolist()], batch.images
            on_cpu = images.is_cpu and devices <= {"cpu", None}
            tolerance = comparison.rounding([precision, rows[0].dtype], on_cpu=on_cpu)
            earlier = partial(earlier_images, loader, batch.indices.tolist())
            return comparison.are_same(rows, encode(images.clone()), images, encode, tolerance, batch_size, earlier)
    return True
