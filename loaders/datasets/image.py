"""A folder or list of images as a torch Dataset."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image
from torch.utils.data import Dataset

from .. import current_sample, sources
from ..compiler.transform import CompiledTransform
from ..decoders import DECODERS, Decoder, any_format
from ..sources.local import LocalFiles
from ..transforms.augment import Augment
from ..transforms.preprocess import Preprocess
from ..transforms.recipe import Recipe


class ImageDataset(Dataset[tuple[Any, int]]):
    """A list of (image, label) pairs, read from files on demand. It also works inside a plain DataLoader.

    Args:
        source: a folder, a list of paths, or a text file with one path on each line. A folder's subfolders are its
            classes, in sorted order; every other image has the label -1.
        preprocess: how pictures become tensors.
        augment: random crops and flips, on top of `preprocess`.
        transform: your own callable on the upright RGB PIL image, in place of the other two. `loaders.compile`
            makes a torchvision or timm pipeline several times faster.
        classes: the class names in label order, such as another split's `classes`. A subfolder that is not among
            them is an error.

    Attributes:
        paths: each image's path.
        labels: each image's label, as a NumPy array. You may assign your own whole numbers.
        classes: each label's folder name.
    """

    def __init__(
        self,
        source: sources.Location,
        preprocess: Preprocess | None = None,
        *,
        augment: Augment | None = None,
        transform: Callable[[Image.Image], Any] | None = None,
        classes: Iterable[str] | None = None,
    ) -> None:
        if not isinstance(preprocess, Preprocess | None):
            raise TypeError(f"preprocess must be a Preprocess, not {preprocess!r}. Pass a callable as transform=.")
        if not isinstance(augment, Augment | None):
            raise TypeError(f"augment must be an Augment, not {augment!r}. Pass a callable as transform=.")
        if transform is not None and (preprocess or augment):
            raise ValueError("transform takes the place of preprocess and augment. Give one or the other.")
        if augment and not preprocess:
            raise ValueError("augment needs a preprocess, which gives the output's size.")
        self._source, self.labels, self.classes, doubts = sources.find(source, classes)
        for doubt in doubts:
            warnings.warn(doubt, stacklevel=2)
        self.preprocess = preprocess
        self.augment = augment
        self.transform = transform

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if "paths" in state:  # pickled by release 0.1
            self.paths = self.__dict__.pop("paths")

    @property
    def paths(self) -> Sequence[str]:
        return self._source.names

    @paths.setter
    def paths(self, paths: Sequence[str]) -> None:
        self._source = LocalFiles(paths)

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
        item, label = self._source[index], int(self.labels[index])
        if self.preprocess is None and isinstance(self.transform, CompiledTransform):
            renderer = self.transform._renderer
            # Equal transforms over the same file, or one data set twice, must give different views.
            seed = current_sample.get(random=renderer.pipeline.is_random, keys=(id(self), item.name)).seed
            return renderer.tensor(item, seed), label
        if self.preprocess is None:
            image = any_format.decode(item.name, item.read())
            return image if self.transform is None else self.transform(image), label
        keys = id(self), (item.name, self.preprocess, self.augment)
        seed, decoder = current_sample.get(random=bool(self.augment), keys=keys)
        return _decoder(decoder, self.preprocess, self.augment).tensor(item, seed), label

    def _making(self) -> tuple[Any, ...]:
        """All that turns a file into an image."""
        return self.preprocess, self.augment, self.transform


@lru_cache(maxsize=32)
def _decoder(name: str, preprocess: Preprocess, augment: Augment | None) -> Decoder:
    return DECODERS[name](Recipe.of(preprocess, augment))
