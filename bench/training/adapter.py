"""Our data set and loader, with the attributes that Ultralytics' trainer expects of its own."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import fields
from functools import cached_property
from typing import Any

import numpy as np
import torch

from loaders import BadImageError, DetectionAugment, DetectionDataset, Loader, Preprocess
from loaders.internals import Paths

from .batches import as_ultralytics

# Training options that change the batches in ways that our loader does not have.
UNSUPPORTED = ("degrees", "shear", "perspective", "mixup", "cutmix", "copy_paste", "bgr", "rect", "augmentations")


def augment_of(arguments: Any) -> DetectionAugment:
    """From the trainer's arguments. One that we would have to ignore is refused."""
    if arguments.task != "detect":
        raise ValueError(f"bench.yolo.Trainer trains detectors, not models for the task {arguments.task}.")
    if used := [name for name in UNSUPPORTED if getattr(arguments, name, None)]:
        raise ValueError(f"bench.yolo.Trainer cannot train with {', '.join(used)}. Leave that out, or the trainer.")
    return DetectionAugment(**{field.name: getattr(arguments, field.name) for field in fields(DetectionAugment)})


class TrainingSet(DetectionDataset):
    """With the trainer's `fraction`, `classes` and `single_cls`."""

    def __init__(self, source: str | list[str], arguments: Any, classes: list[str], fraction: float) -> None:
        pixels = Preprocess(arguments.imgsz, fit="letterbox", dtype=torch.uint8)
        super().__init__(source, pixels, augment=augment_of(arguments))
        self.classes = classes
        self.paths = Paths(self.paths[: fraction if isinstance(fraction, int) else max(1, round(len(self) * fraction))])
        self._wanted, self._single = arguments.classes, arguments.single_cls

    def objects(self, index: int) -> np.ndarray:
        rows = self._objects(index, None if self._single else len(self.classes))
        if self._wanted is not None:
            rows = rows[np.isin(rows[:, 0], self._wanted)]
        if self._single:
            rows[:, 0] = 0
        return rows

    @cached_property
    def labels(self) -> list[dict[str, np.ndarray]]:
        """For the trainer's plots, class weights and limit on detections."""
        labels = []
        for index in range(len(self)):
            try:
                rows = self.objects(index)
            except BadImageError:  # the loader reports it
                rows = np.zeros((0, 5), np.float32)
            labels.append({"cls": rows[:, :1], "bboxes": rows[:, 1:]})
        return labels


class _Share:
    """In a sampler's place: the loader itself shuffles and shards."""

    def __init__(self, images: int) -> None:
        self._images = images

    def __len__(self) -> int:
        return self._images

    def set_epoch(self, epoch: int) -> None:
        """TrainingLoader asks the trainer for the epoch, which only under DDP would be passed here."""


class TrainingLoader:
    def __init__(self, loader: Loader, share: int, *, epoch: Callable[[], int], warn: Callable[[str], None]) -> None:
        self._loader, self._epoch, self._warn = loader, epoch, warn
        self._reported = 0
        self.dataset, self.batch_size, self.num_workers = loader.dataset, loader.batch_size, loader.num_workers
        self.sampler = _Share(share)
        self.drop_last = len(loader) * loader.batch_size < share

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        # As a generator it starts nothing until a batch is asked for: the trainer calls iter() and then closes mosaic.
        self._loader.set_epoch(self._epoch())
        steps = 0
        for batch in self._loader:
            steps += 1
            yield as_ultralytics(batch)
        for path, reason in self._loader.skipped[self._reported :]:
            self._warn(f"Left out of training: {path}: {reason}.")
            self._reported += 1
        if not steps:
            raise ValueError("No training image can be loaded.")

    def reset(self) -> None:
        """Called when mosaic closes. Nothing is loaded ahead of an epoch's start, so there is nothing to throw away."""

    def close(self) -> None:
        self._loader.close()
