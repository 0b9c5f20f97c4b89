"""List all that a folder holds, on a disk or at an address, and label its images by their class folders."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np

from . import splits
from .classes import beside_classes, is_flat, of_folders, some
from .folder import EXTENSIONS, Walk, is_litter, scan
from .local import LocalFiles
from .paths import Paths
from .remote.files import RemoteFiles
from .remote.listing import entries
from .source import Downloads, Found, Source, Wanted
from .targets import none_for
from .urls import joined, shown

OUR_MARKS = ("extract.json", "feature-cache/format-*", "pixel-cache/format-*")
_FOLDER_SETTINGS = {"thumbs.db", "desktop.ini"}


class Tree(NamedTuple):
    folder: str
    loose: list[str]  # the images in no subfolder
    classes: dict[str, list[str]]  # the images under each subfolder, in sorted order
    others: list[str]  # the files that are no images, by their paths from the folder on
    source_of: Callable[[list[str]], Source]

    @property
    def images(self) -> list[str]:
        return [image for group in (self.loose, *self.classes.values()) for image in group]


def on_disk(folder: str) -> Tree:
    top = scan(folder)
    walk, above = Walk(), frozenset([os.path.realpath(folder)])
    classes = {os.path.basename(subfolder): walk.images(subfolder, above) for subfolder in top.subfolders}
    walk.warn()
    start = len(os.path.join(folder, ""))
    others = [path[start:].replace(os.sep, "/") for path in (*top.others, *walk.others)]
    return Tree(folder, top.images, classes, others, lambda paths: LocalFiles(Paths(paths)))


def at_address(folder: str, downloads: Downloads | None) -> Tree:
    """An empty class leaves no trace in a bucket, unless a marker stands for its folder."""
    listed = {name: entry for name, entry in entries(folder).items() if not any(map(is_litter, name.split("/")))}
    if not listed:
        raise FileNotFoundError(f"{shown(folder)} holds no images, archives or Parquet files.")

    def source_of(names: list[str]) -> Source:
        return RemoteFiles([joined(folder, name) for name in names], downloads, [listed[name] for name in names])

    tops = sorted({name.partition("/")[0] for name in listed if "/" in name})
    found = Tree(folder, [], {top: [] for top in tops}, [], source_of)
    for name in listed:
        top, slash, _ = name.partition("/")
        if name.lower().endswith(EXTENSIONS):
            (found.classes[top] if slash else found.loose).append(name)
        elif name and not name.endswith("/"):
            found.others.append(name)
    return found


def by_classes(tree: Tree, wanted: Wanted) -> Found:
    """Without `classes`, the subfolders are numbered in sorted order."""
    title, classes = shown(tree.folder), wanted.classes
    filled = [name for name, images in tree.classes.items() if images]
    if not (tree.loose or filled):
        raise ValueError(f"{title} holds no images, archives or Parquet files. Images end in {', '.join(EXTENSIONS)}.")
    inside = sum(map(len, tree.classes.values()))
    if is_flat(len(tree.loose), inside, filled, classes) or _are_shards(filled, tree.others, classes):
        return Found(tree.source_of(tree.images), *none_for(len(tree.loose) + inside, classes))
    unread = [name for name in tree.others if "/" in name and not tree.classes[name.partition("/")[0]]]
    # An empty class keeps its number, so that splits agree. A cache or extract's output must not shift the labels.
    ours = {name.partition("/")[0] for name in unread if any(map(PurePosixPath(name).match, OUR_MARKS))}
    names = [name for name in tree.classes if name not in ours]
    if classes is None and wanted.strict_labels and len(filled) == 1:
        _refuse_only_split(title, filled[0], tree.classes[filled[0]])
    numbers, doubts = of_folders(title, names, classes, wanted.strict_labels)
    doubts[:0] = _unread_classes(title, [name for name in unread if name.partition("/")[0] not in ours])
    loose = tree.loose
    if loose and wanted.strict_labels:
        doubts += beside_classes(title, os.path.basename(loose[0]), len(loose), inside, classes)
        loose = []
    groups = [loose, *(tree.classes[name] for name in names)]
    labels = np.repeat(np.array([-1, *numbers], np.int64), [len(group) for group in groups])
    source = tree.source_of([image for group in groups for image in group])
    return Found(source, labels, names if classes is None else classes, doubts)


def _are_shards(names: list[str], others: list[str], classes: list[str] | None) -> bool:
    """img2dataset numbers its folders, and describes `00000/` in `00000.parquet`."""
    if not all(map(str.isdecimal, names)) or (classes and not set(classes).isdisjoint(names)):
        return False
    return not {f"{name}.parquet" for name in names}.isdisjoint(others)


def _refuse_only_split(folder: str, name: str, images: list[str]) -> None:
    if splits.is_split(name) and len(set(map(os.path.dirname, images))) > 1:
        raise ValueError(
            f"The only class of {folder} would be {name!r}, which looks like a split with classes of its own. Give "
            f"{os.path.join(folder, name)} instead. If it is a class, pass classes=."
        )


def _unread_classes(folder: str, files: list[str]) -> Iterator[str]:
    if files := [name for name in files if os.path.basename(name).lower() not in _FOLDER_SETTINGS]:
        yield (
            f"{folder} has classes with files but no images: {some(sorted({name.split('/')[0] for name in files}))}. "
            f"They keep their numbers, and files such as {min(files)} are passed over for their extension. Convert "
            "them to PNG or JPEG, or move the folder out if it is no class."
        )
