"""Steps that change the image's type and values but not its levels, and erasing."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import torch

from ...draws import Draws
from ..image_type import ImageType
from ..lazy_image import LazyImage, Patch
from ..operations import Paint, Size
from .base import ImageSpec, Range, Step, StepInfo

Fill = tuple[float, ...] | Literal["noise", "one colour of noise"]


@dataclass(frozen=True)
class Convert(Step):
    """To a tensor, to another dtype, normalised, and the like. It costs nothing until the image is written."""

    image_type: ImageType
    original: Any = None  # for the mask and for erased values
    interleaves: bool = False  # whether a Pillow image becomes a tensor with its pixels' layout

    def __repr__(self) -> str:
        """In the words of the keys that caches already hold."""
        kind, channels, dtype, (table, _), is_erased, mask = self.image_type
        first, last = torch.frombuffer(bytearray(table), dtype=dtype).view(3, 256).double()[:, [0, 255]].T
        levels = f"Levels(scale={tuple(((last - first) / 255).tolist())}, shift={tuple(first.tolist())}, {table=})"
        return f"Convert(form=Form(type={kind!r}, {channels=}, {dtype=}, levels={levels}, {is_erased=}, {mask=}))"

    def apply(self, image: LazyImage, draws: Draws) -> None:
        if image.patches:
            image.patches = [
                each._replace(values=self._converted(each.values, image.image_type)) for each in image.patches
            ]
        keeps_layout = image.is_interleaved and image.image_type.channels == self.image_type.channels
        image.image_type, image.is_interleaved = self.image_type, self.interleaves or keeps_layout
        if image.mask is not None:
            image.mask = self.original(image.mask)

    def trace(self, before: ImageSpec, infos: list[StepInfo]) -> ImageSpec:
        return before._replace(image_types=frozenset([self.image_type]))

    def _converted(self, values: torch.Tensor, image_type: ImageType) -> torch.Tensor:
        return self.original(values.as_subclass(image_type.type)).as_subclass(torch.Tensor)


@dataclass(frozen=True)
class _Erase(Step):
    is_random = True
    probability: float
    area: Range
    log_ratio: Range  # of height to width
    fill: Fill
    image_type: ImageType  # afterwards, whether or not anything is erased

    def trace(self, before: ImageSpec, infos: list[StepInfo]) -> ImageSpec:
        return before._replace(image_types=frozenset([self.image_type]))

    def _size(self, image: LazyImage, draw: Callable[[], Size]) -> Size | None:
        for _ in range(10):
            height, width = draw()
            if height < image.height and width < image.width:
                return height, width
        return None

    def _values(self, size: Size, draws: Draws) -> torch.Tensor:
        channels = self.image_type.channels
        if isinstance(self.fill, str):
            return draws.normal((channels, *size) if self.fill == "noise" else (channels, 1, 1))
        return torch.tensor(self.fill[:channels], dtype=torch.float32, device="cpu").view(-1, 1, 1)

    def _erase(self, image: LazyImage, patch: Patch) -> None:
        if self.image_type.dtype == torch.uint8:
            image.add(Paint(patch.top, patch.left, patch.size, tuple(map(int, self.fill))))
        else:
            image.patches.append(patch)


@dataclass(frozen=True)
class Erase(_Erase):
    def apply(self, image: LazyImage, draws: Draws) -> None:
        image.image_type, area = self.image_type, image.height * image.width
        if draws.uniform() >= self.probability:
            return
        if size := self._size(image, lambda: draws.sides(area * draws.uniform(*self.area), self.log_ratio)):
            values = self._values(size, draws)
            top, left = draws.below(image.height - size[0] + 1), draws.below(image.width - size[1] + 1)
            self._erase(image, Patch(top, left, size, values))


@dataclass(frozen=True)
class TimmErase(_Erase):
    counts: tuple[int, int]  # the least and most rectangles, which share the area between them

    def apply(self, image: LazyImage, draws: Draws) -> None:
        image.image_type, area, random = self.image_type, image.height * image.width, draws.python
        if random.random() > self.probability:
            return
        count = self.counts[0] if self.counts[0] == self.counts[1] else random.randint(*self.counts)
        for _ in range(count):
            if size := self._size(
                image, lambda: draws.python_sides(random.uniform(*self.area) * area / count, self.log_ratio)
            ):
                top, left = random.randint(0, image.height - size[0]), random.randint(0, image.width - size[1])
                self._erase(image, Patch(top, left, size, self._values(size, draws)))
