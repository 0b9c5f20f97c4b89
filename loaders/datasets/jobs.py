"""A job loads one list of indices. Strategies decide only who runs it, and when."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import UnidentifiedImageError
from torch.utils.data import Subset, default_collate
from torchvision.datasets import DatasetFolder

from .. import seeds
from ..contracts import Filled, Loaded, Output, Progress, Task
from ..errors import BadImageError, OutageError, is_shortage, skipped_for
from ..options import Options
from ..sources.source import Source
from ..stores.pixel_store import OpenStore, PixelStore
from ..transforms.recipe import Recipe
from . import current_sample
from .generators import Generators
from .image import ImageDataset
from .unwrap import layers


class Job:
    """Any map-style Dataset: its samples, collated. A job is shared between threads and sent to processes.

    A subclass that knows more declares it here, and no other code asks for a job's class.
    """

    outputs: tuple[Output, ...] = ()  # with any, workers call `fill` on reused buffers instead of `load`
    divisible = True  # whether several workers may each fill a part of one batch
    recipe: Recipe | None = None  # what makes the first output
    decodes_on_device = False  # whether it leaves files for an accelerator to decode

    def __init__(self, dataset: Any, options: Options) -> None:
        self.dataset = dataset
        self.seed = options.seed
        self.collate = options.collate_fn or default_collate
        # Whether the user's code runs, and may draw from the global generators.
        self.draws = True
        self._decoder_name = options.decoder
        self._skips = options.on_error == "skip"
        self._batched = hasattr(dataset, "__getitems__") and type(dataset) is not Subset and not self._skips
        self._searched: tuple[int, list[Any], Generators] | None = None  # in which epoch, and with which settings

    @property
    def source(self) -> Source | None:
        """Where each sample is an image made from one item, and its label."""
        return None

    def settings(self) -> list[Any]:
        """Workers hold copies of the dataset, so they start afresh once any of these is another object."""
        return [value for layer in layers(self.dataset) for value in layer.values()] if self.draws else []

    def load(self, task: Task, progress: Progress, *, alone: bool) -> Loaded:
        """`alone` says that no other thread is loading, so the global generators may be seeded for each sample."""
        if not (alone and self.draws):
            return self._load(task, progress, None)
        generators = self._generators(task.epoch)
        with generators.kept():
            return self._load(task, progress, generators)

    def _generators(self, epoch: int) -> Generators:
        """The search is too slow for every batch. It is repeated when the dataset may have made a new transform."""
        settings = [value for value in self.settings() if type(value) not in (int, float, str)]  # not its counters
        known = self._searched
        if known is None or known[0] != epoch or list(map(id, known[1])) != list(map(id, settings)):
            known = self._searched = epoch, settings, Generators(self.dataset)
        return known[2]

    def _load(self, task: Task, progress: Progress, generators: Generators | None) -> Loaded:
        samples: Any = []
        bad = {}
        seeded = task.part(0, 1) if self._batched else task
        for at, (index, seed) in enumerate(zip(seeded.indices, seeded.seeds(self.seed), strict=True)):
            progress(at)
            if generators is not None:
                seeds.seed_globals(seed)
                generators.seed(seed)
            try:
                if self._batched:  # its answer need not be a list
                    return Loaded(task.indices, self.collate(self._whole_batch(task, seed, generators is not None)), {})
                samples.append(self.sample(index, seed))
            except BadImageError as error:
                bad[at] = skipped_for(error)
            except OutageError:
                raise
            except OSError as error:
                # Pillow's errors do not name the file. Any other keeps its type, unless it is to be skipped.
                from_pillow = type(error) in (OSError, UnidentifiedImageError) and error.errno is None
                if is_shortage(error) or self._batched or not (self._skips or from_pillow):
                    raise
                bad[at] = skipped_for(error, str(error.filename or self.name(index)))
        return Loaded.of(task, self.collate(samples) if samples else None, bad)

    def _whole_batch(self, task: Task, seed: int, seeded: bool) -> Any:
        token = current_sample.batch_generator.set(None if seeded else torch.Generator().manual_seed(seed))
        try:
            return self.dataset.__getitems__(task.indices)
        finally:
            current_sample.batch_generator.reset(token)

    def sample(self, index: Any, seed: int) -> Any:
        token = current_sample.current.set((current_sample.Sample(seed, self._decoder_name), {}))
        try:
            return self.dataset[index]
        finally:
            current_sample.current.reset(token)

    def fill(self, task: Task, outputs: Sequence[np.ndarray], progress: Progress) -> Filled:
        """Write sample n of the task at place n of each output."""
        raise NotImplementedError

    def assemble(self, outputs: Sequence[torch.Tensor], indices: list[Any], rest: Any) -> Any:
        """The data that `load` would give, from the good samples' outputs. `rest` is that of an indivisible job."""
        raise NotImplementedError

    def raw(self) -> Job:
        """This job, or a twin whose data begins with uint8 images, for the device to normalise by `self.recipe`."""
        return self

    def use_store(self, open_store: OpenStore, options: Options) -> PixelStore:
        """From now on, keep decoded pictures in the store that this returns."""
        raise ValueError(
            "pixel-cache needs an ImageDataset with a preprocess, or a DetectionDataset, and no collate_fn. "
            "Use threads for any other dataset."
        )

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
