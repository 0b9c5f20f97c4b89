"""The jobs for an ImageDataset."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate

from ..batch import Batch
from ..contracts import Filled, Loaded, Progress, Task
from ..decoders import DECODERS, Decoder
from ..options import Options
from ..sources.source import Source
from ..stores.pixel_store import OpenStore, PixelStore
from ..stores.stored_decoder import StoredDecoder
from ..transforms.recipe import Recipe
from .image import ImageDataset
from .jobs import Job


class ImageJob(Job):
    """With the user's transform. Its data is (images, labels)."""

    @property
    def source(self) -> Source:
        return self.dataset._source

    def batch(self, loaded: Loaded) -> Batch:
        images, labels = loaded.data
        names, indices = self.source.names, loaded.indices
        return Batch(images, labels, torch.from_numpy(np.array(indices, np.int64)), [names[each] for each in indices])


class RecipeJob(ImageJob):
    """With a Preprocess, so that the images' shape is known."""

    recipe: Recipe
    _decoder: Decoder | StoredDecoder

    def __init__(self, dataset: ImageDataset, options: Options, recipe: Recipe) -> None:
        super().__init__(dataset, options)
        self.draws = False
        self._made_with = dataset.preprocess, dataset.augment
        self._follow(recipe)

    def settings(self) -> list[Any]:
        if (self.dataset.preprocess, self.dataset.augment) != self._made_with:
            raise ValueError(
                "The dataset's preprocess or augment has changed since this loader was made. Make another."
            )
        return [self.dataset.paths, self.dataset.labels]

    def sample(self, index: int, seed: int) -> tuple[torch.Tensor, int]:
        return self._decoder.tensor(self.source[index], seed), int(self.dataset.labels[index])

    def fill(self, task: Task, outputs: Sequence[np.ndarray], progress: Progress) -> Filled:
        (images,), source = outputs, self.source
        seeds = task.seeds(self.seed) if self.recipe.random else [0] * len(task.indices)
        return Filled(self._decoder.fill_all([source[index] for index in task.indices], seeds, images, progress))

    def assemble(self, outputs: Sequence[torch.Tensor], indices: list[int], rest: None) -> tuple[torch.Tensor, ...]:
        return *outputs, torch.from_numpy(self.dataset.labels[indices])

    def raw(self) -> RecipeJob:
        twin = copy(self)
        twin._follow(self.recipe.as_bytes())
        return twin

    def use_store(self, open_store: OpenStore, options: Options) -> PixelStore:
        self._decoder = stored = StoredDecoder(self.recipe, len(self.dataset), options, open_store)
        return stored.store

    def _follow(self, recipe: Recipe) -> None:
        self.recipe, self.outputs, self.collate = recipe, (recipe.output,), self._stack
        self._decoder = DECODERS[self._decoder_name](recipe)

    def _stack(self, samples: Sequence[Any]) -> tuple[torch.Tensor, torch.Tensor]:
        images, labels = default_collate(list(samples))
        return images.contiguous(memory_format=self.recipe.output.memory_format), labels
