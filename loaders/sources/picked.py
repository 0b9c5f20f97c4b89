"""Names that carry their items, so that a list of some images of any source can be loaded as a list of paths is."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .local import LocalFile
from .source import Item, Source


class ItemName(str):
    item: Item

    def __new__(cls, item: Item) -> ItemName:
        name = super().__new__(cls, item.name)
        name.item = item
        return name

    def __reduce__(self) -> tuple[Any, ...]:
        return ItemName, (self.item,)


class NamedItems:
    def __init__(self, names: Sequence[str]) -> None:
        self.names = list(names)
        self.is_remote = any(getattr(item_at(name), "span", None) for name in names)

    def __getitem__(self, index: int) -> Item:
        return item_at(self.names[index])


class _Picks(Sequence[str]):
    def __init__(self, source: Source, indices: range) -> None:
        self._source, self._indices = source, indices

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return _Picks(self._source, self._indices[index])
        item = self._source[self._indices[index]]
        return item.name if isinstance(item, LocalFile) else ItemName(item)


def picks(source: Source) -> Sequence[str]:
    """The source's names, each of which `item_at` can turn back into its item."""
    return _Picks(source, range(len(source.names)))


def item_at(name: str) -> Item:
    return name.item if isinstance(name, ItemName) else LocalFile(name)
