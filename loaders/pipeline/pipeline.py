"""The steps of each view of an image, and all that is known of them before they run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import torch
import xxhash

from .. import native
from ..contracts import Output
from ..draws import Draws
from .image_type import PILLOW, ImageType
from .lazy_image import LazyImage
from .levels import Normalise
from .source_image import SourceImage
from .steps.base import ImageSpec, StepInfo
from .steps.groups import InOrder
from .steps.user_step import Group, UserStep

Steps = tuple[UserStep | Group, ...]
START = ImageSpec(frozenset([PILLOW]))
KEY_VERSION = 1  # part of every fingerprint. Raising it makes the caches miss all that they hold


class Pipeline:
    """Safe to share between threads and to pickle."""

    def __init__(
        self,
        views: Sequence[Steps],
        start: ImageSpec = START,
        memory_format: torch.memory_format = torch.contiguous_format,
        *,
        has_originals: bool = True,
    ) -> None:
        """Without `has_originals`, the steps are a Preprocess's, and no object of the user's can stand in."""
        self.memory_format = memory_format
        self.has_originals = has_originals
        self.views = views
        self.start = start
        self.infos: list[list[StepInfo]] = [[] for _ in views]
        self.ends = [InOrder(steps).trace(start, infos) for steps, infos in zip(views, self.infos, strict=True)]
        every = [info for infos in self.infos for info in infos]
        self.is_read = not any(info.reason for info in every)  # none of it is the user's own code
        self.is_random = any(info.is_random for info in every)
        self.draws = any(info.draws for info in every)
        is_erased = any(image_type and image_type.is_erased for end in self.ends for image_type in end.image_types)
        self._gives_only_levels = not is_erased and not any(info.may_pad_floats for info in every)

    @property
    def is_native(self) -> bool:
        """Whether none of the user's objects run."""
        return not self.has_originals or (self.is_read and native.kernel is not None)

    @property
    def fingerprint(self) -> str | None:
        if not self.is_read:
            return None
        steps = [
            [(info.depth, info.is_group and info.name, info.fingerprint) for info in infos] for infos in self.infos
        ]
        return xxhash.xxh3_128_hexdigest(repr((KEY_VERSION, steps, native.kernel is not None)).encode())

    @property
    def outputs(self) -> tuple[Output, ...]:
        """One for each view, if every image is sure to give tensors of those shapes. Otherwise none."""
        known = [
            (end.image_type, end.size) for end in self.ends if end.image_type and end.image_type.is_tensor and end.size
        ]
        if not self.is_native or len(known) < len(self.ends):
            return ()
        return tuple(
            Output((image_type.channels, *size), image_type.dtype, self.memory_format) for image_type, size in known
        )

    @property
    def normalise(self) -> Normalise | None:
        """What makes all the outputs' values from their levels, if a formula does."""
        image_type = ImageSpec.either(self.ends).image_type if self.outputs and self._gives_only_levels else None
        formula = image_type and image_type.channels == 3 and image_type.levels.formula
        return Normalise(formula, image_type.dtype, self.memory_format) if image_type and formula else None

    def record(self, source: SourceImage, draws: Draws, mask: Any = None) -> list[LazyImage]:
        """Each view, with its operations. The user's own steps, and all before them, have run."""
        if len(self.views) > 1 and source.picture and not self.is_read:
            source.pixels()
        images = []
        for steps in self.views:
            images.append(image := LazyImage(source, mask))
            for step in steps:
                if native.kernel or not self.has_originals:
                    step.apply(image, draws)
                else:
                    image.call(step.original)
        return images

    def split(self) -> tuple[Pipeline, Pipeline]:
        """The leading steps that all views share, and that always give the same bytes; and the rest."""
        count, spec = 0, self.start
        for number, steps in enumerate(zip(*self.views, strict=False), 1):
            heads = [self._with([(step,)], spec) for step in steps]
            (end,), is_shared = heads[0].ends, len({head.fingerprint for head in heads}) == 1
            is_fixed = not (heads[0].draws and self.is_random)  # a step's draws shift those of later ones
            if not (is_shared and heads[0].is_read and is_fixed and _is_bytes(end.image_type)):
                break
            count, spec = number, end
        return self._with([self.views[0][:count]], self.start), self._with([each[count:] for each in self.views], spec)

    def _with(self, views: Sequence[Steps], start: ImageSpec) -> Pipeline:
        return Pipeline(views, start, self.memory_format, has_originals=self.has_originals)


def flattened(step: UserStep | Group) -> Iterator[UserStep | Group]:
    """What a Compose holds, at any depth, in its place."""
    if isinstance(step, Group) and isinstance(step.step, InOrder):
        for inner in step.step.steps:
            assert isinstance(inner, UserStep | Group)
            yield from flattened(inner)
    else:
        yield step


def _is_bytes(image_type: ImageType | None) -> bool:
    return image_type is not None and image_type.dtype == torch.uint8
