"""Load one batch of a DetectionDataset: decode each picture once, then compose every image from them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from copy import copy
from typing import Any

import numpy as np
import torch
from torch.utils.data import Subset

from ..contracts import Filled, Loaded, Progress, Task
from ..datasets.jobs import Job
from ..errors import BadImageError, skipped_for
from ..options import Options
from ..stores.pixel_store import OpenStore, PixelStore
from ..pipeline.recipe import Recipe
from .batch import DetectionBatch
from .dataset import DetectionDataset

USUAL_COVER = 2 / 3  # the share of a square that a photo fills


def is_detection(dataset: Any, options: Options) -> bool:
    """Whether DetectionJob serves this dataset. With the user's own items or collate_fn, it is loaded as any other."""
    while type(dataset) is Subset:
        dataset = dataset.dataset
    return not options.collate_fn and getattr(type(dataset), "__getitem__", None) is DetectionDataset.__getitem__


class DetectionJob(Job):
    """Its data is (images, boxes, classes, batch_index, placements). The last is NumPy's, so it stays on the host."""

    divisible = False  # a mosaic takes its partners from the whole batch

    def __init__(self, dataset: Any, options: Options) -> None:
        from .decode import Pictures

        super().__init__(dataset, options)
        self.draws = False
        self.whole, self._subsets = _unwrapped(dataset)
        self._made_with = self.whole.preprocess
        self.recipes = [Recipe.of(self.whole.preprocess)]
        self.outputs = (self.recipe.output,)
        self.pictures = Pictures(self.recipe, options.decoder)
        self._epoch = {"augment": self.whole._augment_now()}  # shared with this job's twins

    @property
    def recipe(self) -> Recipe:
        return self.recipes[0]

    def is_outdated(self) -> bool:
        whole, subsets = _unwrapped(self.dataset)
        return whole is not self.whole or subsets != self._subsets

    def settings(self) -> list[Any]:
        """Asked for as an epoch starts, so a change of augmentation waits for one, and then reaches every worker."""
        if self.whole.preprocess != self._made_with:
            raise ValueError("The dataset's preprocess has changed since this loader was made. Make another.")
        self._epoch["augment"] = self.whole._augment_now()
        return [self.whole.augment, self.whole.mosaic, self.whole.paths]

    def load(self, task: Task, progress: Progress, *, alone: bool) -> Loaded:
        return self._load_in_place(task, progress)

    def fill(self, task: Task, outputs: Sequence[np.ndarray], progress: Progress) -> Filled:
        from .compose import compose
        from .paint import own_threads

        pictures, objects, drawn, places, bad = [], [], [], [], {}
        seeds = task.seeds(self.seed)
        with own_threads():
            for at, index in enumerate(task.indices):
                progress(at)
                try:
                    theirs = self.whole.objects(self._in_whole(index))
                    pictures.append(self.pictures.get(self.whole._item(self._in_whole(index))))
                except BadImageError as error:
                    bad[at] = skipped_for(error)
                    continue
                objects.append(theirs)
                drawn.append(seeds[at])
                places.append(outputs[0][at])
            augment = self._epoch["augment"]
            return Filled(bad, compose(pictures, objects, self.recipe, augment, drawn, places) if pictures else None)

    def assemble(self, outputs: Sequence[torch.Tensor], indices: list[Any], rest: Any) -> tuple[Any, ...]:
        return *outputs, *map(torch.from_numpy, rest[:-1]), rest.placements

    def use_store(self, open_store: OpenStore, options: Options) -> list[PixelStore]:
        """Pictures are stored before any augmentation, so the batches are those of other loaders."""
        title = f"detection, within {self.recipe.describe_pixels(fit=None, draft=None)}"
        expected_bytes = round(len(self.dataset) * math.prod(self.recipe.output.shape) * USUAL_COVER)
        self.pictures.store = open_store(title, expected_bytes)
        return [self.pictures.store]

    def raw(self) -> DetectionJob:
        twin = copy(self)
        twin.recipes = [self.recipe.as_bytes()]
        twin.outputs = (twin.recipe.output,)
        return twin

    def batch(self, loaded: Loaded) -> DetectionBatch:
        images, boxes, classes, batch_index, placements = loaded.data
        shapes = torch.from_numpy(placements[:, :2].astype(np.int64))
        gains, offsets = (torch.from_numpy(placements[:, at : at + 2].astype(np.float32)) for at in (2, 4))
        indices, paths = torch.from_numpy(np.array(loaded.indices, np.int64)), list(map(self.name, loaded.indices))
        return DetectionBatch(images, boxes, classes, batch_index, shapes, gains, offsets, indices, paths)

    def name(self, index: Any) -> str:
        return self.whole.paths[self._in_whole(index)]

    def _in_whole(self, index: int) -> int:
        for indices in self._subsets:
            index = int(indices[index])
        return index


def _unwrapped(dataset: Any) -> tuple[DetectionDataset, list[list[int]]]:
    """The data set within any Subsets, and a copy of their indices, from the outside in."""
    subsets = []
    while type(dataset) is Subset:
        indices: Any = dataset.indices
        subsets.append(indices.tolist() if hasattr(indices, "tolist") else list(indices))
        dataset = dataset.dataset
    return dataset, subsets
