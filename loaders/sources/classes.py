"""Take a folder's subfolders as its classes, and say when their numbers are likely to surprise."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Set
from pathlib import Path

import numpy as np

from .folder import EXTENSIONS, Walk, is_litter, scan
from .local import LocalFiles
from .paths import Paths
from .source import Found
from .targets import places_among

OUR_MARKS = ("extract.json", "feature-cache/format-*", "pixel-cache/format-*")
SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing"}
_FOLDER_SETTINGS = {"thumbs.db", "desktop.ini"}


class NoImagesError(ValueError):
    """The folder may still hold containers."""


def checked_names(classes: Iterable[str]) -> list[str]:
    """The user's `classes=`, as a list of its own."""
    if isinstance(classes, str | bytes | Set | Mapping) or not isinstance(classes, Iterable):
        raise TypeError(f"classes must be a list of names in label order, not a {type(classes).__name__}.")
    names: dict[str, None] = {}
    for name in classes:
        if not isinstance(name, str):
            raise TypeError(f"classes must hold the folders' names as strings, not {name!r}. Use str() on each.")
        if name in names:
            raise ValueError(f"classes has {name!r} twice. Give each name once.")
        names[str(name)] = None
    return list(names)


def find_classes(folder: str, classes: list[str] | None) -> Found:
    """Without `classes`, the subfolders are numbered in sorted order."""
    loose, subfolders, broken_links = scan(folder)
    if broken_links and (subfolders or not loose):
        raise FileNotFoundError(
            f"{broken_links[0]} is a link to {os.readlink(broken_links[0])}, which cannot be reached, so a class "
            "would be missing. Restore that folder, or remove the link."
        )
    walk, top = Walk(), frozenset([os.path.realpath(folder)])
    walk.broken_links += broken_links
    found = {os.path.basename(subfolder): walk.images(subfolder, top) for subfolder in subfolders}
    # An empty class keeps its number, so that splits agree. A cache or extract's output must not shift the labels.
    found = {name: images for name, images in found.items() if images or not _is_ours(Path(folder, name))}
    groups, names = [loose, *found.values()], list(found)
    if not any(groups):
        raise NoImagesError(f"{folder} holds no images. Their names end in {', '.join(EXTENSIONS)}.")
    numbers, doubts = of_folders(folder, names, classes)
    walk.warn()
    doubts[:0] = _unread_classes(folder, [name for name in names if not found[name]])
    labels = np.repeat(np.array([-1, *numbers], np.int64), [len(group) for group in groups])
    paths = Paths(path for group in groups for path in group)
    return Found(LocalFiles(paths), labels, names if classes is None else classes, doubts)


def of_folders(folder: str, names: list[str], classes: list[str] | None) -> tuple[list[int], list[str]]:
    """The label of each subfolder, and the doubts about them."""
    if classes is not None:
        return _numbers(folder, names, classes), []
    return list(range(len(names))), [*_not_classes(folder, names), *_misleading_numbers(folder, names)]


def _is_ours(folder: Path) -> bool:
    return any(file.match(mark) for file in folder.rglob("*") for mark in OUR_MARKS)


def _numbers(folder: str, names: list[str], classes: list[str]) -> list[int]:
    numbers = places_among(classes, names)
    if unknown := [name for name, number in zip(names, numbers, strict=True) if number < 0]:
        raise ValueError(
            f"{folder} has {len(unknown):,} folder(s) that are not among classes=: {_some(unknown)}. "
            f"Add them to classes, which has {_some(classes) or 'no names'}, or move them out."
        )
    return numbers


def _unread_classes(folder: str, empty: list[str]) -> Iterator[str]:
    if unread := {name: file for name in empty if (file := _any_file(os.path.join(folder, name)))}:
        yield (
            f"{folder} has classes with files but no images: {_some(list(unread))}. They keep their numbers, and files "
            f"such as {next(iter(unread.values()))} are passed over for their extension. Convert them to PNG or JPEG, "
            "or move the folder out if it is no class."
        )


def _any_file(folder: str) -> str | None:
    for parent, subfolders, files in os.walk(folder):
        subfolders[:] = sorted(name for name in subfolders if not is_litter(name))
        if files := [name for name in files if not is_litter(name) and name.lower() not in _FOLDER_SETTINGS]:
            return os.path.join(parent, min(files))
    return None


def _not_classes(folder: str, names: list[str]) -> Iterator[str]:
    if len(names) == 1:
        yield (
            f"{folder} has only one class, {names[0]!r}, so all images in it have the label 0. If the classes lie "
            f"deeper or there are none, give {os.path.join(folder, names[0])} instead. Otherwise, pass classes=."
        )
    elif len(splits := [name for name in names if name.lower() in SPLITS]) > max(1, len(names) // 2):
        yield (
            f"The classes of {folder} are {_some(names)}, which look like splits. Give one of them, such as "
            f"{os.path.join(folder, splits[0])}. If they are classes, pass classes=."
        )


def _misleading_numbers(folder: str, names: list[str]) -> Iterator[str]:
    """Names such as `10` or `class10` sort before `2`, and after a gap in 0, 1, 2... no name is its own label."""
    prefix = re.sub(r"\d+$", "", os.path.commonprefix(names))  # noqa: RUF071 (they are names, not paths)
    rests = [name.removeprefix(prefix) for name in names]
    numbered = [(label, int(rest)) for label, rest in enumerate(rests) if rest.isdecimal()]
    if not numbered:  # as in `10_cat`. Unless they count up, such numbers are amounts, as in `50_cent`
        numbered = [(label, int(found[0])) for label, rest in enumerate(rests) if (found := re.match(r"\d+", rest))]
        if sorted(value for _, value in numbered) not in ([*range(len(names))], [*range(1, len(names) + 1)]):
            return
    values = [value for _, value in numbered]
    shifted = [(label, value) for label, value in numbered if label != value]
    if 2 * len(values) <= len(names) or not shifted:
        return
    if values != sorted(values):
        label = next(label for (label, value), due in zip(numbered, sorted(values), strict=True) if value != due)
        cause = "they are sorted as text"
    elif values[0] == 0 and not prefix:
        label, cause = shifted[0][0], "a label is a folder's place among those that are there"
    else:
        return
    example = f"[f'{prefix}{{n}}' for n in range({min(values)}, {max(values) + 1})]"
    padded = any(rests[label] != str(value) for label, value in numbered)
    yield (
        f"The class folders of {folder} are numbered, but {names[label]!r} has the label {label}, because {cause}. "
        f"Pass the names in the order that you mean, as classes={'[...]' if padded else example}."
    )


def _some(names: list[str]) -> str:
    return ", ".join(map(repr, names[:5])) + (", ..." if names[5:] else "")
