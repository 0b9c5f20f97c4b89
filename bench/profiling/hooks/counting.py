"""How many images a batch holds, whatever its shape."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

_DEEPEST = 4


def images_in(batch: Any, planned: int | None, collated: bool) -> int:
    """`planned` is what the loader's settings give for this batch, where they say."""
    if type(batch).__module__.startswith("loaders.") and hasattr(batch, "paths"):
        return len(batch.paths)
    shape, holder = _first_array(batch)
    if len(shape) >= 4:
        return int(shape[0])
    if planned:
        return planned
    if not collated:  # one sample, unless the data set makes its own batches
        return int(shape[0]) if len(shape) == 2 else 1
    if holder is not None and (not shape or (len(shape) == 3 and holder is not batch)):
        return len(holder)  # pictures of several sizes, left in a list
    return int(shape[0]) if shape else 1


def _first_array(value: Any) -> tuple[tuple[int, ...], Any]:
    """Its shape, and the innermost list on the way to it."""
    holder = None
    for _ in range(_DEEPEST):
        if isinstance(shape := getattr(value, "shape", None), tuple):
            return shape, holder
        if isinstance(value, (list, tuple)) and value:
            holder, value = value, value[0]
        elif isinstance(value, Mapping) and value:
            value = max(value.values(), key=lambda each: getattr(each, "ndim", 0))
        else:
            break
    return (), holder
