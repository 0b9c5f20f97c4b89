"""Load one batch of a DetectionDataset: decode each picture once, then compose every image from them."""

from __future__ import annotations

import math
import weakref
from collections import deque
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.utils.data import Subset

from .. import seeds
from ..datasets.jobs import Job, Loaded, Progress, Task
from ..errors import BadImageError, Skipped
from ..options import Options
from ..stores.pixel_store import PixelStore
from ..transforms.normalise import as_array
from .batch import DetectionBatch
from .dataset import DetectionDataset

SPARE_BUFFERS = 4
USUAL_COVER = 2 / 3  # the share of a square that a photo fills


def is_detection(dataset: Any, options: Options) -> bool:
    """Whether DetectionJob serves this dataset. With the user's own items or collate_fn, it is loaded as any other."""
    while type(dataset) is Subset:
        dataset = dataset.dataset
    return not options.collate_fn and getattr(type(dataset), "__getitem__", None) is DetectionDataset.__getitem__


class DetectionJob(Job):
    """Its data is (images, boxes, classes, batch_index, placements). The last is NumPy's, so it stays on the host."""

    def __init__(self, dataset: Any, options: Options) -> None:
        from .decode import Pictures

        super().__init__(dataset, options)
        self.draws = False
        self._subsets = []
        while type(dataset) is Subset:
            self._subsets.append(dataset.indices)
            dataset = dataset.dataset
        self.whole: DetectionDataset = dataset
        self.preprocess = self.whole.preprocess
        self.pictures = Pictures(self.preprocess, options.decoder)
        self._buffers = _Buffers()
        self._epoch = {"augment": self.whole._augment_now()}  # shared with this job's twins

    def settings(self) -> list[Any]:
        """Asked for as an epoch starts, so a change of augmentation waits for one, and then reaches every worker."""
        if self.whole.preprocess != self.preprocess:
            raise ValueError("The dataset's preprocess has changed since this loader was made. Make another.")
        self._epoch["augment"] = self.whole._augment_now()
        return [self.whole.augment, self.whole.mosaic, self.whole.paths]

    def load(self, task: Task, progress: Progress, *, alone: bool) -> Loaded:
        from .compose import compose
        from .paint import own_threads

        pictures, objects, bad = [], [], {}
        with own_threads():
            for at, index in enumerate(task.indices):
                progress(at)
                try:
                    theirs = self.whole.objects(self._in_whole(index))
                    pictures.append(self.pictures.get(self.name(index)))
                    objects.append(theirs)
                except BadImageError as error:
                    bad[at] = Skipped(error.path, error.reason)
            loaded = Loaded.of(task, None, bad)
            if not pictures:
                return loaded
            images = self._new_images(len(pictures))
            drawn = [seeds.sample_seed(self.seed, task.epoch, index) for index in loaded.indices]
            targets = compose(pictures, objects, self.preprocess, self._epoch["augment"], drawn, as_array(images))
        return loaded._replace(data=(images, *targets))

    def use_store(self, open_store: Callable[[str, int], PixelStore]) -> PixelStore:
        """For `pixel-cache`. Pictures are stored before any augmentation, so the batches are those of other loaders."""
        (height, width), preprocess = self.preprocess.size, self.preprocess
        recipe = f"detection, within {height} x {width}, {preprocess.interpolation}, exif={preprocess.exif}"
        self.pictures.store = open_store(recipe, round(len(self.dataset) * 3 * height * width * USUAL_COVER))
        return self.pictures.store

    def raw(self) -> DetectionJob:
        twin = copy(self)
        twin.preprocess = replace(self.preprocess, mean=(0, 0, 0), std=(1, 1, 1), dtype=torch.uint8)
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

    def _new_images(self, count: int) -> torch.Tensor:
        dtype, size = self.preprocess.dtype, self.preprocess.size
        flat = torch.frombuffer(self._buffers.lend(count * 3 * math.prod(size) * dtype.itemsize), dtype=dtype)
        if self.preprocess.memory_format == torch.channels_last:
            return flat.view(count, *size, 3).permute(0, 3, 1, 2)
        return flat.view(count, 3, *size)


class _Buffers:
    """Memory that comes back once nothing refers to the array that was lent, which spares a batch its page faults."""

    def __init__(self) -> None:
        self._free: deque[np.ndarray] = deque(maxlen=SPARE_BUFFERS)

    def lend(self, length: int) -> np.ndarray:
        try:
            block = self._free.pop()
        except IndexError:
            block = np.empty(0, np.uint8)
        if len(block) < length:
            block = np.empty(length, np.uint8)
        view = block[:length]
        weakref.finalize(view, self._free.append, block).atexit = False
        return view

    def __reduce__(self) -> tuple[Any, ...]:
        return _Buffers, ()
