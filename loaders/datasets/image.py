"""A folder or list of images as a torch Dataset."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from PIL import Image
from torch.utils.data import Dataset

from .. import decoders, seeds
from ..decoders import any_format
from ..sources import files
from ..transforms.augment import Augment
from ..transforms.preprocess import Preprocess


class ImageDataset(Dataset[tuple[Any, int]]):
    """A list of (image, label) pairs, read from files on demand. It also works inside a plain DataLoader.

    Args:
        source: a folder, a list of paths, or a text file with one path on each line. A folder's subfolders are its
            classes, in sorted order; every other image has the label -1.
        preprocess: how pictures become tensors.
        augment: random crops and flips, on top of `preprocess`.
        transform: your own callable on the upright RGB PIL image, in place of the other two.

    Attributes:
        paths: each image's path.
        labels: each image's label, as a NumPy array. You may assign your own whole numbers.
        classes: each label's folder name.
    """

    def __init__(
        self,
        source: files.Source,
        preprocess: Preprocess | None = None,
        *,
        augment: Augment | None = None,
        transform: Callable[[Image.Image], Any] | None = None,
    ) -> None:
        if not isinstance(preprocess, Preprocess | None):
            raise TypeError(f"preprocess must be a Preprocess, not {preprocess!r}. Pass a callable as transform=.")
        if not isinstance(augment, Augment | None):
            raise TypeError(f"augment must be an Augment, not {augment!r}. Pass a callable as transform=.")
        if transform is not None and (preprocess or augment):
            raise ValueError("transform takes the place of preprocess and augment. Give one or the other.")
        if augment and not preprocess:
            raise ValueError("augment needs a preprocess, which gives the output's size.")
        self.paths, self.labels, self.classes = files.find(source)
        self.preprocess = preprocess
        self.augment = augment
        self.transform = transform

    @property
    def labels(self) -> np.ndarray:
        return self._labels

    @labels.setter
    def labels(self, labels: ArrayLike) -> None:
        array = np.asarray(labels)
        if array.shape != (len(self),) or array.dtype.kind not in "iub":
            raise ValueError(
                f"labels must be {len(self)} whole numbers, one for each image, not {array.dtype} {list(array.shape)}."
            )
        self._labels = array.astype(np.int64, copy=False)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        path, label = self.paths[index], int(self.labels[index])
        if self.preprocess is None:
            image = any_format.decode(path, any_format.read(path))
            return image if self.transform is None else self.transform(image), label
        seed = seeds.current.get()
        if seed is None:  # outside our loaders, draw as torchvision's transforms do
            seed = int(torch.randint(2**62, ())) if self.augment else 0
        return decoders.decoder_for(decoders.chosen.get(), self.preprocess, self.augment).tensor(path, seed), label
