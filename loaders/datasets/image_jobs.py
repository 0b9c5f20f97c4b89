"""The jobs for an ImageDataset, and for a Subset or ConcatDataset of some."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate

from .. import current_sample
from ..batch import Batch, ListBatch
from ..contracts import Filled, Loaded, Progress, Task
from ..draws import GLOBAL, Draws, SeededDraws
from ..options import Options
from ..pipeline.compiled import CompiledTransform
from ..pipeline.levels import Normalise
from ..pipeline.renderer import Renderer, fill_in_runs
from ..stores.pixel_store import OpenStore, PixelStore
from ..stores.stored_renderer import StoredRenderer
from .contents import digest_of
from .image import as_target, renderers_of
from .jobs import Job
from .selection import Selection


def job_for_images(dataset: Any, options: Options, selection: Selection) -> ImageJob:
    parts = selection.parts
    if any(part.preprocess is None and part.transform is None for part in parts):
        raise ValueError("PIL images cannot be stacked. Give the ImageDataset a preprocess or a transform.")
    is_ours = all(part.preprocess or isinstance(part.transform, CompiledTransform) for part in parts)
    return (RenderingJob if is_ours else ImageJob)(dataset, options, selection)


class ImageJob(Job):
    """With the user's transform. Its data is (images, labels)."""

    selection: Selection

    def __init__(self, dataset: Any, options: Options, selection: Selection) -> None:
        super().__init__(dataset, options, selection)
        self.selection = selection
        self._is_wrapped = dataset is not selection.parts[0]

    def is_outdated(self) -> bool:
        now = Selection.of(self.dataset)
        return not (now and now.is_same_as(self.selection))

    def contents(self) -> object:
        if self._batched:
            return None
        return digest_of([(part.labels, part.transform if self.draws else None) for part in self.selection.parts])

    def sample(self, index: int) -> tuple[Any, Any]:
        return self.dataset[index][:2]  # `batch` adds the fields

    def batch(self, loaded: Loaded) -> Batch:
        paths = [item.name for item in self.selection.items(loaded.indices)[1]]
        indices = torch.from_numpy(np.array(loaded.indices, np.int64))
        (images, labels), fields = loaded.data[:2], self.selection.fields(loaded.indices)
        if self._is_wrapped:
            return ListBatch((images, labels), indices, paths, fields)
        return Batch(images, labels, indices, paths, fields)


class RenderingJob(ImageJob):
    """With a Preprocess or a compiled transform. If that has views, the images are a list.

    Where their shapes are known, it writes them straight into the batch. Otherwise it collates.
    """

    def __init__(self, dataset: Any, options: Options, selection: Selection) -> None:
        super().__init__(dataset, options, selection)
        self.renderers = renderers_of(selection.parts, options.decoder)  # one for each part
        self.draws = not all(renderer.pipeline.is_native for renderer in self.renderers)
        self._made_with = selection.parts[0]._making()
        self._is_raw = False
        if len({(renderer.pipeline.outputs, renderer.has_views) for renderer in self.renderers}) == 1:
            self.outputs = self.renderers[0].pipeline.outputs
            self.collate = self._stack if self.outputs else self.collate

    @property
    def normalise(self) -> Normalise | None:
        found = {renderer.pipeline.normalise for renderer in self.renderers}
        return found.pop() if len(found) == 1 and self.outputs else None

    def is_outdated(self) -> bool:
        if self._made_with[0] and not self._is_wrapped and self.dataset._making()[:2] != self._made_with[:2]:
            raise ValueError(
                "The dataset's preprocess or augment has changed since this loader was made. Make another."
            )
        return super().is_outdated()

    def load(self, task: Task, progress: Progress, *, alone: bool) -> Loaded:
        # Pillow's tensors are stacked, as in a usual DataLoader.
        if self.outputs and (self._is_raw or not self.renderers[0].in_pillow):
            return self._load_in_place(task, progress)
        return super().load(task, progress, alone=alone)

    def sample(self, index: int) -> tuple[Any, Any]:
        (part,), (item,) = self.selection.items([index])
        return self.renderers[part].tensor(item, current_sample.draws()), as_target(self.selection.labels([index])[0])

    def fill(self, task: Task, outputs: Sequence[np.ndarray], progress: Progress) -> Filled:
        parts, items = self.selection.items(task.indices)
        draws: list[Draws] = [GLOBAL] * len(items)
        if any(renderer.pipeline.draws for renderer in self.renderers):
            draws = list(map(SeededDraws, task.seeds(self.seed)))
        return Filled(fill_in_runs([self.renderers[part] for part in parts], items, draws, outputs, progress))

    def assemble(self, outputs: Sequence[torch.Tensor], indices: list[int], rest: None) -> tuple[Any, torch.Tensor]:
        images = list(outputs) if self.renderers[0].has_views else outputs[0]
        return images, torch.from_numpy(self.selection.labels(indices))

    def raw(self) -> RenderingJob:
        if not self.normalise:
            return self
        twin = copy(self)
        twin.outputs, twin._is_raw = tuple(output._replace(dtype=torch.uint8) for output in self.outputs), True
        return twin

    def use_store(self, open_store: OpenStore, options: Options) -> list[PixelStore]:
        stored: dict[Renderer, StoredRenderer] = {}
        images = len(self.dataset) // len(set(self.renderers))
        for renderer, part in zip(self.renderers, self.selection.parts, strict=True):
            if renderer not in stored:
                stored[renderer] = StoredRenderer(renderer, part, images, options.stored_size, open_store)
        self.renderers = [stored[renderer] for renderer in self.renderers]
        self._images_to_read_ahead = None  # the store starts the reads of what it lacks
        return [each.store for each in stored.values()]

    def _stack(self, samples: Sequence[Any]) -> tuple[torch.Tensor, torch.Tensor]:
        images, labels = default_collate(list(samples))
        return images.contiguous(memory_format=self.outputs[0].memory_format), labels
