"""Turn targets as people have them into an array: names, integers, floats, or a row for each image."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np

_INTEGER = re.compile(r"[-+]?(?:0|[1-9]\d{0,17})", re.ASCII)  # `007` is a name
_FLOAT = re.compile(r"[-+]?(?:\d+\.\d*|\.\d+|\d+(?=e))(?:e[-+]?\d+)?", re.ASCII | re.IGNORECASE)


class Targets(NamedTuple):
    labels: np.ndarray  # int64, where -1 is none; or float32, where NaN is
    classes: list[str]
    doubts: Sequence[str] = ()


def number_in(text: str) -> int | float | str | None:
    """The number, or else the text, without the blanks around it. None if there is nothing else."""
    text = text.strip()
    return int(text) if _INTEGER.fullmatch(text) else float(text) if _FLOAT.fullmatch(text) else text or None


def none_for(count: int, classes: list[str] | None) -> Targets:
    return Targets(np.full(count, -1, np.int64), classes or [])


def of_columns(columns: Sequence[Any], where: str, classes: list[str] | None) -> Targets:
    """Several columns of numbers make a row for each image."""
    found = [of_values(column, where, None) for column in columns]
    if any(each.classes for each in found):
        name = next(each.classes[0] for each in found if each.classes)
        raise ValueError(f"{where} must all be numbers, to make a row for each image, and one is {name!r}.")
    if any(each.labels.dtype.kind == "f" or each.doubts for each in found):  # then a gap is NaN in every column
        found = [of_values(column, where, None, as_floats=True) for column in columns]
    rows = np.column_stack([each.labels for each in found])
    return Targets(rows, classes or [], [doubt for each in found for doubt in each.doubts][:1])


def of_values(values: Any, where: str, classes: list[str] | None, *, as_floats: bool = False) -> Targets:
    """`where` names the values in messages. In a list, None and NaN stand for no label."""
    if isinstance(values, np.ndarray) and values.dtype.kind in "iubf":
        return _of_numbers(values, np.zeros(len(values), bool), where, classes, as_floats)
    values = [None if _is_missing(value) else value for value in values]
    present = [value for value in values if value is not None]
    kinds = set(map(type, present))
    missing = np.array([value is None for value in values], bool)
    if any(issubclass(kind, str) for kind in kinds) and all(issubclass(kind, str | Real) for kind in kinds):
        return _of_names([value if value is None else str(value) for value in values], where, classes)
    try:
        numbers = np.array(present, np.int64 if all(issubclass(kind, Integral) for kind in kinds) else None)
    except (ValueError, OverflowError):
        numbers = None
    if numbers is None or numbers.dtype.kind not in "iubf":
        raise ValueError(
            f"{where} must be names, numbers, or rows of numbers that are all as long. The first is "
            f"{repr(present[0])[:60]}. Pass any other values on with fields=."
        )
    full = np.zeros((len(values), *numbers.shape[1:]), numbers.dtype)
    full[~missing] = numbers
    return _of_numbers(full, missing, where, classes, as_floats)


def _of_numbers(
    numbers: np.ndarray, missing: np.ndarray, where: str, classes: list[str] | None, as_floats: bool
) -> Targets:
    is_float = as_floats or numbers.dtype.kind == "f"
    labels: np.ndarray = numbers.astype(np.float32 if is_float else np.int64)
    labels[missing] = np.nan if is_float else -1
    if classes and labels.ndim == 1 and not is_float:
        used = [str(label) for label in np.unique(labels) if label != -1]
        if set(used) <= set(classes) or all(name.isdecimal() for name in classes):  # the numbers are the names
            return _of_names([None if label == -1 else str(label) for label in labels.tolist()], where, classes)
        if len(wrong := labels[(labels < -1) | (labels >= len(classes))]):
            raise ValueError(f"{where} include {wrong[0]}, but there are only {len(classes):,} classes.")
    return Targets(labels, classes or [], _gaps(where, int(missing.sum()), len(labels), "NaN" if is_float else "-1"))


def _of_names(names: list[str | None], where: str, classes: list[str] | None) -> Targets:
    used = sorted({name for name in names if name is not None})
    doubts = _gaps(where, names.count(None), len(names), "-1")
    if classes is None:
        classes = used
        words = [name for name in used if isinstance(number_in(name), str) and not name.isdecimal()]
        if words and len(used) > 4 * len(words):
            doubts += [
                f"{where} are taken as class names, although most are numbers, because one is {words[0]!r}. "
                "Correct it, or pass classes=."
            ]
    numbers = {normalize("NFC", name): number for number, name in enumerate(classes)}
    numbers |= {name: number for number, name in enumerate(classes)}
    label_of: dict[str | None, int] = {
        name: numbers.get(name, numbers.get(normalize("NFC", name), -1)) for name in used
    }
    if unknown := [name for name in used if label_of[name] < 0]:
        raise ValueError(
            f"{where} have {len(unknown):,} value(s) that are not among the classes, such as {unknown[0]!r}. "
            f"Add them to classes, which begins with {classes[:3]}, or leave those images out."
        )
    return Targets(np.array([label_of.get(name, -1) for name in names], np.int64), classes, doubts)


def _gaps(where: str, count: int, total: int, mark: str) -> list[str]:
    return [f"{where} are missing for {count:,} of {total:,} images, which get {mark}."] if count else []


def _is_missing(value: Any) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value)) or type(value).__name__ == "NAType"
