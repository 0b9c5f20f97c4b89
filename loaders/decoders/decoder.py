"""What all decoders share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import torch

from ..contracts import as_array
from ..sources.source import Item
from ..transforms.recipe import Recipe

Write = Callable[[int, np.ndarray], None]  # one image, given its seed and its place


class Decoder(ABC):
    """Runs a recipe on encoded images. Safe to share between threads and to pickle.

    `seed` decides the random steps, and `out` is [3, H, W] as `as_array` gives. A bad image raises BadImageError.
    """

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

    def writers(self, items: Sequence[Item]) -> Iterator[Write]:
        return (partial(self.fill, item) for item in items)

    def tensor(self, item: Item, seed: int) -> torch.Tensor:
        image = torch.empty(self.recipe.output.shape, dtype=self.recipe.output.dtype, device="cpu")
        self.fill(item, seed, as_array(image))
        return image
