"""How we load a user's data set as it now stands. It only reads the user's objects."""

from __future__ import annotations

import copy
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch.utils.data import ConcatDataset, Subset

from .. import native
from ..pipeline.readers import settings_of
from ..pipeline.renderer import Renderer
from ..pipeline.compiled import CompiledTransform, compile
from ..contracts import Output
from ..datasets.image import ImageDataset, recipes_of
from ..datasets.selection import is_plain
from ..codecs import Decoder, NativeDecoder
from ..errors import BadImageError
from ..seeds import nth_seed
from ..sources.read_ahead import start_reading
from ..sources.source import Item
from .folders import kind_of

LOOKED_AT = 16  # files, to tell the usual format by


class Part:
    """One of the data sets within any wrappers. With a `doubt`, it gives its own samples."""

    maker: Decoder | Renderer

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset
        self.settings = _settings(dataset)
        self.compiled: CompiledTransform | None = None
        self.outputs: tuple[Output, ...] = ()
        self.is_random = self.has_views = False
        self.kind = kind_of(dataset)
        self.doubt = self.settings[0] or self._find_maker()

    def _find_maker(self) -> str:
        dataset, is_ours = self.dataset, isinstance(self.dataset, ImageDataset)
        if is_ours and dataset.preprocess:
            (recipe,) = recipes_of([dataset])
            self.maker, self.outputs, self.is_random = NativeDecoder(recipe), (recipe.output,), recipe.random
            return ""
        if not callable(dataset.transform) or isinstance(dataset.transform, type):
            return "it has no transform"
        if not native.kernel:
            return "our C code is missing"
        self.compiled = compile(dataset.transform)
        pipeline, self.has_views = self.compiled._pipeline, self.compiled._has_views
        self.maker = self.compiled._renderer_for(dataset._decode if is_ours else None)
        self.outputs, self.is_random = pipeline.outputs, pipeline.is_random
        return ""


class Sample(NamedTuple):
    part: Part
    item: Item
    rest: tuple[Any, ...]  # what follows the image
    seed: int


class FastPath:
    """Samples and indices are looked up as they are needed. Everything else is as it was when this was made."""

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset
        self.parts = {id(each): Part(each) for each in parts_of(dataset)}
        self.is_random = any(part.is_random for part in self.parts.values())
        self._wrappers = {id(each): each for each in _layers(dataset) if id(each) not in self.parts}

    def is_outdated(self) -> bool:
        if {id(each) for each in _layers(self.dataset)} != self.parts.keys() | self._wrappers.keys():
            return True
        return any(part.settings != _settings(part.dataset) for part in self.parts.values())

    def frozen(self) -> FastPath:
        """One that later edits to samples and indices do not reach, as they do not reach torch's workers."""
        twin = copy.copy(self)
        twin.parts, twin._wrappers = {}, {}
        twin.dataset = twin._copy_of(self.dataset, self.parts)
        return twin

    def _copy_of(self, dataset: Any, parts: dict[int, Part]) -> Any:
        if (held := _held_by(dataset)) is None:
            part = copy.copy(parts[id(dataset)])
            part.dataset = _with_own_lists(dataset)
            self.parts[id(part.dataset)] = part
            return part.dataset
        inner = [self._copy_of(each, parts) for each in held]
        if hasattr(type(dataset), "_unwrapped"):
            return inner[0]
        wrapper = _with_own_lists(dataset)
        vars(wrapper).update({"dataset": inner[0]} if isinstance(wrapper, Subset) else {"datasets": inner})
        self._wrappers[id(wrapper)] = wrapper
        return wrapper

    @property
    def is_of_use(self) -> bool:
        return not all(part.doubt for part in self.parts.values())

    def why_not_in_place(self) -> str:
        """Why threads cannot write whole batches without any of the user's code, or else nothing."""
        for part in self.parts.values():
            if part.doubt or (part.compiled and not part.compiled.native):
                return "your own code makes part of each sample"
            if getattr(part.dataset, "target_transform", None) is not None:
                return "they run your target_transform"
        shapes = {(part.outputs, part.has_views) for part in self.parts.values()}
        return "" if len(shapes) == 1 and shapes.pop()[0] else "the images may differ in size, or are not tensors"

    def has_mostly_jpegs(self) -> bool:
        """Pillow decodes the other formats, and holds the GIL for much of a small picture."""
        count, names = len(self.dataset), []
        for index in range(0, count, count // LOOKED_AT + 1):
            if sample := self.find(index, 0):
                names.append(sample.item.name.lower())
        others = sum(
            name.endswith((".png", ".bmp", ".gif", ".ppm", ".pgm", ".tif", ".tiff", ".webp")) for name in names
        )
        return 2 * others <= len(names)

    def find(self, index: Any, seed: int) -> Sample | None:
        """None if the data set must give this sample itself, or say what is wrong with the index."""
        dataset = self.dataset
        with suppress(Exception):
            while id(dataset) in self._wrappers:
                dataset, index = _inside(dataset, index)
            part = self.parts[id(dataset)]
            if part.kind and not part.doubt:
                return Sample(part, *part.kind.look(dataset, index), seed)
        return None

    def samples(self, indices: Sequence[Any], seed: int) -> list[Any]:
        """What the data set gives for each."""
        indices = list(indices)
        found = self.find_all(indices, seed)
        start_reading(sample.item for sample in found if sample)
        return list(map(self._sample, indices, found))

    def find_all(self, indices: list[Any], seed: int) -> list[Sample | None]:
        """The index is part of each seed, so that ranks that were seeded alike still draw differently."""
        return [self.find(index, nth_seed(seed, at, f"sample {index}")) for at, index in enumerate(indices, 1)]

    def _sample(self, index: Any, sample: Sample | None) -> Any:
        image = None
        if sample:
            with suppress(BadImageError):  # the data set then raises its own error, or has its own way around it
                image = [sample.part.maker.tensor(sample.item, sample.seed)]
        if not (sample and image):
            return self.dataset[index]
        change_target = getattr(sample.part.dataset, "target_transform", None)
        if change_target is None or isinstance(sample.part.dataset, ImageDataset):
            return *image, *sample.rest
        return *image, change_target(*sample.rest)


def is_known(dataset: Any) -> bool:
    """Whether we may be able to make any of its samples, now or after a change of its attributes."""
    return any(map(kind_of, parts_of(dataset)))


def parts_of(dataset: Any) -> list[Any]:
    return [each for each in _layers(dataset) if _held_by(each) is None]


def _layers(dataset: Any) -> Iterator[Any]:
    yield dataset
    for inner in _held_by(dataset) or ():
        yield from _layers(inner)


def _held_by(dataset: Any) -> Sequence[Any] | None:
    if wrapped := getattr(type(dataset), "_unwrapped", None):  # a FastDataset
        return [wrapped(dataset)]
    if is_plain(dataset, Subset):
        return [dataset.dataset]
    return dataset.datasets if is_plain(dataset, ConcatDataset) else None


def _with_own_lists(dataset: Any) -> Any:
    """A shallow copy, made without running any of its code."""
    twin = object.__new__(type(dataset))
    for name, value in vars(dataset).items():
        if name in ("indices", "samples", "_labels"):
            value = value.clone() if isinstance(value, torch.Tensor) else copy.copy(value)
        vars(twin)[name] = _with_own_lists(value) if name == "reader" and hasattr(value, "samples") else value
    return twin


def _inside(wrapper: Any, index: Any) -> tuple[Any, Any]:
    if issubclass(type(wrapper), Subset):
        return wrapper.dataset, wrapper.indices[index]
    if issubclass(type(wrapper), ConcatDataset):
        index = range(len(wrapper))[index]
        member = bisect_right(wrapper.cumulative_sizes, index)
        return wrapper.datasets[member], index - (wrapper.cumulative_sizes[member - 1] if member else 0)
    return type(wrapper)._unwrapped(wrapper), index


def _settings(dataset: Any) -> tuple[str, object]:
    """The doubt, if any, and all else that a Part is made from."""
    if not (kind := kind_of(dataset)):
        return "it has its own __getitem__", None
    if any(
        hasattr(getattr(type(dataset), name, None), "__get__") for name in ("transform", "loader", "target_transform")
    ):
        return "its transform or loader is a property or method, which may differ for each sample", None
    made_with = dataset._making() if isinstance(dataset, ImageDataset) else dataset.transform
    return kind.doubt(dataset), (settings_of(made_with), torch.get_default_dtype())
