"""A YOLO data set as a torch Dataset."""

from __future__ import annotations

import importlib.util
import os
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from random import Random

import numpy as np
import torch
from torch.utils.data import Dataset

from .. import current_sample
from ..contracts import as_array
from ..errors import BadImageError
from ..pipeline.preprocess import Preprocess
from ..sources import Location, refuse_table
from ..sources.local import LocalFile
from ..sources.paths import Paths
from . import data_yaml, labels
from .augment import DetectionAugment
from .label_files import Survey


class DetectionDataset(Dataset[tuple[torch.Tensor, torch.Tensor, torch.Tensor]]):
    """Letterboxed images with their boxes. A loader over it yields DetectionBatch; an item is (image, boxes, classes).

    Args:
        source: a data set's yaml; or a folder of images, a text file that lists them, or a list of any of those.
        preprocess: a Preprocess with fit="letterbox", or only the size, which gives floats from 0 to 1. Its `draft`
            is switched off: pictures are always decoded at full size.
        split: which of the yaml's splits to read: "train", "val" or "test". Only "test" may lack labels altogether,
            and it says that of any other source too.
        augment: a DetectionAugment, or True for its defaults.

    Attributes:
        paths: each image's path, sorted.
        classes: the yaml's names; empty without one.
        mosaic: set it to False to switch mosaic off, from the next epoch on.
    """

    _survey = Survey()  # for a pickle that has none

    def __init__(
        self,
        source: Location,
        preprocess: Preprocess | int = 640,
        *,
        split: str = "train",
        augment: DetectionAugment | bool | None = None,
    ) -> None:
        if importlib.util.find_spec("cv2") is None:
            raise ImportError("DetectionDataset needs OpenCV. Install it with: pip install 'loaderbench[opencv]'")
        preprocess = preprocess if isinstance(preprocess, Preprocess) else Preprocess(preprocess, fit="letterbox")
        self.preprocess = replace(preprocess, draft=False)
        if self.preprocess.fit != "letterbox":
            raise ValueError(f'Detection needs a Preprocess with fit="letterbox", not "{self.preprocess.fit}".')
        if not isinstance(augment, DetectionAugment | bool | None):
            raise TypeError(f"augment must be a DetectionAugment, or True for its defaults, not {augment!r}.")
        self.augment = DetectionAugment() if augment is True else augment or None
        self.mosaic = True
        self.classes: list[str] = []
        refuse_table(source)
        sources = [source] if isinstance(source, str | os.PathLike) else list(source)
        if is_yaml := len(sources) == 1 and data_yaml.is_yaml(sources[0]):
            described = data_yaml.describe(sources[0])
            sources, self.classes = [*described.sources(split)], described.classes
        elif split not in ("train", "test"):
            raise ValueError(f"split={split!r} chooses from a data set's yaml. Give one, or leave out split.")
        self.paths = Paths(data_yaml.find_images(sources))
        if not self.paths:
            raise ValueError(f"There are no images in {', '.join(map(str, sources)) or 'an empty list'}.")
        if split != "test":
            self._survey.refuse_unlabelled(self.paths, sources, for_training=is_yaml or bool(self.augment))
            if doubt := self._survey.doubt:
                warnings.warn(doubt, stacklevel=2)

    @property
    def paths(self) -> Sequence[str]:
        return self.__dict__["paths"]  # under the name that pickles have

    @paths.setter
    def paths(self, paths: Sequence[str]) -> None:
        self.__dict__["paths"], self._survey = paths, Survey.of(paths)

    def __len__(self) -> int:
        return len(self.paths)

    def objects(self, index: int) -> np.ndarray:
        """The image's label file, read now, as [K, 5] rows of class, cx, cy, w, h. A bad row raises BadImageError."""
        return self._objects(index, len(self.classes) or None)

    def _objects(self, index: int, classes: int | None) -> np.ndarray:
        had_labels = self._survey.had_labels(index + len(self) if index < 0 else index)
        return labels.read_objects(self.paths[index], classes, had_labels=had_labels)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """With no batch to take them from, a mosaic's partners come from the whole data set and are decoded for it."""
        from .compose import compose
        from .decode import Pictures

        augment, source = self._augment_now(), Pictures(self.preprocess, "native")
        objects, pictures = [self.objects(index)], [source.get(self._item(index))]
        keys = id(self), (self.paths[index], self.preprocess, augment)
        seed = current_sample.seed_for(keys) if augment else 0
        random = Random(seed + 1).random
        for partner in [int(random() * len(self)) for _ in range(3)] if augment and augment.mosaic else []:
            with suppress(BadImageError):  # it is reported when its own turn comes
                theirs = self.objects(partner)
                pictures.append(source.get(self._item(partner)))
                objects.append(theirs)
        image = torch.empty((3, *self.preprocess.size), dtype=self.preprocess.dtype, device="cpu")
        targets = compose(pictures, objects, self.preprocess, augment, [seed], [as_array(image)])
        return image, torch.from_numpy(targets.boxes), torch.from_numpy(targets.classes)

    def _item(self, index: int) -> LocalFile:
        return LocalFile(self.paths[index])

    def _augment_now(self) -> DetectionAugment | None:
        return replace(self.augment, mosaic=0) if self.augment and not self.mosaic else self.augment
