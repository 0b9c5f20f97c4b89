"""Load one batch of a DetectionDataset: decode each picture once, then compose every image from them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from copy import copy
from typing import Any

import numpy as np
import torch

from ..contracts import Filled, Loaded, Progress, Task
from ..datasets.jobs import Job
from ..datasets.wrappers import Numbering, parts_of
from ..errors import BadImageError, skipped_for
from ..options import Options
from ..pipeline.levels import Normalise
from ..pipeline.readers.preprocess import pipeline_of
from ..stores import keys
from ..stores.pixel_store import OpenStore, PixelStore
from .batch import DetectionBatch
from .dataset import DetectionDataset

USUAL_COVER = 2 / 3  # the share of a square that a photo fills


def is_detection(dataset: Any, options: Options) -> bool:
    """Whether DetectionJob serves this dataset. With the user's own items or collate_fn, it is loaded as any other."""
    part, *others = parts_of(dataset)
    is_ours = getattr(type(part), "__getitem__", None) is DetectionDataset.__getitem__
    return is_ours and not (others or options.collate_fn) and Numbering.of(dataset) is not None


class DetectionJob(Job):
    """Its data is (images, boxes, classes, batch_index, placements). The last is NumPy's, so it stays on the host."""

    divisible = False  # a mosaic takes its partners from the whole batch

    def __init__(self, dataset: Any, options: Options) -> None:
        from .decode import Pictures

        super().__init__(dataset, options)
        self.draws = False
        numbering = Numbering.of(dataset)
        assert numbering
        self._numbering, (self.whole,) = numbering, numbering.parts
        self._preprocess = self.whole.preprocess
        self.outputs = pipeline_of(self._preprocess).outputs
        self.pictures = Pictures(self._preprocess, options.decoder)
        self._epoch = {"augment": self.whole._augment_now()}  # shared with this job's twins

    @property
    def normalise(self) -> Normalise | None:
        return pipeline_of(self._preprocess).normalise

    def is_outdated(self) -> bool:
        return not self._numbering.is_same_as(Numbering.of(self.dataset))

    def settings(self) -> list[Any]:
        """Asked for as an epoch starts, so a change of augmentation waits for one, and then reaches every worker."""
        if self.whole.preprocess != self._preprocess:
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
            return Filled(
                bad, compose(pictures, objects, self._preprocess, augment, drawn, places) if pictures else None
            )

    def assemble(self, outputs: Sequence[torch.Tensor], indices: list[Any], rest: Any) -> tuple[Any, ...]:
        return *outputs, *map(torch.from_numpy, rest[:-1]), rest.placements

    def use_store(self, open_store: OpenStore, options: Options) -> list[PixelStore]:
        """Pictures are stored before any augmentation, so the batches are those of other loaders."""
        title = f"detection, within {keys.pixel_words(self._preprocess, fit=None, draft=None)}"
        expected_bytes = round(len(self.dataset) * math.prod(self.outputs[0].shape) * USUAL_COVER)
        self.pictures.store = open_store(title, expected_bytes)
        return [self.pictures.store]

    def raw(self) -> DetectionJob:
        twin = copy(self)
        twin.outputs = (self.outputs[0]._replace(dtype=torch.uint8),)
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
        return int(self._numbering.numbers_of(index))
