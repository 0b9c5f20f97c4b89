"""Refuse a ConcatDataset of our data sets in which a label has two meanings."""

from __future__ import annotations

from typing import Any

from .wrappers import parts_of


def check_classes(dataset: Any) -> None:
    """A data set may lack the last of another's classes, since its labels then mean the same."""
    ours = (part for part in parts_of(dataset) if _is_ours(part) and len(part.classes))
    parts = sorted(ours, key=lambda part: -len(part.classes))
    if all(_agrees(part, parts[0]) for part in parts[1:]):
        return
    first, *others = [part for part in parts if _uses_classes(part)] or [None]
    for part in others:
        if not _agrees(part, first):
            pairs = enumerate(zip(first.classes, part.classes, strict=False))
            label, names = next((label, names) for label, names in pairs if names[0] != names[1])
            raise ValueError(
                f"The joined data sets disagree on their classes: label {label} is {names[0]!r} in one and "
                f"{names[1]!r} in another. Give each the same list of all the names as classes=, or as `names` in a "
                "detection set's yaml."
            )


def _agrees(part: Any, longer: Any) -> bool:
    return list(part.classes) == list(longer.classes[: len(part.classes)])


def _is_ours(dataset: Any) -> bool:
    """Not with a `__getitem__` of the user's, which may renumber the labels."""
    return str(getattr(getattr(type(dataset), "__getitem__", None), "__module__", "")).startswith("loaders.")


def _uses_classes(part: Any) -> bool:
    """Not if it has no labels, or if the user has assigned numbers that its classes do not name."""
    labels = getattr(part, "labels", None)
    if labels is None or labels.ndim > 1:
        return True
    return labels.dtype.kind == "i" and 0 <= labels.max(initial=-1) < len(part.classes)
