"""Decide which of a table's columns hold the picture, the target and the fields."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np

from . import targets
from .folder import EXTENSIONS
from .source import Wanted

IMAGE_NAMES = ("image", "img", "jpg", "png", "webp", "file_name", "filename", "path", "image_path", "filepath", "file")
LABEL_NAMES = ("label", "labels", "cls")
# Without their spaces, hyphens and underscores. A table that has no label may use these for something else.
OTHER_LABEL_NAMES = (
    *("class", "classname", "classlabel", "classid", "classindex", "classidx", "labelname", "labelid"),
    *("target", "category", "categoryname", "categoryid"),
)
NOT_PICTURES = ("mask", "seg", "label", "annot", "depth", "thumb")
SAMPLED_ROWS = 20

_NO_LABEL = re.compile(
    r"|unnamed\d*|indexlevel\d+|(?:image|img|file|row)?(?:id|index|key|name|width|height|size)|split"
    r"|.*(?:url|path|file|filename|image|mask|caption|text|prompt)s?"
)


class Chosen(NamedTuple):
    image: str
    labels: list[str]
    fields: dict[str, str]  # each column, under the name that was asked for


def choose(
    title: str,
    own: Sequence[str],
    wanted: Wanted,
    holds_images: Callable[[str], bool],
    typed: Sequence[str] = (),
    partitions: Sequence[str] = (),
) -> Chosen:
    """`typed` are the columns that are declared to hold classes, and `partitions` those in folders' names."""
    columns = [*own, *(name for name in partitions if name not in own)]

    def named(name: str) -> str:
        found = [each for each in columns if each == name] or [each for each in columns if same(each, name)]
        if len(found) != 1:
            raise ValueError(f"{title} has {'several columns' if found else 'no column'} {name!r}. {listed(columns)}")
        return found[0]

    def usual(names: Sequence[str], among: Sequence[str]) -> list[str]:
        return [each for name in names for each in among if same(each, name)][:1]

    likely = [] if wanted.image else [each for each in own if holds_images(each)]
    images = [wanted.image] if wanted.image else usual(IMAGE_NAMES, likely or own) or likely
    # The pictures may be named by bare ids, so that only their masks' paths have an extension.
    if len(images) != 1 or (not wanted.image and any(word in images[0].lower() for word in NOT_PICTURES)):
        raise ValueError(f"Say with image= which column of {title} holds the pictures. {listed(columns)}")
    labels = wanted.labels or usual(LABEL_NAMES, own) or (typed if len(typed) == 1 else usual(LABEL_NAMES, columns))
    if not labels:
        others = [each for name in OTHER_LABEL_NAMES for each in own if _letters(each) == name]
        labels = [each for each in others if not same(each, images[0]) and not holds_images(each)][:1]
    if named(images[0]) not in own:
        raise ValueError(f"{title} has {images[0]!r} only in a folder's name, so that cannot hold the pictures.")
    return Chosen(named(images[0]), list(map(named, labels)), {name: named(name) for name in wanted.fields})


def may_be_chosen(column: str, wanted: Wanted) -> bool:
    """By its name. Any column may also be chosen for holding images."""
    names = [*([wanted.image] if wanted.image else IMAGE_NAMES), *wanted.labels, *wanted.fields]
    return any(same(column, name) for name in names) or (not wanted.labels and is_label_name(column))


def is_label_name(column: str) -> bool:
    return any(same(column, name) for name in LABEL_NAMES) or _letters(column) in OTHER_LABEL_NAMES


def unread_labels(title: str, own: Sequence[str], chosen: Chosen, wanted: Wanted) -> list[str]:
    """A warning for a table without a label, if one of its columns may be that."""
    others = [each for each in own if each != chosen.image and not _NO_LABEL.fullmatch(_letters(each))]
    if chosen.labels or not (others := [each for each in others if each not in chosen.fields.values()]):
        return []
    return [
        f"All images of {title} get the label -1, since no column has a label's usual name. {listed(own)} If one holds "
        f"the labels, name it, as in label={others[0][:40]!r}."
    ]


def same(column: str, name: str) -> bool:
    return normalize("NFC", column.strip().casefold()) == normalize("NFC", name.strip().casefold())


def _letters(column: str) -> str:
    return re.sub(r"[\W_]", "", column.casefold())


def listed(columns: Sequence[str]) -> str:
    return f"Its columns are {', '.join(repr(each[:40]) for each in columns[:20])}{', ...' * (len(columns) > 20)}."


def is_image(value: Any) -> bool:
    if isinstance(value, str):
        return value.strip().lower().partition("?")[0].endswith(EXTENSIONS)
    return isinstance(value, bytes) or (isinstance(value, Mapping) and "bytes" in value)


def class_names(schema: Any) -> dict[str, list[str]]:
    """Of each ClassLabel column, from what Hugging Face notes in an Arrow schema."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"].items()
        return {name: [*map(str, each["names"])] for name, each in features if "names" in each and "_type" in each}
    except (TypeError, KeyError, ValueError, AttributeError):
        return {}


def targets_of(
    title: str, count: int, columns: Mapping[str, Any], wanted: Wanted, names: Mapping[str, list[str]]
) -> targets.Targets:
    """`columns` are those with the target."""
    where = f"The labels ({', '.join(columns)}) of {title}"
    if not columns:
        return targets.none_for(count, wanted.classes)
    if wanted.label and (empty := [name for name, values in columns.items() if targets.are_all_missing(values)]):
        raise ValueError(
            f"Every cell of the column {empty[0]!r} in {title} is empty. Name another column with label=, or leave "
            "label= out if these images have no labels."
        )
    if isinstance(wanted.label, tuple):
        return targets.of_columns(list(columns.values()), where, wanted.classes)
    ((name, values),) = columns.items()
    if not (wanted.label or name in names) and _are_no_labels(name, values[:1000]):
        doubt = f"All images of {title} get the label -1, since its column {name!r} holds neither names nor numbers."
        return targets.none_for(count, wanted.classes)._replace(doubts=[f"{doubt} To use it, pass label= or fields=."])
    if name not in names:
        return targets.of_values(values, where, wanted.classes, strict=wanted.strict_labels)
    labels, _, doubts = targets.of_values(values, where, None)
    if labels.dtype.kind != "i" or labels.min() < -1 or labels.max() >= len(names[name]):
        raise ValueError(f"{where} must be whole numbers from -1 to {len(names[name]) - 1}, one for each class name.")
    if wanted.classes is None:
        return targets.Targets(labels, names[name], doubts)
    return targets.of_values(np.array([*names[name], None], object)[labels], where, wanted.classes)


def _are_no_labels(name: str, values: Any) -> bool:
    """A `label` may be a mask or its path, and a `target` also boxes."""
    is_nested = any(isinstance(value, list | tuple | Mapping | np.ndarray) for value in values)
    return any(map(is_image, values)) or (is_nested and _letters(name) in OTHER_LABEL_NAMES)


def values_of(column: Any) -> Any:
    """An Arrow column as an array if it holds numbers without gaps, or else as a list."""
    import pyarrow as pa

    is_number = pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
    return column.to_numpy() if is_number and not column.null_count else column.to_pylist()


class ArrowColumn:
    """Python's values, each made when it is asked for. A Hugging Face table that is on disk is pickled as its path."""

    def __init__(self, table: Any, name: str, rows: np.ndarray | None = None) -> None:
        self._table, self._name, self._rows = table, name, rows
        self._chunks = table.column(name).chunks
        self._starts = np.cumsum([0, *map(len, self._chunks)])

    def __reduce__(self) -> tuple[Any, ...]:
        return ArrowColumn, (self._table, self._name, self._rows)

    def __len__(self) -> int:
        return int(self._starts[-1]) if self._rows is None else len(self._rows)

    def __getitem__(self, index: int) -> Any:
        row = range(len(self))[index] if self._rows is None else self._rows.item(index)
        number = self._starts.searchsorted(row, side="right") - 1
        return self._chunks[number][row - self._starts.item(number)].as_py()
