"""Look inside a user's dataset, through wrappers such as Subset and ConcatDataset."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from torch.utils.data import ConcatDataset, Dataset


def layers(dataset: object, above: tuple[int, ...] = ()) -> Iterator[dict[str, Any]]:
    """The attributes of the dataset, and then those of each dataset that it wraps."""
    members = dict(getattr(dataset, "__dict__", {}))  # a copy, since a loading thread may add to it
    yield members
    above += (id(dataset),)
    wrapped = [value for name, value in members.items() if name == "dataset" or isinstance(value, Dataset)]
    for inner in dataset.datasets if isinstance(dataset, ConcatDataset) else wrapped:
        if id(inner) not in above:
            yield from layers(inner, above)
