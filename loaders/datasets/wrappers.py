"""See through Subset and ConcatDataset, and the wrapper that our DataLoader shows as its `dataset`."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import ConcatDataset, Dataset, Subset

_INDEXING = ("__getitem__", "__getitems__", "__len__")


def children(dataset: Any) -> Sequence[Any] | None:
    """None unless it is a wrapper that only passes indices on."""
    kind = type(dataset)
    if unwrapped := getattr(kind, "_unwrapped", None):
        return [unwrapped(dataset)]
    base = Subset if issubclass(kind, Subset) else ConcatDataset if issubclass(kind, ConcatDataset) else None
    if not base or (
        kind is not base and any(getattr(kind, each, None) is not getattr(base, each, None) for each in _INDEXING)
    ):
        return None
    return [dataset.dataset] if base is Subset else dataset.datasets


def parts_of(dataset: Any) -> list[Any]:
    """The data sets within all wrappers."""
    inner = children(dataset)
    return [dataset] if inner is None else [part for each in inner for part in parts_of(each)]


def locate(dataset: Any, index: Any) -> tuple[Any, Any]:
    """The part that the index now leads to, and its index there. A wrong one raises."""
    while (inner := children(dataset)) is not None:
        member = 0
        if issubclass(type(dataset), Subset):
            index = dataset.indices[index]
        elif issubclass(type(dataset), ConcatDataset):
            index = range(len(dataset))[index]
            member = bisect_right(dataset.cumulative_sizes, index)
            index -= dataset.cumulative_sizes[member - 1] if member else 0
        dataset = inner[member]
    return dataset, index


class Numbering(NamedTuple):
    """Where all the indices led when this was made. The parts' samples are numbered one after another."""

    parts: list[Any]
    starts: np.ndarray  # the number of each part's first sample, and then their total
    numbers: np.ndarray | None  # of each index, or None for all in their order

    @classmethod
    def of(cls, dataset: Any) -> Numbering | None:
        """None if any index is wrong, which the wrapper is left to report."""
        if (inner := children(dataset)) is None:
            return cls([dataset], np.array([0, len(dataset)]), None)
        members = [member for member in map(cls.of, inner) if member]
        if not members or len(members) < len(inner):
            return None
        if issubclass(type(dataset), Subset):
            indices = checked_indices(dataset.indices, members[0].size)
            return None if indices is None else members[0]._replace(numbers=members[0].numbers_of(indices))
        if not issubclass(type(dataset), ConcatDataset):
            return members[0]
        is_current = list(dataset.cumulative_sizes) == np.cumsum([member.size for member in members]).tolist()
        return cls._joined(members) if is_current else None

    @classmethod
    def _joined(cls, members: list[Numbering]) -> Numbering:
        parts = [part for member in members for part in member.parts]
        starts = np.cumsum([0, *map(len, parts)])
        if all(member.numbers is None for member in members):
            return cls(parts, starts, None)
        firsts = np.cumsum([0, *(member.starts[-1] for member in members[:-1])])
        numbers = [first + each.numbers_of(np.arange(each.size)) for first, each in zip(firsts, members, strict=True)]
        return cls(parts, starts, np.concatenate(numbers))

    @property
    def size(self) -> int:
        return int(self.starts[-1]) if self.numbers is None else len(self.numbers)

    def numbers_of(self, indices: Any) -> Any:
        return indices if self.numbers is None else self.numbers[indices]

    def is_same_as(self, other: Numbering | None) -> bool:
        if not other or list(map(id, self.parts)) != list(map(id, other.parts)):
            return False
        if self.numbers is None or other.numbers is None:
            return self.numbers is other.numbers
        return np.array_equal(self.numbers, other.numbers)


def checked_indices(given: Any, size: int) -> np.ndarray | None:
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


def layers(dataset: object, above: tuple[int, ...] = ()) -> Iterator[dict[str, Any]]:
    """The attributes of the dataset, and then those of each dataset that it holds, even behind the user's own code."""
    members = dict(getattr(dataset, "__dict__", {}))  # a copy, since a loading thread may add to it
    yield members
    above += (id(dataset),)
    held = [value for name, value in members.items() if name == "dataset" or isinstance(value, Dataset)]
    for inner in dataset.datasets if isinstance(dataset, ConcatDataset) else held:
        if id(inner) not in above:
            yield from layers(inner, above)
