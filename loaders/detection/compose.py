"""Make output images, with their boxes, from the pictures of one batch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from .. import native
from ..pipeline.image_type import PILLOW
from ..pipeline.lazy_image import LazyImage, write
from ..pipeline.preprocess import Preprocess
from ..pipeline.readers.preprocess import pipeline_of
from ..pipeline.source_image import SourceImage
from ..stores.pixel_store import Stored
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
    preprocess: Preprocess,
    augment: DetectionAugment | None,
    seeds: Sequence[int],
    out: Sequence[np.ndarray],
) -> Targets:
    """For each seed, write the image of the picture of that number into `out`, arrays as `as_array` gives."""
    pixels, size = [picture.pixels for picture in pictures], preprocess.size
    shapes = [each.shape for each in pixels]
    is_plain = out[0].dtype == np.uint8 and out[0].flags.c_contiguous
    canvas, planes = np.empty((*size, 3), np.uint8), np.empty((3, *size), np.uint8)
    scenes, placements = [], []
    for own, seed in enumerate(seeds):
        drawn = scene.draw(augment, seed, own, shapes, size) if augment else scene.letterbox(own, shapes[own], size)
        paint(drawn, pixels, canvas)
        # One split of the whole image is many times faster than one for each tile, whose rows are not aligned.
        cv2.split(canvas, list(out[own] if is_plain else planes))
        if not is_plain:
            _write_values(planes, preprocess, out[own])
        (height, width), (h, w, _), (_, rows, columns) = pictures[own].size, shapes[own], drawn.tiles[0]
        gains = columns.gain * w / width, rows.gain * h / height
        placements.append((height, width, *gains, columns.offset, rows.offset))
        scenes.append(drawn)
    boxes, classes, batch_index = scene.place_objects(scenes, objects, shapes, size, clip=bool(augment))
    return Targets(boxes, classes, batch_index, np.array(placements))


def _write_values(planes: np.ndarray, preprocess: Preprocess, out: np.ndarray) -> None:
    image = LazyImage(SourceImage.of_pixels(planes.transpose(1, 2, 0), PILLOW))
    image.source.in_pillow, image.image_type = not native.kernel, pipeline_of(preprocess).ends[0].image_type
    write(0, [image], [out[None]])
