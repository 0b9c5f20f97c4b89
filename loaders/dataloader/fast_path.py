"""How we load a user's data set as it now stands. It only reads the user's objects."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch.utils.data import default_collate
from torch.utils.data._utils import collate

from .. import native, seeds
from ..contracts import Output, as_array
from ..datasets.image import ImageDataset, renderers_of
from ..datasets.wrappers import locate, parts_of
from ..draws import GLOBAL
from ..errors import BadImageError
from ..intercept import reading_files
from ..pipeline.compiled import CompiledTransform, compile, is_usual_pillow
from ..pipeline.readers import patches, settings_of
from ..pipeline.renderer import Renderer, fill_in_runs
from ..sources.read_ahead import start_reading
from ..sources.source import Item
from .known_datasets import access_to


class CompiledDataset:
    """One of the data sets within any wrappers. With a `doubt`, it gives its own samples."""

    renderer: Renderer

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset
        self.settings = _settings(dataset)
        self.compiled: CompiledTransform | None = None
        self.access = access_to(dataset)
        self.doubt = self.settings[0] or self._find_renderer()

    @property
    def change_target(self) -> Callable[[Any], Any] | None:
        return None if isinstance(self.dataset, ImageDataset) else getattr(self.dataset, "target_transform", None)

    def _find_renderer(self) -> str:
        dataset, is_ours = self.dataset, isinstance(self.dataset, ImageDataset)
        if is_ours and dataset.preprocess:
            if native.kernel and not is_usual_pillow():
                return "we could not confirm that our C gives the installed Pillow's pixels"
            (self.renderer,) = renderers_of([dataset], "native")
            return ""
        if not callable(dataset.transform) or isinstance(dataset.transform, type):
            return "it has no transform"
        if not native.kernel:
            return "our C code is missing"
        compiled = compile(dataset.transform)  # which is of another class for Albumentations
        self.compiled = compiled if type(compiled) is CompiledTransform else CompiledTransform(dataset.transform, {})
        self.renderer = self.compiled._renderer_for(dataset._decode if is_ours else None)
        return ""


class Sample(NamedTuple):
    part: CompiledDataset
    item: Item
    rest: tuple[Any, ...]  # what follows the image


class FastPath:
    """Samples and indices are looked up as they are needed. Everything else is as it was when this was made.

    It draws from the global generators, one sample after another, as the data set itself would.
    """

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset
        self.parts = {id(each): CompiledDataset(each) for each in parts_of(dataset)}
        self._installed = patches.current()
        self._draws = any(not part.doubt and part.renderer.pipeline.draws for part in self.parts.values())

    def has_other_settings(self) -> bool:
        if {id(each) for each in parts_of(self.dataset)} != self.parts.keys():
            return True
        return any(part.settings != _settings(part.dataset) for part in self.parts.values())

    def is_outdated(self) -> bool:
        return self._installed is not patches.current() or self.has_other_settings()

    @property
    def is_of_use(self) -> bool:
        return not all(part.doubt for part in self.parts.values())

    @property
    def outputs(self) -> tuple[Output, ...]:
        """Of all the images, if they can be written straight into a batch."""
        return () if self.why_not_in_place() else next(iter(self.parts.values())).renderer.pipeline.outputs

    def why_not_in_place(self) -> str:
        for part in self.parts.values():
            if part.doubt or not part.renderer.pipeline.is_native:
                return "your own code makes part of each sample"
            if part.change_target is not None:
                return "your target_transform runs between them"
        if patches.is_patch(collate.default_collate_fn_map[torch.Tensor]):
            return "the function that collates tensors has been replaced"
        renderers = [part.renderer for part in self.parts.values()]
        shapes = {(each.pipeline.outputs, each.has_views, _types(each)) for each in renderers}
        return "" if len(shapes) == 1 and shapes.pop()[0] else "they may differ in size, or are not tensors"

    def batch(
        self, indices: Sequence[Any], collate_fn: Callable[[Any], Any], empty: Callable[..., torch.Tensor]
    ) -> Any:
        """What `collate_fn` makes of the data set's samples. `empty` makes a tensor in a buffer that is used again."""
        if not self.is_of_use and (theirs := getattr(self.dataset, "__getitems__", None)):
            return collate_fn(theirs(indices))
        indices = list(indices)
        found = self._find_all(indices)
        with reading_files(sum(map(bool, found))):
            return self._batch(indices, found, collate_fn, empty)

    def _batch(
        self,
        indices: list[Any],
        found: list[Sample | None],
        collate_fn: Callable[[Any], Any],
        empty: Callable[..., torch.Tensor],
    ) -> Any:
        if collate_fn is default_collate and found and all(found) and (outputs := self.outputs):
            before = self._draws and seeds.saved_globals()
            parts, items, rests = zip(*filter(None, found), strict=True)
            images = [empty((len(items), *shape), dtype, layout) for shape, dtype, layout in outputs]
            renderers = [part.renderer for part in parts]
            if not fill_in_runs(renderers, items, [GLOBAL] * len(items), list(map(as_array, images)), int):
                images = list(map(_as_collated, images, _types(renderers[0])))
                return [images if renderers[0].has_views else images[0], *default_collate(rests)]
            if before:  # the data set draws nothing for a file that it cannot open
                seeds.restore_globals(before)
        return collate_fn(list(map(self._sample, indices, found)))

    def _find_all(self, indices: list[Any]) -> list[Sample | None]:
        found = list(map(self._find, indices))
        start_reading(sample.item for sample in found if sample)
        return found

    def _find(self, index: Any) -> Sample | None:
        """None if the data set must give this sample itself, or say what is wrong with the index."""
        with suppress(LookupError, TypeError, ValueError):
            dataset, index = locate(self.dataset, index)
            part = self.parts[id(dataset)]
            if part.access and not part.doubt:
                return Sample(part, *part.access.look(dataset, index))
        return None

    def _sample(self, index: Any, sample: Sample | None) -> Any:
        image = None
        if sample:
            before = sample.part.renderer.pipeline.draws and seeds.saved_globals()
            with suppress(BadImageError):  # the data set then raises its own error, or has its own way around it
                image = [sample.part.renderer.tensor(sample.item, GLOBAL)]
            if before and not image:
                seeds.restore_globals(before)
        if not (sample and image):
            return self.dataset[index]
        change_target = sample.part.change_target
        return (*image, *sample.rest) if change_target is None else (*image, change_target(*sample.rest))


def is_known(dataset: Any) -> bool:
    """Whether we may be able to make any of its samples, now or after a change of its attributes."""
    return any(map(access_to, parts_of(dataset)))


def _types(renderer: Renderer) -> tuple[Any, ...]:
    return tuple(end.image_type and end.image_type.type for end in renderer.pipeline.ends)


def _as_collated(images: torch.Tensor, kind: type[torch.Tensor]) -> torch.Tensor:
    """`tv_tensors.set_return_type` decides whether a batch of Images is one."""
    if kind is torch.Tensor:
        return images
    collated = type(default_collate([images.new_zeros((1, 1, 1)).as_subclass(kind)]))
    return images if collated is torch.Tensor else images.as_subclass(collated)


def _settings(dataset: Any) -> tuple[str, object]:
    """The doubt, if any, and all else that a CompiledDataset is made from."""
    if not (access := access_to(dataset)):
        return "it has its own __getitem__", None
    if any(
        hasattr(getattr(type(dataset), name, None), "__get__") for name in ("transform", "loader", "target_transform")
    ):
        return "its transform or loader is a property or method, which may differ for each sample", None
    made_with = dataset._making() if isinstance(dataset, ImageDataset) else dataset.transform
    return patches.function_mode() or access.doubt(dataset), (settings_of(made_with), torch.get_default_dtype())
