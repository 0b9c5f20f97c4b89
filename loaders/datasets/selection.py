"""The images of an ImageDataset, or of a Subset or ConcatDataset of some, as one source."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..sources.members import Names
from ..sources.read_ahead import start_reading
from ..sources.source import Item
from .image import ImageDataset
from .wrappers import Numbering, checked_indices, parts_of


class Selection:
    """Which image of which ImageDataset each index gives, as things stood when this was made. It is a Source."""

    def __init__(self, numbering: Numbering) -> None:
        self.parts: list[ImageDataset] = numbering.parts
        self.size = numbering.size
        self._numbering = numbering
        self._is_one_whole = numbering.numbers is None and len(self.parts) == 1
        self._sources = [part._source for part in self.parts]
        self.is_remote = any(getattr(source, "is_remote", False) for source in self._sources)
        self._made_with = [setting for part in self.parts for setting in (part._source, *part._making())]

    @classmethod
    def of(cls, dataset: Any) -> Selection | None:
        """None if the user's own code decides any sample."""
        is_ours = all(
            getattr(type(part), "__getitem__", None) is ImageDataset.__getitem__ for part in parts_of(dataset)
        )
        numbering = Numbering.of(dataset) if is_ours else None
        return cls(numbering) if numbering else None

    @property
    def names(self) -> Sequence[str]:
        return self._sources[0].names if self._is_one_whole else Names(self.size, self.__getitem__)

    def __getitem__(self, index: int) -> Item:
        return self.items([index])[1][0]

    def items(self, indices: Sequence[int]) -> tuple[list[int], list[Item]]:
        """The part that each comes from, and the items."""
        if self._is_one_whole:
            return [0] * len(indices), [self._sources[0][index] for index in indices]
        parts, places = (each.tolist() for each in self._locate(indices))
        return parts, [self._sources[part][place] for part, place in zip(parts, places, strict=True)]

    def labels(self, indices: Sequence[int]) -> np.ndarray:
        """As they are now."""
        if self._is_one_whole:
            return np.asarray(self.parts[0].labels)[indices]
        parts, places = self._locate(indices)
        if len(shapes := {np.shape(part.labels)[1:] for part in self.parts}) > 1:
            raise ValueError(f"The joined data sets have targets of different shapes: {sorted(shapes)}.")
        has_floats = any(np.asarray(part.labels).dtype.kind == "f" for part in self.parts)
        labels = np.empty((len(indices), *shapes.pop()), np.float32 if has_floats else np.int64)
        for part in np.unique(parts):
            labels[parts == part] = np.asarray(self.parts[part].labels)[places[parts == part]]
        return labels

    def fields(self, indices: Sequence[int]) -> dict[str, list[Any]]:
        """A part that lacks a field gives None."""
        if not (names := dict.fromkeys(name for part in self.parts for name in part._fields)):
            return {}
        parts, places = (each.tolist() for each in self._locate(indices))
        rows = [(self.parts[part]._fields, place) for part, place in zip(parts, places, strict=True)]
        return {name: [fields[name][place] if name in fields else None for fields, place in rows] for name in names}

    def read_ahead(self, indices: Sequence[int]) -> None:
        """Start fetching remote items that this process will read. A wrong index is left for the read to report."""
        if self.is_remote and (checked := checked_indices(indices, self.size)) is not None:
            start_reading(self.items(checked.tolist())[1])

    def is_same_as(self, other: Selection) -> bool:
        is_made_alike = list(map(id, self._made_with)) == list(map(id, other._made_with))
        return is_made_alike and self._numbering.is_same_as(other._numbering)

    def _locate(self, given: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        if (indices := checked_indices(given, self.size)) is None:
            raise IndexError(f"Each index must be a whole number below {self.size}, the data set's length: {given}.")
        numbers, starts = self._numbering.numbers_of(indices), self._numbering.starts
        parts = starts.searchsorted(numbers, side="right") - 1
        return parts, numbers - starts[parts]
