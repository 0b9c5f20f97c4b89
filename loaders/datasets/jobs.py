"""What it means to load one list of indices, for each kind of dataset. Strategies decide only who does it, and when."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import UnidentifiedImageError
from torch.utils.data import IterableDataset, Subset, default_collate
from torchvision.datasets import DatasetFolder

from .. import decoders, seeds
from ..batch import Batch
from ..decoders import DECODERS, Decoder
from ..errors import BadImageError, Skipped, is_shortage
from ..options import Options
from ..transforms.preprocess import Preprocess
from .image import ImageDataset
from .unwrap import layers

# Told the position in the task of each sample before it is loaded, so that an error can name a stuck file.
Progress = Callable[[int], None]


class Task(NamedTuple):
    indices: list[Any]
    epoch: int


class Loaded(NamedTuple):
    """The answer to a Task. `data` holds the samples of `indices`, and is None if all were bad."""

    indices: list[Any]
    data: Any
    bad: dict[int, Skipped]  # by position in the task

    @classmethod
    def of(cls, task: Task, data: Any, bad: dict[int, Skipped]) -> Loaded:
        return cls([index for at, index in enumerate(task.indices) if at not in bad], data, bad)


class Job:
    """Any map-style Dataset: its samples, collated. A job is shared between threads and sent to processes."""

    def __init__(self, dataset: Any, options: Options) -> None:
        self.dataset = dataset
        self.seed = options.seed
        self.collate = options.collate_fn or default_collate
        # Whether the user's code runs, and may draw from the global generators.
        self.draws = True
        self._decoder_name = options.decoder
        self._skips = options.on_error == "skip"
        self._batched = hasattr(dataset, "__getitems__") and type(dataset) is not Subset and not self._skips

    def settings(self) -> list[Any]:
        """Workers hold copies of the dataset, so they start afresh once any of these is another object."""
        return [value for layer in layers(self.dataset) for value in layer.values()] if self.draws else []

    def task(self, indices: list[Any], epoch: int) -> Task:
        return Task(indices, epoch)

    def load(self, task: Task, progress: Progress, *, alone: bool) -> Loaded:
        """`alone` says that no other thread is loading, so the global generators may be seeded for each sample."""
        generators = seeds.private_generators(self.dataset) if alone and self.draws else None
        samples: Any = []
        bad = {}
        for at, index in enumerate(task.indices[:1] if self._batched else task.indices):
            progress(at)
            seed = seeds.sample_seed(self.seed, task.epoch, index)
            if generators is not None:
                seeds.seed_globals(seed)
                for generator in generators:
                    generator.set_random_seed(seed >> 32)
            try:
                if self._batched:  # its answer need not be a list
                    return Loaded(task.indices, self.collate(self.dataset.__getitems__(task.indices)), {})
                samples.append(self.sample(index, seed))
            except BadImageError as error:
                bad[at] = Skipped(error.path, error.reason)
            except OSError as error:
                # Pillow's errors do not name the file. Any other keeps its type, unless it is to be skipped.
                from_pillow = type(error) in (OSError, UnidentifiedImageError) and error.errno is None
                if is_shortage(error) or self._batched or not (self._skips or from_pillow):
                    raise
                bad[at] = Skipped(str(error.filename or self.name(index)), str(error))
        return Loaded.of(task, self.collate(samples) if samples else None, bad)

    def sample(self, index: Any, seed: int) -> Any:
        token, other = seeds.current.set(seed), decoders.chosen.set(self._decoder_name)
        try:
            return self.dataset[index]
        finally:
            seeds.current.reset(token)
            decoders.chosen.reset(other)

    def raw(self) -> Job:
        """This job, or a twin whose data begins with uint8 images, for the device to normalise by `self.preprocess`."""
        return self

    def batch(self, loaded: Loaded) -> Any:
        """What the user gets."""
        return loaded.data

    def name(self, index: Any) -> str:
        """The sample's path, where the dataset is one that we know."""
        dataset = self.dataset
        while isinstance(dataset, Subset):
            index = dataset.indices[index]
            dataset = dataset.dataset
        if isinstance(dataset, ImageDataset):
            return dataset.paths[index]
        return str(dataset.samples[index][0]) if isinstance(dataset, DatasetFolder) else f"sample {index}"


class ImageJob(Job):
    """An ImageDataset with the user's transform. Its data is (images, labels)."""

    def batch(self, loaded: Loaded) -> Batch:
        images, labels = loaded.data
        return Batch(images, labels, *self.origin(loaded.indices))

    def origin(self, indices: list[int]) -> tuple[torch.Tensor, list[str]]:
        return torch.from_numpy(np.array(indices, np.int64)), [self.dataset.paths[index] for index in indices]

    def labels(self, indices: list[int]) -> torch.Tensor:
        return torch.from_numpy(self.dataset.labels[indices])


class PixelJob(ImageJob):
    """An ImageDataset with a Preprocess. The output's shape is known, so workers can write straight into the batch."""

    def __init__(self, dataset: ImageDataset, options: Options, preprocess: Preprocess) -> None:
        super().__init__(dataset, options)
        self.preprocess = preprocess
        self.decoder: Decoder = DECODERS[options.decoder](preprocess, dataset.augment)
        self.collate = self._stack
        self.draws = False
        self._made_with = dataset.preprocess, dataset.augment
        self.image_bytes = 3 * preprocess.size[0] * preprocess.size[1] * preprocess.dtype.itemsize

    def settings(self) -> list[Any]:
        if (self.dataset.preprocess, self.dataset.augment) != self._made_with:
            raise ValueError(
                "The dataset's preprocess or augment has changed since this loader was made. Make another."
            )
        return [self.dataset.paths, self.dataset.labels]

    def sample(self, index: int, seed: int) -> tuple[torch.Tensor, int]:
        return self.decoder.tensor(self.dataset.paths[index], seed), int(self.dataset.labels[index])

    def raw(self) -> PixelJob:
        twin = copy(self)
        twin.preprocess = replace(self.preprocess, mean=(0, 0, 0), std=(1, 1, 1), dtype=torch.uint8)
        twin.decoder = type(self.decoder)(twin.preprocess, self.dataset.augment)  # type: ignore[call-arg]
        twin.collate = twin._stack
        twin.image_bytes = self.image_bytes // self.preprocess.dtype.itemsize
        return twin

    def fill(self, task: Task, memory: np.ndarray, progress: Progress) -> dict[int, Skipped]:
        """Write the task's images into `memory`, one after another. A bad file's place is left as it was."""
        images = self._images(memory[: len(task.indices) * self.image_bytes])
        bad = {}
        paths = [self.dataset.paths[index] for index in task.indices]
        with getattr(self.decoder, "expecting", nullcontext)(paths):
            for at, (index, path) in enumerate(zip(task.indices, paths, strict=True)):
                progress(at)
                seed = seeds.sample_seed(self.seed, task.epoch, index) if self.dataset.augment else 0
                try:
                    self.decoder.fill(path, seed, images[at])
                except BadImageError as error:
                    bad[at] = Skipped(error.path, error.reason)
        return bad

    def wrap(self, memory: np.ndarray, indices: list[int]) -> tuple[torch.Tensor, torch.Tensor]:
        """The data for images that `fill` wrote. The tensor, and every view of it, keeps `memory` itself alive."""
        flat = torch.frombuffer(memory, dtype=self.preprocess.dtype)
        if self.preprocess.memory_format == torch.channels_last:
            return flat.view(-1, *self.preprocess.size, 3).permute(0, 3, 1, 2), self.labels(indices)
        return flat.view(-1, 3, *self.preprocess.size), self.labels(indices)

    def _images(self, memory: np.ndarray) -> np.ndarray:
        values = memory.view({1: np.uint8, 2: np.int16, 4: np.float32}[self.preprocess.dtype.itemsize])
        if self.preprocess.memory_format == torch.channels_last:
            return values.reshape(-1, *self.preprocess.size, 3).transpose(0, 3, 1, 2)
        return values.reshape(-1, 3, *self.preprocess.size)

    def _stack(self, samples: Sequence[Any]) -> tuple[torch.Tensor, torch.Tensor]:
        images, labels = default_collate(list(samples))
        return images.contiguous(memory_format=self.preprocess.memory_format), labels


def job_for(dataset: Any, options: Options) -> Job:
    map_style = hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__")
    if not map_style or isinstance(dataset, str | IterableDataset):
        raise TypeError(
            f"A loader needs a map-style dataset, such as ImageDataset(folder, ...), not {type(dataset).__name__}."
        )
    if options.collate_fn or type(dataset).__getitem__ is not ImageDataset.__getitem__:
        return Job(dataset, options)
    if dataset.preprocess:
        return PixelJob(dataset, options, dataset.preprocess)
    if dataset.transform is None:
        raise ValueError("PIL images cannot be stacked. Give the ImageDataset a preprocess or a transform.")
    return ImageJob(dataset, options)
