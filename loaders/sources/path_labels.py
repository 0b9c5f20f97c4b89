"""Labels that lie in the containers' own paths, as in `cats.zip`, `cat/0.tar` and `label=cat/0.parquet`."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from urllib.parse import unquote

import numpy as np

from .classes import of_folders
from .locations import KINDS
from .shard_names import CLASS_NAME
from .targets import Targets, none_for, places_among
from .urls import absolute, is_web, without_query

_ENDING = re.compile(f"(?:{'|'.join(re.escape(end) for ends in KINDS.values() for end in ends)})$", re.IGNORECASE)
_SHARD_NUMBERS = re.compile(r"[\da-f-]{8,}|[\d\W_]")  # with the digests that some writers add
_PARTITION = re.compile(r"([^=]+)=(.*)")
_NULL = "__HIVE_DEFAULT_PARTITION__"


def partitions_of(container: str) -> dict[str, str]:
    """The columns that Hive's layout keeps in folders' names. A null is empty."""
    found = filter(None, map(_PARTITION.fullmatch, _parts(container)[:-1]))
    return {unquote(each[1]): "" if each[2] == _NULL else unquote(each[2]) for each in found}


def names_of(containers: Sequence[str]) -> list[str]:
    """The class that each would stand for: the first part of its path in which they differ."""
    paths = [_parts(container) for container in containers]
    depth = len(os.path.commonprefix([path[:-1] for path in paths]))  # noqa: RUF071 (they are lists of names)
    return [_ENDING.sub("", path[depth]) for path in paths]


def are_classes(names: list[str], kind: str, classes: list[str] | None) -> bool:
    """Containers' names count if `classes` has them, or they are archives' words."""
    if classes is None:
        return kind in ("tar", "zip") and len(names) > 1 and all(map(CLASS_NAME.fullmatch, names))
    return max(places_among(classes, names)) >= 0


def of_containers(
    containers: Sequence[str], counts: Sequence[int], kind: str, classes: list[str] | None, strict: bool = True
) -> Targets:
    """For containers with no labels in them."""
    names = names_of(containers)
    used = sorted(set(names))
    if are_classes(used, kind, classes):
        folder = os.path.commonprefix([os.path.dirname(each) + "/" for each in containers]).rpartition("/")[0]  # noqa: RUF071
        numbers, doubts = of_folders(folder or os.curdir, used, classes, strict)
        label_of = dict(zip(used, numbers, strict=True))
        return Targets(
            np.repeat(np.array([label_of[name] for name in names], np.int64), counts), classes or used, doubts
        )
    are_shards = kind != "zip" and len({_SHARD_NUMBERS.sub("", name) for name in used}) == 1
    if len(used) == 1 or (are_shards and not classes):
        return none_for(sum(counts), classes)
    doubt = (
        f"All images of {containers[0]} and the other files get the label -1. If they hold labels, say which with "
        f"label=. If names such as {used[0]!r} and {used[1]!r} are the classes, pass those as classes=."
    )
    return none_for(sum(counts), classes)._replace(doubts=[doubt])


def _parts(container: str) -> list[str]:
    path = absolute(container).replace(os.sep, "/")
    return [unquote(part) if is_web(path) else part for part in without_query(path).split("/")]
