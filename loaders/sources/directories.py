"""Decide what a folder holds, on a disk or at an address: class folders, a manifest, or shards."""

from __future__ import annotations

import os
import re

import numpy as np

from . import manifest
from .archives import find_in_archives
from .classes import SPLITS, NoImagesError, find_classes, of_folders
from .folder import EXTENSIONS, is_litter
from .locations import ARCHIVES, TABLES, kind_of, split_archive
from .parquet_file import find_in_tables
from .remote.files import RemoteFiles
from .remote.listing import entries
from .source import Found, Wanted
from .urls import is_url, joined, shown

METADATA = ("metadata.csv", "metadata.jsonl", "metadata.parquet")  # Hugging Face's names for a folder's manifest


def is_loose(location: str) -> bool:
    """A quick look at whether the images are ordinary files, and not in containers or at an address."""
    if os.path.isdir(location := os.path.expanduser(location)):
        has_containers = False
        for _, _, files in os.walk(location):
            if any(file.lower().endswith(EXTENSIONS) for file in files):
                return True
            has_containers |= any("." in file and kind_of(file) in (*ARCHIVES, *TABLES) for file in files)
        return not has_containers
    return not is_url(location) and kind_of(split_archive(location)[0]) not in (*ARCHIVES, *TABLES)


def in_containers(locations: list[str], wanted: Wanted, inside: str = "") -> Found:
    kind = str(kind_of(locations[0]))
    if other := next((each for each in locations if kind_of(each) != kind), None):
        raise ValueError(f"{shown(other)} is not a {kind} file, as {shown(locations[0])} is. Give one kind at a time.")
    if kind in TABLES:
        return find_in_tables(locations, kind, wanted)
    inside = "/".join(part for part in f"{inside}/{wanted.root or ''}".split("/") if part not in ("", "."))
    return find_in_archives(locations, kind, inside and f"{inside}/", wanted)


def in_folder(folder: str, wanted: Wanted) -> Found:
    if wanted.names_columns and (found := _by_metadata(folder, os.listdir(folder), wanted)):
        return found
    try:
        found = find_classes(folder, wanted.classes)
    except NoImagesError:
        names = [os.path.relpath(os.path.join(at, file), folder) for at, _, files in os.walk(folder) for file in files]
        if in_shards := _in_shards(folder, sorted(name.replace(os.sep, "/") for name in names), wanted):
            return in_shards
        raise
    wanted.refuse_columns(f"{folder} has no metadata.csv, so it")
    return found


def under_address(folder: str, wanted: Wanted) -> Found:
    """As a local folder is read, but that an empty class leaves no trace in a bucket."""
    listed = [entry for entry in entries(folder) if not any(map(is_litter, entry.name.split("/")))]
    names, title = [entry.name for entry in listed], shown(folder)
    if wanted.names_columns and (found := _by_metadata(folder, names, wanted)):
        return found
    if not (images := [entry for entry in listed if entry.name.lower().endswith(EXTENSIONS)]):
        if in_shards := _in_shards(folder, names, wanted):
            return in_shards
        raise (ValueError if listed else FileNotFoundError)(f"{title} holds no images, archives or Parquet files.")
    wanted.refuse_columns(f"{title} has no metadata.csv, so it")
    classes = sorted({name.partition("/")[0] for name in names if "/" in name})
    numbers, doubts = of_folders(title, classes, wanted.classes)
    label_of = dict(zip(classes, numbers, strict=True))
    labels = np.array([label_of.get(entry.name.partition("/")[0], -1) for entry in images], np.int64)
    source = RemoteFiles([joined(folder, entry.name) for entry in images], wanted.downloads, images)
    return Found(source, labels, classes if wanted.classes is None else wanted.classes, doubts)


def _by_metadata(folder: str, names: list[str], wanted: Wanted) -> Found | None:
    name = next((name for name in METADATA if name in names), None)
    if not name:
        return None
    path = joined(folder, name)
    return in_containers([path], wanted) if kind_of(name) in TABLES else manifest.find_in_file(path, wanted)


def _in_shards(folder: str, names: list[str], wanted: Wanted) -> Found | None:
    """Tars come first, since img2dataset puts a Parquet file beside each."""
    # Hugging Face's `map` leaves its results beside a saved data set.
    names = [name for name in names if "." in name and not any(map(is_litter, name.split("/")))]
    names = [name for name in names if not re.search(r"(^|/)cache-\w+\.arrow$", name)]
    for kind in (*ARCHIVES, *TABLES):
        if found := [name for name in names if kind_of(name) == kind]:
            splits = {word for name in found for word in re.findall("[a-z]+", name.lower()) if word in SPLITS}
            if len(splits) > 1:
                raise ValueError(
                    f"{shown(folder)} holds the splits {', '.join(sorted(splits))}. Give one of them, by its folder "
                    f"or by a pattern. One file is {found[0]}."
                )
            read = in_containers([joined(folder, name) for name in found], wanted)
            return read._replace(doubts=[*_other_kinds(folder, names, found), *read.doubts])
    return None


def _other_kinds(folder: str, names: list[str], shards: list[str]) -> list[str]:
    """A warning for containers that are left out. A table with a shard's name only describes that shard."""
    taken, stems = set(shards), {os.path.splitext(name)[0] for name in shards}
    others = [
        name
        for name in names
        if name not in taken
        and (kind_of(name) in ARCHIVES or (kind_of(name) in TABLES and os.path.splitext(name)[0] not in stems))
    ]
    if not others:
        return []
    return [
        f"Only the {kind_of(shards[0])} files in {shown(folder)} are read, which leaves out {len(others):,} of another "
        f"kind, such as {others[0]}. Give one kind by a pattern, or join a data set for each with ConcatDataset."
    ]
