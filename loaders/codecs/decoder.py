"""What all decoders share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import ClassVar, TypeVar

import numpy as np
import torch

from ..contracts import Progress, as_array
from ..errors import BadImageError, Skipped, skipped_for
from ..sources.source import Item
from ..pipeline.recipe import Recipe

T = TypeVar("T")
Bad = dict[int, Skipped]  # by position


class Decoder(ABC):
    """Runs a recipe on encoded images. Safe to share between threads and to pickle.

    `seed` decides the random steps, and `out` is [3, H, W] as `as_array` gives. A bad image raises BadImageError.
    """

    cached_as: ClassVar[str]  # its name in caches' keys, which decoders with the same bytes share

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe

    @abstractmethod
    def decode(self, name: str, data: bytes) -> np.ndarray:
        """Only the first step: the upright picture as [H, W, 3] bytes, valid until this thread's next call."""

    @abstractmethod
    def unpack(self, name: str, data: bytes) -> object:
        """The least that a load at full size must do, for benchmarks to time: no turning, and no copy."""

    @abstractmethod
    def render(self, name: str, data: bytes, seed: int, out: np.ndarray) -> tuple[int, int]:
        """All the steps. Returns the upright picture's height and width."""

    def fill(self, item: Item, seed: int, out: np.ndarray) -> None:
        self.render(item.name, item.read(), seed, out)

    def fill_all(self, items: Sequence[Item], seeds: Sequence[int], images: np.ndarray, progress: Progress) -> Bad:
        """Item n goes to `images[n]`. Bad ones are returned, not raised."""
        return fill_each(self.fill, items, seeds, images, progress)

    def tensor(self, item: Item, seed: int) -> torch.Tensor:
        image = torch.empty(self.recipe.output.shape, dtype=self.recipe.output.dtype, device="cpu")
        self.fill(item, seed, as_array(image))
        return image


def fill_each(
    fill: Callable[[T, int, np.ndarray], None],
    inputs: Iterable[T],
    seeds: Sequence[int],
    images: np.ndarray,
    progress: Progress,
) -> Bad:
    bad = {}
    for at, each in enumerate(inputs):
        progress(at)
        try:
            fill(each, seeds[at], images[at])
        except BadImageError as error:
            bad[at] = skipped_for(error)
    return bad
