"""Decide what a folder or an archive holds, on a disk or at an address: class folders, metadata, or shards."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from . import manifest, metadata, path_labels, shard_names, shards, splits, tree
from .archives import Archive, find_in_archives, has_members, open_all
from .folder import EXTENSIONS
from .locations import ARCHIVES, CONTAINER_ENDINGS, TABLES, kind_of, split_archive
from .metadata import METADATA, Metadata
from .parquet_file import find_in_tables
from .remote.listing import entries
from .remote.transport import get
from .source import Found, Wanted
from .tree import Tree
from .urls import is_url, joined, parent, shown, without_query


def is_loose(location: str) -> bool:
    """A quick look at whether the images are ordinary files, and not in containers or at an address."""
    if os.path.isdir(location := os.path.expanduser(location)):
        has_containers = False
        for _, _, files in os.walk(location):
            if any(file.lower().endswith(EXTENSIONS) for file in files):
                return True
            has_containers |= any(file.lower().endswith(CONTAINER_ENDINGS) for file in files)
        return not has_containers
    return not is_url(location) and kind_of(split_archive(location)[0]) not in (*ARCHIVES, *TABLES)


def in_folder(folder: str, wanted: Wanted) -> Found:
    found = _in_tree(tree.on_disk(folder), wanted)
    above = [os.path.join(os.path.dirname(os.path.abspath(folder)), name) for name in METADATA]
    if wanted.strict_labels and (found.labels < 0).all() and (file := next(filter(os.path.isfile, above), None)):
        doubt = f"All images of {shown(folder)} get the label -1. If their labels are in {shown(file)}, give that file."
        return found._replace(doubts=[*found.doubts, doubt])
    return found


def under_address(folder: str, wanted: Wanted) -> Found:
    return _in_tree(tree.at_address(folder, wanted.downloads), wanted)


def in_manifest(location: str, wanted: Wanted) -> Found:
    """The images of a metadata file may be in the archives beside it."""
    folder, name = parent(location) or os.curdir, os.path.basename(without_query(location))
    if name not in METADATA or wanted.root is not None or split_archive(location)[1]:
        return manifest.find_in_file(location, wanted)
    with suppress(FileNotFoundError):
        if metadata.has_images((found := manifest.find_in_file(location, wanted)).source):
            return found
    if not (beside := [joined(folder, name) for name in _archives_in(folder)]):
        return manifest.find_in_file(location, wanted)
    archives = [open_all([each], str(kind_of(each)), "", Wanted(downloads=wanted.downloads))[0] for each in beside]
    return metadata.read([Metadata(location, list(map(_roots, beside, archives)))], wanted)


def in_containers(locations: list[str], wanted: Wanted, inside: str = "", beside: Sequence[str] | None = None) -> Found:
    """`beside` are the metadata files that lie with the containers, where a listing has shown that."""
    kind = str(kind_of(locations[0]))
    if other := next((each for each in locations if kind_of(each) != kind), None):
        raise ValueError(f"{shown(other)} is not a {kind} file, as {shown(locations[0])} is. Give one kind at a time.")
    shard_names.refuse_mixed(locations)
    if kind in TABLES:
        return find_in_tables(locations, kind, wanted)
    inside = "/".join(part for part in f"{inside}/{wanted.root or ''}".split("/") if part not in ("", "."))
    inside = inside and f"{inside}/"
    archives = open_all(locations, kind, inside, wanted)
    asked = [*wanted.labels, *wanted.fields] or ["cls"]
    is_own = any(has_members(archives, name) for name in asked)
    if is_own or not (files := _metadata_of(locations, archives, () if inside else beside)):
        return find_in_archives(archives, kind, inside, wanted)
    member = wanted.image if wanted.image and has_members(archives, wanted.image) else None
    without = partial(find_in_archives, archives, kind, inside, replace(wanted, image=member, label=None, fields=()))
    count = sum(archive.image_count() for archive in archives)
    return metadata.find(files, replace(wanted, image=None if member else wanted.image, root=None), count, without)


def _in_tree(found: Tree, wanted: Wanted) -> Found:
    folder, images = found.folder, found.images
    if saved := shards.saved(folder, found.others):
        return in_containers([joined(folder, name) for name in saved], wanted)
    containers = shards.containers_among(found.others, wanted.classes or ())
    described = metadata.among(found.others)
    files = [joined(folder, name) for name in described]
    if containers and not images:
        return _in_shards(folder, shards.of_one_kind(folder, containers, found.others), files, wanted)

    def without_metadata() -> Found:
        if not images and files and kind_of(files[0]) in TABLES:  # it may hold the images itself
            return in_containers(files, wanted)
        return tree.by_classes(found, wanted)

    if wanted.classes and any(found.classes.values()):  # which says that the class folders are meant
        containers = [name for name in containers if name.partition("/")[0].partition(".")[0] in wanted.classes]
    if not (files and wanted.names_columns and len(images) > metadata.SAMPLED_ROWS):
        shards.refuse_beside_images(folder, containers, images)
    if files:
        tops = {name.partition("/")[0] for name in described}
        bare = [name for name, inside in found.classes.items() if inside and tops.isdisjoint((name, *METADATA))]
        return metadata.find([Metadata(file) for file in files], wanted, len(images), without_metadata, bare)
    if images:
        wanted.refuse_columns(f"{shown(folder)} has no metadata.csv, so it")
    return without_metadata()


def _in_shards(folder: str, names: list[str], beside: list[str], wanted: Wanted) -> Found:
    """Names such as `bus.zip` and `train.zip` are no splits if they turn out to be the classes."""
    locations = [joined(folder, name) for name in names]
    parts, own = splits.among_shards(names), sorted(set(path_labels.names_of(locations)))
    if parts and not path_labels.are_classes(own, str(kind_of(names[0])), wanted.classes):
        raise shards.several_splits(folder, parts, names[0])
    shard_names.refuse_mixed(locations)
    shard_names.refuse_gaps(locations)
    found = in_containers(locations, wanted, beside=beside)
    if parts and not set(own) <= set(found.classes):
        raise shards.several_splits(folder, parts, names[0])
    return found


def _metadata_of(locations: list[str], archives: list[Archive], beside: Sequence[str] | None) -> list[Metadata]:
    pairs = list(zip(locations, archives, strict=True))
    inner = [
        _within(location, name) for location, archive in pairs for name in metadata.among(archive.named("metadata"))
    ]
    if inner := [location for location in inner if split_archive(location)[1]]:
        return [Metadata(location) for location in inner]
    files = []
    for file in _beside(locations) if beside is None else beside:
        above = file[: file.replace(os.sep, "/").rfind("/") + 1]
        if under := [_roots(*pair) for pair in pairs if pair[0].startswith(above)]:
            files.append(Metadata(file, under))
    return files


def _beside(locations: list[str]) -> list[str]:
    """A metadata file goes with the archives that were named only if its folder holds no others."""
    folder = parent(locations[0])
    is_shards = is_url(folder) and kind_of(locations[0]) == "tar"  # not worth three requests at each start
    if is_shards or any(parent(location) != folder for location in locations):
        return []
    files = (joined(folder, name) for name in METADATA)
    file = next(filter(_exists, files), None)
    return [file] if file and 0 < len(_archives_in(folder or os.curdir)) <= len(locations) else []


def _exists(location: str) -> bool:
    if not is_url(location):
        return os.path.isfile(location)
    with suppress(FileNotFoundError, PermissionError):
        return "html" not in get(location, (0, 1)).content_type
    return False


def _archives_in(folder: str) -> list[str]:
    try:
        names = list(entries(folder)) if is_url(folder) else os.listdir(folder)
    except (FileNotFoundError, PermissionError, ValueError):  # a server need not list its files
        return []
    return [name for name in shards.containers_among(names, ()) if "/" not in name and kind_of(name) in ARCHIVES]


def _roots(location: str, archive: Archive) -> list[str]:
    """The archive, and each folder that wraps all that it holds."""
    wrappers = posixpath.commonprefix(
        [folder.split("/")[:-1] for folder in archive.folders if "__MACOSX" not in folder]
    )
    return [location, *(_within(location, "/".join(wrappers[: depth + 1])) for depth in range(len(wrappers)))]


def _within(archive: str, path: str) -> str:
    address = without_query(archive)
    return joined(address, path) + archive[len(address) :]
