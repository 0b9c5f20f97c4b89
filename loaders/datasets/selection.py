"""See through Subset and ConcatDataset to the ImageDatasets that they hold."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch.utils.data import ConcatDataset, Subset

from ..sources.members import Names
from ..sources.read_ahead import start_reading
from ..sources.source import Item
from .image import ImageDataset

_INDEXING = ("__getitem__", "__getitems__", "__len__")


class Selection:
    """Which image of which ImageDataset each index gives, as things stood when this was made. It is a Source.

    Images are numbered through the parts, one after another, and `numbers` has each index's, or is None for all.
    """

    def __init__(self, parts: list[ImageDataset], numbers: np.ndarray | None) -> None:
        self.parts = parts
        self._numbers = numbers
        self._sources = [part._source for part in parts]
        self.is_remote = any(getattr(source, "is_remote", False) for source in self._sources)
        self._starts = np.cumsum([0, *map(len, parts)])
        self._made_with = [setting for part in parts for setting in (part, part._source, *part._making())]

    @classmethod
    def of(cls, dataset: Any) -> Selection | None:
        """None if the user's own code decides any sample."""
        if getattr(type(dataset), "__getitem__", None) is ImageDataset.__getitem__:
            return cls([dataset], None)
        if is_plain(dataset, Subset) and (inner := cls.of(dataset.dataset)):
            indices = _checked(dataset.indices, inner.size)
            return None if indices is None else cls(inner.parts, inner._numbers_of(indices))
        if is_plain(dataset, ConcatDataset):
            members = [member for member in map(cls.of, dataset.datasets) if member]
            if list(dataset.cumulative_sizes) == np.cumsum([member.size for member in members]).tolist() and members:
                return cls._joined(members)
        return None

    @classmethod
    def _joined(cls, members: list[Selection]) -> Selection:
        parts = [part for member in members for part in member.parts]
        if all(member._numbers is None for member in members):
            return cls(parts, None)
        starts = np.cumsum([0, *(member._starts[-1] for member in members[:-1])])
        numbers = [start + each._numbers_of(np.arange(each.size)) for start, each in zip(starts, members, strict=True)]
        return cls(parts, np.concatenate(numbers))

    @property
    def size(self) -> int:
        return int(self._starts[-1]) if self._numbers is None else len(self._numbers)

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
        if self.is_remote and (checked := _checked(indices, self.size)) is not None:
            start_reading(self.items(checked.tolist())[1])

    def is_same_as(self, other: Selection) -> bool:
        if list(map(id, self._made_with)) != list(map(id, other._made_with)):
            return False
        if self._numbers is None or other._numbers is None:
            return self._numbers is other._numbers
        return np.array_equal(self._numbers, other._numbers)

    @property
    def _is_one_whole(self) -> bool:
        return self._numbers is None and len(self.parts) == 1

    def _numbers_of(self, indices: np.ndarray) -> np.ndarray:
        return indices if self._numbers is None else self._numbers[indices]

    def _locate(self, given: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        if (indices := _checked(given, self.size)) is None:
            raise IndexError(f"Each index must be a whole number below {self.size}, the data set's length: {given}.")
        numbers = self._numbers_of(indices)
        parts = self._starts.searchsorted(numbers, side="right") - 1
        return parts, numbers - self._starts[parts]


def is_plain(dataset: object, wrapper: type) -> bool:
    kind = type(dataset)
    return issubclass(kind, wrapper) and all(
        getattr(kind, name, None) is getattr(wrapper, name, None) for name in _INDEXING
    )


def _checked(given: Any, size: int) -> np.ndarray | None:
    """A copy, with negative ones counted from the end. None unless all are within the size."""
    try:
        indices = np.asarray(given)
    except (TypeError, ValueError, RuntimeError):
        return None
    if indices.ndim != 1:
        return None
    if len(indices) and not (indices.dtype.kind in "iu" and -size <= indices.min() and indices.max() < size):
        return None
    indices = indices.astype(np.int64)
    indices[indices < 0] += size
    return indices
