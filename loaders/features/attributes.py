"""Notice, cheaply enough for every batch, that something in a model has been assigned."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from itertools import chain
from operator import attrgetter, is_
from types import FunctionType, ModuleType
from typing import Any

import torch
from torch import nn

DEEPEST = 2  # levels of objects below a layer, as in `self.options.lora["scale"]`
MOST_ITEMS = 256  # a longer list or dict holds data, not settings

_version = attrgetter("_version")


class Attributes:
    """Those of some modules and their layers, private ones too."""

    def __init__(self, modules: Iterable[nn.Module]) -> None:
        layers = {id(layer): layer for module in modules for layer in module.modules()}
        self._views: list[Collection[Any]] = [vars(layer).values() for layer in layers.values()]
        seen, level = set(layers), self._views
        for _ in range(DEEPEST):
            held = {id(value): value for value in chain(*level) if id(value) not in seen}
            seen.update(held)
            level = [view for value in held.values() if (view := _view(value)) is not None and len(view) <= MOST_ITEMS]
            self._views = self._views + level
        tensors = (value for value in chain(*self._views) if isinstance(value, torch.Tensor))
        self._tensors = [tensor for tensor in tensors if not tensor.is_inference()]
        self.accept()

    def accept(self) -> None:
        self._values, self._versions = list(chain(*self._views)), list(map(_version, self._tensors))

    def have_changed(self) -> bool:
        values = list(chain(*self._views))
        is_same = len(values) == len(self._values) and all(map(is_, values, self._values))
        return not is_same or self._versions != list(map(_version, self._tensors))


def _view(value: Any) -> Collection[Any] | None:
    """What it holds, now and later."""
    kind = type(value)
    if issubclass(kind, dict):
        return dict.values(value)
    if kind in (list, set, tuple):
        return value
    if issubclass(kind, torch.Tensor | type | FunctionType | ModuleType) or not kind.__dictoffset__:
        return None
    return object.__getattribute__(value, "__dict__").values()
