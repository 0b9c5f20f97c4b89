"""What loaders yield."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, fields, replace
from operator import itemgetter
from typing import Any, ClassVar, TypeVar

import torch
from torch.utils import _pytree

T = TypeVar("T", bound=type)
P = TypeVar("P", bound="_Pair")
Device = str | int | torch.device


class _Context(tuple[str, ...]):
    """A batch's paths, for torch to hash and compare. Its fields go along, since they follow from the paths."""

    fields: dict[str, list[Any]]

    @classmethod
    def of(cls, batch: Any) -> tuple[str, ...]:
        if not getattr(batch, "fields", None):
            return tuple(batch.paths)
        context = cls(batch.paths)
        context.fields = batch.fields
        return context


def pytree_node(cls: T) -> T:
    """Register a batch type with torch. Its paths are context, so that a function mapped over it sees only tensors."""
    names = [each.name for each in fields(cls) if each.name not in ("paths", "fields")]

    def flatten(batch: Any) -> tuple[list[Any], Any]:
        return [getattr(batch, name) for name in names], _Context.of(batch)

    def flatten_with_keys(batch: Any) -> tuple[list[Any], Any]:
        return [(_pytree.GetAttrKey(name), getattr(batch, name)) for name in names], _Context.of(batch)

    def unflatten(values: Any, paths: Any) -> Any:
        return cls(**dict(zip(names, values, strict=True)), paths=list(paths), **getattr(paths, "__dict__", {}))

    _pytree.register_pytree_node(cls, flatten, unflatten, flatten_with_keys_fn=flatten_with_keys)
    return cls


def moved(batch: Any, names: tuple[str, ...], device: Device, non_blocking: bool) -> Any:
    """A copy of the batch, with those fields on `device`."""
    tensors = {name: _to(getattr(batch, name), device, non_blocking) for name in names}
    return replace(batch, **tensors)


def _to(value: Any, device: Device, non_blocking: bool) -> Any:
    """A tensor, or a list of views."""
    return _pytree.tree_map_only(torch.Tensor, lambda each: each.to(device=device, non_blocking=non_blocking), value)


class _Pair:
    """A batch that unpacks as the two of its fields that are on the device."""

    _pair: ClassVar[tuple[str, str]]

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update({"fields": {}} | state)  # a pickle may have none

    def __iter__(self) -> Iterator[torch.Tensor]:
        return iter([getattr(self, name) for name in self._pair])

    def __getitem__(self, index: int) -> torch.Tensor:
        return tuple(self)[index]

    def __len__(self) -> int:
        """2, as it unpacks. The number of images is `len(batch.paths)`."""
        return 2

    def to(self: P, device: Device, non_blocking: bool = False) -> P:
        """A batch with those two fields on `device`. Accelerate and Lightning move a batch with this."""
        return moved(self, self._pair, device, non_blocking)


@pytree_node
@dataclass(eq=False)
class Batch(_Pair):
    """`images` and `labels` are on the loader's device, the rest on the host. It unpacks as `images, labels`."""

    images: torch.Tensor
    labels: torch.Tensor
    indices: torch.Tensor
    paths: list[str]
    fields: dict[str, list[Any]] = field(default_factory=dict)  # for each of the data set's, a value for each image

    _pair = "images", "labels"


class ListBatch(list[Any], Batch):
    """The Batch of a Subset or ConcatDataset. It is also the list `[images, labels]` that DataLoader gives."""

    def __init__(
        self, pair: Iterable[Any] = (), indices: Any = None, paths: Iterable[str] = (), fields: Any = None
    ) -> None:
        super().__init__(pair)
        self.indices, self.paths, self.fields = indices, list(paths), fields or {}

    images = property(itemgetter(0), lambda self, images: self.__setitem__(0, images))
    labels = property(itemgetter(1), lambda self, labels: self.__setitem__(1, labels))

    def to(self, device: Device, non_blocking: bool = False) -> ListBatch:
        return ListBatch(_to(list(self), device, non_blocking), self.indices, self.paths, self.fields)


_pytree.register_pytree_node(
    ListBatch,
    lambda batch: (list(batch), (tuple(batch.indices.tolist()) if batch.paths else (), _Context.of(batch))),
    lambda values, context: ListBatch(
        values,
        torch.tensor(context[0], dtype=torch.int64, device="cpu"),
        context[1],
        getattr(context[1], "fields", None),
    ),
)


@pytree_node
@dataclass(eq=False)
class FeatureBatch(_Pair):
    """A Batch with `features` in place of `images`. It unpacks as `features, labels`."""

    features: torch.Tensor
    labels: torch.Tensor
    indices: torch.Tensor
    paths: list[str]
    fields: dict[str, list[Any]] = field(default_factory=dict)  # for each of the data set's, a value for each image

    _pair = "features", "labels"
