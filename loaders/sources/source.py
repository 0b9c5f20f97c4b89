"""What every source offers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np


class Stamp(NamedTuple):
    """It changes when an item's bytes may have, and is much cheaper to get than they are."""

    id: bytes
    size: int
    proof: bool  # whether any later change to the bytes will change `id`

    def holds(self, item: Item) -> bool:
        again = item.stamp()
        return again is not None and again.id == self.id


class Item(Protocol):
    """One encoded image."""

    @property
    def name(self) -> str:
        """For messages and `batch.paths`."""

    def read(self) -> bytes:
        """Raises BadImageError if the bytes cannot be had."""

    def stamp(self) -> Stamp | None:
        """None if the item is missing, or there is no way to tell."""


class Source(Protocol):
    """A list of items. It is shared between threads and sent to processes."""

    @property
    def names(self) -> Sequence[str]: ...

    def __getitem__(self, index: int) -> Item: ...


class Found(NamedTuple):
    source: Source
    labels: np.ndarray
    classes: list[str]
    doubts: Sequence[str] = ()  # warnings for a caller that uses the labels
