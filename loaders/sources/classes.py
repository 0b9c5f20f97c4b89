"""Number class folders, on a disk, at an address or in an archive, and say when they may be no classes."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Set

from . import splits
from .targets import places_among

FEW_IMAGES = 3  # such as a preview and a logo, which nobody misses
MAX_PARTS = 8  # among more folders, `images` and `masks` are words like any other

_PICTURES = ("images", "imgs", "jpegimages")
_ANNOTATIONS = ("labels", "masks", "annotations")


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


def of_folders(folder: str, names: list[str], classes: list[str] | None, strict: bool) -> tuple[list[int], list[str]]:
    """The label of each subfolder, and the doubts about them. `strict` is `Wanted.strict_labels`."""
    if classes is not None:
        return _numbers(folder, names, classes), []
    return list(range(len(names))), [*_not_classes(folder, names, strict), *_misleading_numbers(folder, names)]


def is_flat(loose: int, inside: int, names: list[str], classes: list[str] | None) -> bool:
    """Whether there are no classes: `names` are the subfolders with images, and one may be a mere `old/`."""
    return not names or (len(names) == 1 and classes is None and loose > inside)


def beside_classes(folder: str, example: str, loose: int, inside: int, classes: list[str] | None) -> list[str]:
    """Images in no class folder are left out, as ImageFolder does, unless they may be what was meant."""
    if loose <= FEW_IMAGES:
        return []
    told = f"{folder} has {loose:,} images in no class folder, such as {example}"
    if loose > inside and classes is None:
        raise ValueError(
            f"{told}, and only {inside:,} in its subfolders. If those are the classes, name them in classes=. "
            "Otherwise give the images by a pattern, a list or a manifest."
        )
    return [f"{told}. They are left out."]


def _numbers(folder: str, names: list[str], classes: list[str]) -> list[int]:
    numbers = places_among(classes, names)
    if unknown := [name for name, number in zip(names, numbers, strict=True) if number < 0]:
        raise ValueError(
            f"{folder} has {len(unknown):,} folder(s) that are not among classes=: {some(unknown)}. "
            f"Add them to classes, which has {some(classes) or 'no names'}, or move them out."
        )
    return numbers


def _not_classes(folder: str, names: list[str], strict: bool) -> Iterator[str]:
    if len(names) == 1:
        yield (
            f"{folder} has only one class, {names[0]!r}, so all images in it have the label 0. If the classes lie "
            f"deeper or there are none, give {os.path.join(folder, names[0])} instead. Otherwise, pass classes=."
        )
    elif parts := splits.among_folders(names):
        doubt = f"The classes of {folder} are {some(names)}, which look like splits."
        if strict:
            raise ValueError(
                f"{doubt} Give one of them, such as {os.path.join(folder, parts[0])}. If they are classes, name them "
                "in classes=."
            )
        yield doubt
    elif strict and (pictures := _beside_annotations(names)):
        raise ValueError(
            f"The classes of {folder} are {some(names)}, which look like images and their annotations. Give "
            f"{os.path.join(folder, pictures)}, or for boxes use DetectionDataset. If they are classes, name them in "
            "classes=."
        )


def _beside_annotations(names: list[str]) -> str | None:
    """The folder of pictures, in the layouts of YOLO, Pascal VOC and segmentation."""
    if len(names) > MAX_PARTS or not any(name.lower() in _ANNOTATIONS for name in names):
        return None
    return next((name for name in names if name.lower() in _PICTURES), None)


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


def some(names: list[str]) -> str:
    return ", ".join(map(repr, names[:5])) + (", ..." if names[5:] else "")
