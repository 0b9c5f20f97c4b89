"""Make output images, with their boxes, from the pictures of one batch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch

from ..codecs.resize import Resizer
from ..stores.pixel_store import Stored
from ..pipeline.recipe import Recipe
from . import scene
from .augment import DetectionAugment
from .paint import paint


class Targets(NamedTuple):
    boxes: np.ndarray
    classes: np.ndarray
    batch_index: np.ndarray
    placements: np.ndarray  # [N, 6]: each original's height and width, its gains in x and y, and its offsets


def compose(
    pictures: Sequence[Stored],
    objects: Sequence[np.ndarray],
    recipe: Recipe,
    augment: DetectionAugment | None,
    seeds: Sequence[int],
    out: Sequence[np.ndarray],
) -> Targets:
    """For each seed, write the image of the picture of that number into `out`, arrays as `as_array` gives."""
    pixels, size = [picture.pixels for picture in pictures], recipe.resize.size
    shapes = [each.shape for each in pixels]
    plain = recipe.output.dtype == torch.uint8 and recipe.output.memory_format == torch.contiguous_format
    resizer = None if plain else Resizer(recipe)
    canvas, planes = np.empty((*size, 3), np.uint8), np.empty((3, *size), np.uint8)
    scenes, placements = [], []
    for own, seed in enumerate(seeds):
        drawn = scene.draw(augment, seed, own, shapes, size) if augment else scene.letterbox(own, shapes[own], size)
        paint(drawn, pixels, canvas)
        # One split of the whole image is many times faster than one for each tile, whose rows are not aligned.
        cv2.split(canvas, list(planes if resizer else out[own]))
        if resizer:
            resizer.normalise(planes, out[own])
        (height, width), (h, w, _), (_, rows, columns) = pictures[own].size, shapes[own], drawn.tiles[0]
        gains = columns.gain * w / width, rows.gain * h / height
        placements.append((height, width, *gains, columns.offset, rows.offset))
        scenes.append(drawn)
    boxes, classes, batch_index = scene.place_objects(scenes, objects, shapes, size, clip=bool(augment))
    return Targets(boxes, classes, batch_index, np.array(placements))
