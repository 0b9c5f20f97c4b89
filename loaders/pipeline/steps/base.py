"""What every step can do."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from ...draws import Draws
from ..image_type import ImageType
from ..lazy_image import LazyImage
from ..operations import Size

Range = tuple[float, float]


class ImageSpec(NamedTuple):
    """What is known of the image at some place in a pipeline, before any is seen. None stands for anything."""

    image_types: frozenset[ImageType | None]
    size: Size | None = None

    @classmethod
    def either(cls, specs: Sequence[ImageSpec]) -> ImageSpec:
        sizes = {spec.size for spec in specs}
        return cls(frozenset().union(*(each.image_types for each in specs)), sizes.pop() if len(sizes) == 1 else None)

    @property
    def image_type(self) -> ImageType | None:
        return next(iter(self.image_types)) if len(self.image_types) == 1 else None


class StepInfo(NamedTuple):
    """One of the user's transforms, for `explain`."""

    name: str
    depth: int = 0
    is_group: bool = False
    is_random: bool = False  # these two are about our own steps
    draws: bool = False  # which a step may do without being random
    reason: str = ""  # why it may run as the user's own object
    is_uncertain: bool = False  # it is native if the user's code before it returns an image in bytes
    fingerprint: object = None
    may_pad_floats: bool = False  # with zeros, which may be no level's value


@dataclass(frozen=True)
class Step:
    """Its repr is part of the caches' keys."""

    is_random: ClassVar[bool] = False

    @property
    def draws(self) -> bool:
        return self.is_random

    def apply(self, image: LazyImage, draws: Draws) -> None:
        raise NotImplementedError

    def trace(self, before: ImageSpec, infos: list[StepInfo]) -> ImageSpec:
        """What is known after this step. The user's transforms within it add their StepInfo."""
        return before
