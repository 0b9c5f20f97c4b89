"""Choose the shards among the files of a folder, on a disk or at an address. Names start at that folder."""

from __future__ import annotations

import json
import os
import posixpath
import re
from collections.abc import Iterable, Sequence
from typing import Any

from ..errors import BadImageError
from . import glance, shard_names
from .blobs import blob_at
from .local import read
from .locations import ARCHIVES, CONTAINER_ENDINGS, TABLES, kind_of
from .metadata import METADATA
from .remote.transport import get
from .urls import is_url, joined, shown

GLANCES = 32  # at most, into the containers that lie beside loose images


def containers_among(names: Iterable[str], classes: Sequence[str]) -> list[str]:
    found = sorted(name for name in names if name.lower().endswith(CONTAINER_ENDINGS))
    found = [name for name in found if posixpath.basename(name) not in METADATA]
    are_archives = any(kind_of(name) in ARCHIVES for name in found)
    return shard_names.without_working_files(found, classes, are_archives=are_archives)


def saved(folder: str, names: Sequence[str], within: str = "") -> list[str] | None:
    """The files that Hugging Face's `load_from_disk` would read, if `save_to_disk` wrote the folder."""
    if f"{within}dataset_dict.json" in names:
        splits = _value_in(joined(folder, f"{within}dataset_dict.json"), "splits")
        if len(splits) > 1:
            raise several_splits(folder, sorted(map(str, splits)), f"{within}{splits[0]}/state.json")
        if splits:
            return saved(folder, names, f"{within}{splits[0]}/")
    if f"{within}state.json" not in names:
        return None
    files = _value_in(joined(folder, f"{within}state.json"), "_data_files")
    return [within + str(each["filename"]) for each in files if isinstance(each, dict) and "filename" in each] or None


def of_one_kind(folder: str, containers: Sequence[str], names: Sequence[str]) -> list[str]:
    """A table with a shard's name only describes that shard, as img2dataset's do."""
    top = posixpath.commonpath([posixpath.dirname(name) for name in containers])
    for within in (top, posixpath.dirname(top)) if all(kind_of(name) == "arrow" for name in containers) else ():
        if files := saved(folder, names, within and f"{within}/"):
            return files
    kind = min((str(kind_of(name)) for name in containers), key=(*ARCHIVES, *TABLES).index)
    shards = [name for name in containers if kind_of(name) == kind]
    stems = {_stem(name) for name in shards} if kind in ARCHIVES else set()
    others = [name for name in containers if kind_of(name) != kind]
    if others := [name for name in others if kind_of(name) in ARCHIVES or _stem(name) not in stems]:
        raise ValueError(
            f"{shown(folder)} holds several kinds of archive, such as {shards[0]} and {others[0]}. Give one kind by "
            f"a pattern, as in {_pattern(folder, shards[0])}, or join a data set for each with ConcatDataset."
        )
    return shards


def several_splits(folder: str, splits: Sequence[str], example: str) -> ValueError:
    return ValueError(
        f"{shown(folder)} holds the splits {', '.join(splits[:8])}. Give one of them, by its folder or by a pattern. "
        f"To read all as one data set, give a pattern or list that takes them all. One file is {example}."
    )


def refuse_beside_images(folder: str, containers: Sequence[str], images: Sequence[str]) -> None:
    """An archive that was unpacked where it lies holds no other images, and nor does a table of notes."""
    loose = set(map(os.path.basename, images)) if containers else set()
    for name in containers[:: len(containers) // GLANCES + 1]:
        try:
            with blob_at(joined(folder, name)).open() as file:
                inside = glance.image_names(file, str(kind_of(name)))
        except (FileNotFoundError, PermissionError):
            inside = None
        is_shard = re.search(r"\d\.\D", posixpath.basename(name))
        if is_shard if inside is None else 2 * sum(each not in loose for each in inside) > len(inside):
            raise ValueError(
                f"{shown(folder)} holds both loose images, such as {images[0]}, and archives, such as {name}. For "
                f"the archives, give a pattern, as in {_pattern(folder, name)}. For the loose images, name their "
                "class folders in classes=, or give them by a pattern too."
            )


def _value_in(location: str, key: str) -> list[Any]:
    """Empty if it is some other program's file of that name."""
    try:
        content = json.loads(get(location).data if is_url(location) else read(location))
    except BadImageError as error:  # on_error is for images, so its advice would mislead
        raise ValueError(f"{error.path}: {error.reason}.") from None
    except (ValueError, RecursionError):
        return []
    return value if isinstance(content, dict) and isinstance(value := content.get(key), list) else []


def _stem(name: str) -> str:
    return os.path.splitext(name)[0].removesuffix(".tar")


def _pattern(folder: str, name: str) -> str:
    return f"{shown(folder).rstrip('/')}/{posixpath.join(posixpath.dirname(name), '*')}{os.path.splitext(name)[1]}"
