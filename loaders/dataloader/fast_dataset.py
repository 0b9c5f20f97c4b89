"""What `loader.dataset` is for a data set that we know. Accelerate, for one, builds its own DataLoader on that."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch.utils.data import Dataset

from .fast_path import FastPath


class FastDataset(Dataset[Any]):
    """The user's data set in all but this: a DataLoader's request for a batch of samples takes the fast path."""

    def __init__(self, dataset: Any) -> None:
        _own(self).update(dataset=dataset, path=None)

    def _unwrapped(self) -> Any:
        return _own(self)["dataset"]

    def _fast_path(self) -> FastPath:
        """Checked at every call, since another's DataLoader does not tell us when an epoch starts."""
        own = _own(self)
        if own["path"] is None or own["path"].is_outdated():
            own["path"] = FastPath(own["dataset"])
        return own["path"]

    def __getitems__(self, indices: Sequence[Any]) -> Any:
        return self._fast_path().batch(indices, _uncollated, torch.empty)

    def __getitem__(self, index: Any) -> Any:
        return self._unwrapped()[index]

    def __len__(self) -> int:
        return len(self._unwrapped())

    def __getattribute__(self, name: str) -> Any:
        """`__class__` is the data set's too, so `isinstance` takes this for it."""
        return object.__getattribute__(self, name) if name in _OWN else getattr(_own(self)["dataset"], name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._unwrapped(), name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self._unwrapped(), name)

    def __dir__(self) -> list[str]:
        return dir(self._unwrapped())

    def __eq__(self, other: object) -> bool:
        return self._unwrapped() == (other._unwrapped() if type(other) is FastDataset else other)

    def __hash__(self) -> int:
        return hash(self._unwrapped())

    def __repr__(self) -> str:
        return repr(self._unwrapped())

    def __copy__(self) -> FastDataset:
        return FastDataset(copy.copy(self._unwrapped()))

    def __deepcopy__(self, memo: dict[int, Any]) -> FastDataset:
        return FastDataset(copy.deepcopy(self._unwrapped(), memo))

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return FastDataset, (self._unwrapped(),)


def _uncollated(samples: Any) -> Any:
    return samples


_OWN = frozenset({"_unwrapped", "_fast_path", "__getitems__", "__copy__", "__deepcopy__", "__reduce_ex__"})


def _own(dataset: FastDataset) -> dict[str, Any]:
    return object.__getattribute__(dataset, "__dict__")
