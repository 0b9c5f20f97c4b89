"""Turn targets as people have them into an array: names, integers, floats, or a row for each image."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from numbers import Integral, Real
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np

_INTEGER = re.compile(r"[-+]?(?:0|[1-9]\d{0,17})", re.ASCII)  # `007` is a name
_FLOAT = re.compile(r"[-+]?(?:\d+\.\d*|\.\d+|\d+(?=e))(?:e[-+]?\d+)?", re.ASCII | re.IGNORECASE)
_LIKE_NUMBERS = re.compile(r"[\[($€£]?\s*[-+]?\.?\d(?:[\d\s.,'%]|(?<=[e\s,])[-+]|e(?=[-+\d]))*[\])€]?", re.IGNORECASE)
_FLOATS = float, np.floating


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


def places_among(classes: Sequence[str], names: Sequence[str]) -> list[int]:
    """-1 for a name that is no class. One that was written on a Mac may spell é as two characters."""
    places = {normalize("NFC", name): place for place, name in enumerate(classes)}
    places |= {name: place for place, name in enumerate(classes)}
    return [places.get(name, places.get(normalize("NFC", name), -1)) for name in names]


def are_all_missing(values: Any) -> bool:
    if isinstance(values, np.ndarray) and values.dtype.kind in "iubf":
        return bool(np.isnan(values).all())
    return all(_is_missing(value) or (isinstance(value, list) and not value) for value in values)


def of_columns(columns: Sequence[Any], where: str, classes: list[str] | None) -> Targets:
    """Several columns of numbers make a row for each image."""
    found = [of_values(column, where, None, strict=False) for column in columns]
    if any(each.classes for each in found):
        name = next(each.classes[0] for each in found if each.classes)
        raise ValueError(f"{where} must all be numbers, to make a row for each image, and one is {name!r}.")
    if any(each.labels.dtype.kind == "f" or each.doubts for each in found):  # then a gap is NaN in every column
        found = [of_values(column, where, None, as_floats=True) for column in columns]
    rows = np.column_stack([each.labels for each in found])
    return Targets(rows, classes or [], [doubt for each in found for doubt in each.doubts][:1])


def of_values(
    values: Any, where: str, classes: list[str] | None, *, as_floats: bool = False, strict: bool = True
) -> Targets:
    """`where` names the values in messages. In a list, None, NaN and blank text stand for no label.

    If `strict`, numbers that cannot be read are an error, and not names.
    """
    if isinstance(values, np.ndarray) and values.dtype.kind in "iubf":
        gaps = np.isnan(values) if values.ndim == 1 else np.zeros(len(values), bool)
        return _of_numbers(np.where(gaps, 0, values) if gaps.any() else values, gaps, where, classes, as_floats)
    values = [None if _is_missing(value) else value for value in values]
    present = [value for value in values if value is not None]
    kinds = set(map(type, present))
    missing = np.array([value is None for value in values], bool)
    if any(issubclass(kind, str) for kind in kinds) and all(issubclass(kind, str | Real) for kind in kinds):
        return _of_names([value if value is None else str(value) for value in values], where, classes, strict)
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
    if is_float and classes and numbers.ndim == 1 and np.isfinite(numbers).all() and not (numbers % 1).any():
        is_float = False  # pandas turns whole numbers into floats where one is missing
    labels: np.ndarray = numbers.astype(np.float32 if is_float else np.int64)
    labels[missing] = np.nan if is_float else -1
    if classes and labels.ndim == 1 and not is_float:
        gaps = missing if "-1" in classes else labels == -1
        used = [str(label) for label in np.unique(labels[~gaps])]
        if set(used) <= set(classes) or all(name.isdecimal() for name in classes):  # the numbers are the names
            return _of_names(np.where(gaps, np.array(None), labels.astype(str)).tolist(), where, classes)
        if len(wrong := labels[(labels < -1) | (labels >= len(classes))]):
            raise ValueError(f"{where} include {wrong[0]}, but there are only {len(classes):,} classes.")
    return Targets(labels, classes or [], _gaps(where, int(missing.sum()), len(labels), "NaN" if is_float else "-1"))


def _of_names(names: list[str | None], where: str, classes: list[str] | None, strict: bool = True) -> Targets:
    used = sorted({name for name in names if name is not None})
    doubts = _gaps(where, names.count(None), len(names), "-1")
    if classes is None:
        # A Mac spells é as two characters. The one character sorts later, so it is the spelling that stays.
        classes = sorted({normalize("NFC", name): name for name in used}.values())
        doubts += _unlikely_classes(classes, where, strict)
    label_of: dict[str | None, int] = dict(zip(used, places_among(classes, used), strict=True))
    if unknown := [name for name in used if label_of[name] < 0]:
        raise ValueError(
            f"{where} have {len(unknown):,} value(s) that are not among the classes, such as {unknown[0]!r}. "
            f"Add them to classes, which begins with {classes[:3]}, or leave those images out."
        )
    return Targets(np.array([label_of.get(name, -1) for name in names], np.int64), classes, doubts)


def _unlikely_classes(names: list[str], where: str, strict: bool) -> Iterator[str]:
    numbers = [name for name in names if _LIKE_NUMBERS.fullmatch(name)]
    if numbers[1:] and 2 * len(numbers) > len(names) and (others := [name for name in names if not name.isdecimal()]):
        odd = next((name for name in others if isinstance(number_in(name), str)), max(others, key=lambda n: "," in n))
        if strict and not all(name.isdecimal() or isinstance(number_in(name), int) for name in numbers):
            raise ValueError(
                f"{where} look like numbers, but cannot be read as such, because one is {odd!r}. Write them all as "
                "plain numbers, and a row of them as several columns. If they are names, list them in classes=."
            )
        yield (
            f"{where} are taken as class names, although most are numbers, because one is {odd!r}. "
            "Write them all as plain numbers, or pass classes=."
        )
        return
    first: dict[str, str] = {}
    for name in names:
        if (other := first.setdefault(normalize("NFKC", name).casefold().strip().rstrip("."), name)) != name:
            yield f"{where} have {other!a} and {name!a}, which are two classes. Spell them alike, or pass classes=."
            return


def _gaps(where: str, count: int, total: int, mark: str) -> list[str]:
    return [f"{where} are missing for {count:,} of {total:,} images, which get {mark}."] if count else []


def _is_missing(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value is None or (isinstance(value, _FLOATS) and math.isnan(value)) or type(value).__name__ == "NAType"
