"""What every source offers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol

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
    """A list of items. It is shared between threads and sent to processes.

    One that has `is_remote = True` is read ahead, through each item's `span`.
    """

    @property
    def names(self) -> Sequence[str]: ...

    def __getitem__(self, index: int) -> Item: ...


class Column(Protocol):
    """A value for each item, such as its caption."""

    def __getitem__(self, index: int, /) -> Any: ...


class Downloads(Protocol):
    """A local cache of remote bytes."""

    size_limit: int

    def get(self, url: str, offset: int, size: int, version: int, expected: int) -> bytes | None: ...

    def put(self, url: str, offset: int, size: int, version: int, data: bytes) -> None: ...

    def drop(self, url: str, offset: int, size: int) -> None: ...


@dataclass(frozen=True)
class Wanted:
    """The arguments of `ImageDataset` that say what to read. It describes them."""

    classes: list[str] | None = None
    image: str | None = None
    label: str | tuple[str, ...] | None = None
    fields: tuple[str, ...] = ()
    root: str | None = None
    downloads: Downloads | None = None
    encoding: str | None = None
    strict_labels: bool = True  # False for a caller that only times the images, or extracts their features

    def __post_init__(self) -> None:
        if not isinstance(self.encoding, str | None):
            raise TypeError(f'encoding must be a name such as "gbk", not {self.encoding!r}.')
        try:
            "a".encode("utf-8" if self.encoding is None else self.encoding)
        except (LookupError, ValueError):
            raise ValueError(
                f'encoding={self.encoding!r} is no text encoding that Python knows. Give one such as "gbk" or "cp932".'
            ) from None

    @property
    def labels(self) -> tuple[str, ...]:
        return (self.label,) if isinstance(self.label, str) else self.label or ()

    @property
    def names_columns(self) -> bool:
        return bool(self.image or self.label or self.fields)

    def refuse_columns(self, subject: str) -> None:
        if self.names_columns or self.root is not None:
            raise ValueError(
                f"{subject} has no columns for image=, label=, fields= or root=. Assign data.labels instead."
            )


class Found(NamedTuple):
    source: Source
    labels: np.ndarray
    classes: list[str]
    doubts: Sequence[str] = ()  # warnings for a caller that uses the labels
    fields: Mapping[str, Column] = MappingProxyType({})
