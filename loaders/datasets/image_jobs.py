"""The jobs for an ImageDataset, and for a Subset or ConcatDataset of some."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate

from ..batch import Batch, ListBatch
from ..pipeline.renderer import Renderer
from ..pipeline.compiled import CompiledTransform
from ..contracts import Filled, Loaded, Progress, Task
from ..codecs import DECODERS
from ..codecs.decoder import Bad
from ..options import Options
from ..sources.source import Item
from ..stores.pixel_store import OpenStore, PixelStore
from ..stores.stored_decoder import StoredDecoder
from ..stores.stored_renderer import StoredRenderer
from ..pipeline.recipe import Recipe
from ..codecs.options import Normalise
from .contents import digest_of
from .image import as_target, recipes_of, renderers_of
from .jobs import Job
from .selection import Selection


def job_for_images(dataset: Any, options: Options, selection: Selection) -> ImageJob:
    parts = selection.parts
    if all(part.preprocess for part in parts):
        recipes = recipes_of(parts)
        if len({recipe.output for recipe in recipes}) == 1:
            return RecipeJob(dataset, options, selection, recipes)
    elif any(part.preprocess is None and part.transform is None for part in parts):
        raise ValueError("PIL images cannot be stacked. Give the ImageDataset a preprocess or a transform.")
    elif all(not part.preprocess and isinstance(part.transform, CompiledTransform) for part in parts):
        return CompiledJob(dataset, options, selection)
    return ImageJob(dataset, options, selection)


def fill_in_runs(
    makers: Sequence[Any],
    items: Sequence[Item],
    seeds: Sequence[int],
    outputs: Sequence[np.ndarray],
    progress: Progress,
) -> Bad:
    """Each item by its own decoder or renderer. Neighbours that share one go to it together."""
    bad: Bad = {}
    start = 0
    for maker, run in groupby(makers):
        here = slice(start, start + len(list(run)))
        told = (lambda at, start=start: progress(start + at)) if start else progress
        places = [each[here] for each in outputs]
        found = maker.fill_all(items[here], seeds[here], places if isinstance(maker, Renderer) else places[0], told)
        bad.update((start + at, skipped) for at, skipped in found.items())
        start = here.stop
    return bad


class ImageJob(Job):
    """With the user's transform. Its data is (images, labels)."""

    selection: Selection

    def __init__(self, dataset: Any, options: Options, selection: Selection) -> None:
        super().__init__(dataset, options, selection)
        self.selection = selection
        self._is_wrapped = dataset is not selection.parts[0]
        self._batched &= not self._is_wrapped

    def is_outdated(self) -> bool:
        now = Selection.of(self.dataset)
        return not (now and now.is_same_as(self.selection))

    def contents(self) -> object:
        parts = self.selection.parts
        if self._batched:
            return None
        return digest_of([(part.labels, part.transform if self.draws else None) for part in parts])

    def sample(self, index: int, seed: int) -> tuple[Any, Any]:
        return self.dataset[index][:2]  # `batch` adds the fields

    def batch(self, loaded: Loaded) -> Batch:
        paths = [item.name for item in self.selection.items(loaded.indices)[1]]
        indices = torch.from_numpy(np.array(loaded.indices, np.int64))
        (images, labels), fields = loaded.data[:2], self.selection.fields(loaded.indices)
        if self._is_wrapped:
            return ListBatch((images, labels), indices, paths, fields)
        return Batch(images, labels, indices, paths, fields)

    def name(self, index: Any) -> str:
        return self.selection[index].name


class _RenderingJob(ImageJob):
    """Our own code makes the images, so it can write them straight into the batch."""

    _makers: list[Any]  # a decoder or a renderer for each part. Parts that are alike share one
    _is_random: bool

    def sample(self, index: int, seed: int) -> tuple[Any, Any]:
        (part,), (item,) = self.selection.items([index])
        return self._makers[part].tensor(item, seed), as_target(self.selection.labels([index])[0])

    def fill(self, task: Task, outputs: Sequence[np.ndarray], progress: Progress) -> Filled:
        parts, items = self.selection.items(task.indices)
        seeds = task.seeds(self.seed) if self._is_random else [0] * len(items)
        return Filled(fill_in_runs([self._makers[part] for part in parts], items, seeds, outputs, progress))

    def _labels(self, indices: list[int]) -> torch.Tensor:
        return torch.from_numpy(self.selection.labels(indices))


class RecipeJob(_RenderingJob):
    """With a Preprocess, so that the images' shape is known."""

    def __init__(self, dataset: Any, options: Options, selection: Selection, recipes: list[Recipe]) -> None:
        super().__init__(dataset, options, selection)
        self.draws = False
        self._made_with = selection.parts[0]._making()
        self._follow(recipes)

    def is_outdated(self) -> bool:
        if not self._is_wrapped and self.dataset._making()[:2] != self._made_with[:2]:
            raise ValueError(
                "The dataset's preprocess or augment has changed since this loader was made. Make another."
            )
        return super().is_outdated()

    def assemble(self, outputs: Sequence[torch.Tensor], indices: list[int], rest: None) -> tuple[torch.Tensor, ...]:
        return *outputs, self._labels(indices)

    def raw(self) -> RecipeJob:
        if not self.normalise:
            return self
        twin = copy(self)
        twin._follow([recipe.as_bytes() for recipe in self.recipes])
        return twin

    def use_store(self, open_store: OpenStore, options: Options) -> list[PixelStore]:
        alike = {recipe.steps: recipe for recipe in self.recipes}
        images = len(self.dataset) // len(alike)
        stored = {steps: StoredDecoder(recipe, images, options, open_store) for steps, recipe in alike.items()}
        self._makers = [stored[recipe.steps] for recipe in self.recipes]
        self._remote = None  # the store starts the reads of what it lacks
        return [each.store for each in stored.values()]

    def _follow(self, recipes: list[Recipe]) -> None:
        alike = {recipe.steps: recipe for recipe in recipes}
        decoders = {steps: DECODERS[self._decoder_name](recipe) for steps, recipe in alike.items()}
        self.recipes, self.outputs, self.collate = recipes, (recipes[0].output,), self._stack
        self._makers = [decoders[recipe.steps] for recipe in recipes]
        self._is_random = any(recipe.random for recipe in recipes)

    def _stack(self, samples: Sequence[Any]) -> tuple[torch.Tensor, torch.Tensor]:
        images, labels = default_collate(list(samples))
        return images.contiguous(memory_format=self.outputs[0].memory_format), labels


class CompiledJob(_RenderingJob):
    """With a compiled transform. If it has views, the images are a list. Without known outputs, it collates."""

    def __init__(self, dataset: Any, options: Options, selection: Selection) -> None:
        super().__init__(dataset, options, selection)
        self._makers = renderers_of(selection.parts)
        pipelines = [renderer.pipeline for renderer in self._makers]
        self.draws = not all(pipeline.is_native for pipeline in pipelines)
        self._is_random = any(pipeline.is_random for pipeline in pipelines)
        if len({(renderer.pipeline.outputs, renderer.has_views) for renderer in self._makers}) == 1:
            self.outputs = pipelines[0].outputs

    @property
    def normalise(self) -> Normalise | None:
        """Only float32 is a straight line of the levels, so other images cross to a device as they are."""
        if not all(renderer.pipeline.gives_only_levels for renderer in self._makers):
            return None
        forms = {end.form for renderer in self._makers for end in renderer.pipeline.ends}
        form = forms.pop() if len(forms) == 1 and self.outputs else None
        if not form or form.channels != 3 or self.outputs[0].dtype != torch.float32:
            return None
        mean: Any = tuple(-shift / (255 * scale) for scale, shift in zip(*form.levels[:2], strict=True))
        std: Any = tuple(1 / (255 * scale) for scale in form.levels.scale)
        return Normalise(mean, std, torch.float32, torch.contiguous_format)

    def load(self, task: Task, progress: Progress, *, alone: bool) -> Loaded:
        return self._load_in_place(task, progress) if self.outputs else super().load(task, progress, alone=alone)

    def assemble(self, outputs: Sequence[torch.Tensor], indices: list[int], rest: None) -> tuple[Any, torch.Tensor]:
        return list(outputs) if self._makers[0].has_views else outputs[0], self._labels(indices)

    def raw(self) -> CompiledJob:
        if not self.normalise:
            return self
        twin = copy(self)
        twin.outputs = tuple(output._replace(dtype=torch.uint8) for output in self.outputs)
        return twin

    def use_store(self, open_store: OpenStore, options: Options) -> list[PixelStore]:
        if options.stored_size is not None:
            raise ValueError(
                "stored_size is for a Preprocess. A compiled transform is stored as it stands before its first random "
                "step, so begin it with a Resize to store smaller pictures."
            )
        stored: dict[Renderer, StoredRenderer] = {}
        for renderer, part in zip(self._makers, self.selection.parts, strict=True):
            if renderer not in stored:
                images = len(self.dataset) // len(set(self._makers))
                stored[renderer] = StoredRenderer(renderer, part._source, images, open_store)
        self._makers = [stored[renderer] for renderer in self._makers]
        self._remote = None  # the store starts the reads of what it lacks
        return [each.store for each in stored.values()]
