"""Take the folders within archives as the classes, or else the archives' own names."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Protocol
from unicodedata import normalize

import numpy as np

from . import path_labels
from .classes import beside_classes, is_flat, of_folders
from .members import Member
from .source import Wanted
from .targets import Targets, none_for


class Contents(Protocol):
    name: str
    folders: list[str]
    rows: np.ndarray

    def __getitem__(self, index: int, /) -> Member: ...

    def folder_of_each(self) -> np.ndarray: ...

    def keep(self, chosen: np.ndarray, /) -> None: ...


def by_folder(archives: Sequence[Contents], kind: str, inside: str, title: str, wanted: Wanted) -> Targets:
    """Folders that wrap all the images are passed through. Images beside the classes are taken out of `archives`."""
    classes, containers = wanted.classes, [archive.name for archive in archives]
    places = [archive.folder_of_each() for archive in archives]
    used = [[archive.folders[at] for at in np.unique(each)] for archive, each in zip(archives, places, strict=True)]
    parts = _parts({folder for folders in used for folder in folders}, inside)
    wrappers = _wrappers(list(parts.values()))
    depth = len(wrappers)
    if classes and not any(each[depth] in classes for each in parts.values() if len(each) > depth):
        depth = max((at for at, name in enumerate(wrappers) if name in classes), default=depth)  # a split of one class
    name_of = {folder: each[depth] for folder, each in parts.items() if len(each) > depth}
    names, folder = sorted(set(name_of.values())), "/".join([title, *wrappers[:depth]])
    # An archive for each class may or may not wrap its images in a folder of its own name.
    own = zip(path_labels.names_of(containers), used, strict=True)
    if (archives[1:] or not inside) and all(name_of.get(each, name) == name for name, inner in own for each in inner):
        has_loose = not all(each in name_of for inner in used for each in inner)
        if has_loose and (archives[1:] or not names):
            found = path_labels.of_containers(containers, list(map(len, places)), kind, classes, wanted.strict_labels)
            if found.labels[0] >= 0 or (found.doubts and not names):
                return found
    place_of = {name: place for place, name in enumerate(names)}
    members = [
        np.array([place_of.get(name_of.get(each, "/"), -1) for each in archive.folders], np.int64)[each]
        for archive, each in zip(archives, places, strict=True)
    ]
    every = np.concatenate(members)
    loose = int((every < 0).sum())
    if is_flat(loose, len(every) - loose, names, classes):
        doubts = []
        if classes and wrappers:
            doubts = [f"All images of {title} get the label -1, as their folder {wrappers[-1]!r} is not in classes=."]
        return none_for(len(every), classes)._replace(doubts=doubts)
    numbers, doubts = of_folders(folder, names, classes, wanted.strict_labels)
    if loose and wanted.strict_labels:
        if flat := [name for name, each in zip(containers, members, strict=True) if each.max() < 0]:
            raise ValueError(
                f"The images of {flat[0]} have no label: unlike the others, they are in no class folder. Leave that "
                "archive out, or give it apart."
            )
        archive, each = next(pair for pair in zip(archives, members, strict=True) if pair[1].min() < 0)
        doubts += beside_classes(folder, archive[int(each.argmin())].name, loose, len(every) - loose, classes)
        for archive, each in zip(archives, members, strict=True):
            archive.keep(each >= 0)
        every = every[every >= 0]
    return Targets(np.array([*numbers, -1], np.int64)[every], names if classes is None else classes, doubts)


def _parts(folders: set[str], inside: str) -> dict[str, list[str]]:
    """A tar within a tar counts as a folder. One that a Mac spelt with decomposed accents is the same class."""
    parts = {
        folder: [part.removesuffix(".tar") for part in folder.split("/")[inside.count("/") : -1]] for folder in folders
    }
    spelt = {part for each in parts.values() for part in each}
    twins = {part: composed for part in spelt if (composed := normalize("NFC", part)) in spelt}
    return {folder: [twins.get(part, part) for part in each] for folder, each in parts.items()}


def _wrappers(folders: list[list[str]]) -> list[str]:
    """An image beside them, as `preview.jpg` is beside `pets/cats` and `pets/dogs`, does not make them a class."""
    depth = 0
    while len({each[depth] for each in folders if each[depth:]}) == 1:
        depth += 1
    deeper = [each for each in folders if each[depth:]]
    return deeper[0][:depth] if deeper else os.path.commonprefix(folders)  # type: ignore[return-value]  # noqa: RUF071
