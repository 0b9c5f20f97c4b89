"""Find an image's label file. An image is a background only if it is known to have none.

A lost mount looks just like absent files, so a data set notes at its start which of its images have labels.
"""

from __future__ import annotations

import errno
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..errors import BadImageError, OutageError, is_shortage
from ..sources.folder import is_litter

_LABEL_FOLDERS = {"images": "labels", "Images": "Labels", "IMAGES": "LABELS"}
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG)


def label_file(image: str, *, expected: bool = False) -> str | None:
    """The file of the same name under `labels` in place of the last `images`, or failing that beside the image.

    Trouble with one file raises BadImageError. Trouble with its whole folder raises an error that is never skipped.
    """
    stem = os.path.splitext(image)[0]
    for place in _places(stem):
        for path in (f"{place}.txt", f"{place}.TXT"):
            try:
                os.lstat(path)
                return path
            except ValueError:  # no file can have this name, as reading the image will say
                return None
            except OSError as error:
                if is_shortage(error):
                    raise
                if error.errno not in _ABSENT:
                    raise _lost(path, f"it cannot be read ({error.strerror})") from error
    if expected:
        reason = "it has vanished since the data set was made. Restore it, or for a background leave an empty file"
        raise _lost(f"{next(_places(stem))}.txt", reason)
    return None


def _places(path: str) -> Iterator[str]:
    """Where the labels for `path`, a folder or an image without its extension, may be. The first match counts."""
    beside = False
    for images, labels in _LABEL_FOLDERS.items():
        above, found, below = path.rpartition(f"{os.sep}{images}{os.sep}")
        if found:
            yield f"{above}{os.sep}{labels}{os.sep}{below}"
        elif not beside:
            beside = True
            yield path


def _lost(path: str, reason: str) -> OSError:
    folder = os.path.dirname(path)
    with suppress(OSError), os.scandir(os.path.join(folder, os.curdir)) as entries:
        if any(entries):
            return BadImageError(path, reason)
    return OutageError(f"The labels in {folder} have vanished or cannot be read. Check its mount and permissions.")


class Survey(NamedTuple):
    """Which images have a label file, from one listing of each folder."""

    bits: bytes = b""
    doubt: str | None = None  # a warning, for a split that should have labels

    @classmethod
    def of(cls, images: Sequence[str]) -> Survey:
        stems_in = cache(_label_stems)
        places_of = cache(lambda folder: list(_places(folder)))
        labelled = np.zeros(len(images), bool)
        examples: dict[str, str | None] = {}  # an image of each folder, or None once one has had labels
        for index, image in enumerate(map(os.fspath, images)):
            above, separator, name = image.rpartition(os.sep)
            folder, stem = above + separator, name.rpartition(".")[0] or name
            for place in places_of(folder):
                stems = stems_in(place)
                if label_file(image) if stems is None else stem in stems:
                    labelled[index], examples[folder] = True, None
                    break
            else:
                examples.setdefault(folder, image)
        # The file system has the last word, since it may ignore letter case.
        bare = [image for image in examples.values() if image and not label_file(image)]
        return cls(np.packbits(labelled, bitorder="little").tobytes(), _doubt(bare, len(bare) == len(examples)))

    def refuse_unlabelled(
        self, images: Sequence[str], sources: Iterable[str | os.PathLike[str]], *, for_training: bool
    ) -> None:
        """Images without a yaml, augmentation or YOLO's `images` folder may be there only to be predicted on."""
        if not any(self.bits) and not label_file(images[0]):
            if for_training or _seems_annotated(Path(images[0])):
                raise FileNotFoundError(
                    f"No image has a label file, so all would be backgrounds. The labels of {images[0]} belong at the "
                    "same path, with `labels` for `images` and .txt for the extension. For images that have no labels, "
                    'pass split="test", with their folder or list.'
                )
            return
        examples: dict[str, tuple[bool, str]] = {}  # an image of each folder, with labels if any has them
        for index, image in enumerate(images):
            above = image[: image.rfind(os.sep) + 1]
            if above not in examples or not examples[above][0]:
                examples[above] = self.had_labels(index), image
        for source in filter(os.path.isdir, map(os.path.expanduser, sources)):
            folder = os.path.join(os.path.abspath(source), "")
            inside = [example for above, example in examples.items() if above.startswith(folder)]
            labels = next(_places(folder))
            if not inside or any(had_labels or label_file(image) for had_labels, image in inside):
                continue
            if labels != folder and (other := _a_file_in(labels)):
                raise FileNotFoundError(
                    f"All images in {folder} would be backgrounds, because no file in {labels}, such as {other}, is "
                    "named like one of them with .txt for the extension. Convert or rename those, or empty that folder."
                )
            if not os.path.isdir(labels):
                raise FileNotFoundError(
                    f"All images in {folder} would be backgrounds, because {labels} does not exist. Restore the "
                    "labels, or if there are none, create that folder empty."
                )

    def had_labels(self, index: int) -> bool:
        byte, bit = divmod(int(index), 8)
        return 0 <= byte < len(self.bits) and bool(self.bits[byte] >> bit & 1)


def _seems_annotated(image: Path) -> bool:
    """It lies in YOLO's `images` or Pascal VOC's `JPEGImages`, or has another tool's annotation beside it."""
    in_layout = {*image.parent.parts[-2:]} & {*_LABEL_FOLDERS, "JPEGImages"}
    return bool(in_layout) or os.path.exists(image.with_suffix(".xml"))


def _a_file_in(labels: str) -> str | None:
    """labelImg leaves its `classes.txt` in a folder of backgrounds too."""
    names = (name for _, _, names in os.walk(labels) for name in names)
    return next((name for name in names if name != "classes.txt" and not is_litter(name)), None)


def _label_stems(folder: str) -> set[str] | None:
    """None if the folder cannot be listed, in which case its files may still be readable."""
    try:
        return {name[:-4] for name in os.listdir(folder or os.curdir) if name.endswith((".txt", ".TXT"))}
    except (OSError, ValueError) as error:
        if getattr(error, "errno", None) not in _ABSENT:
            return None
    for path in (Path(folder), *Path(folder).parents):
        if {*path.parts} & {*_LABEL_FOLDERS.values()} and os.path.islink(path) and not os.path.exists(path):
            raise FileNotFoundError(
                f"{path} is a link to {os.readlink(path)}, which cannot be reached, so its labels would be "
                "missing. Restore that folder, or remove the link."
            )
    return set()


def _doubt(bare: list[str], everywhere: bool) -> str | None:
    """`bare` has one image from each folder in which none has labels."""
    if bare and everywhere:
        return (
            f"No image has a label file, so all are backgrounds. The labels of {bare[0]} belong at the same "
            "path, with `labels` for `images` and .txt for the extension."
        )
    folders = {os.path.dirname(image): os.path.dirname(next(_places(image))) for image in bare}
    missing = [(images, labels) for images, labels in folders.items() if labels != images and not os.path.isdir(labels)]
    if missing:
        others = f" The same goes for {len(missing) - 1:,} more folder(s)." if missing[1:] else ""
        return (
            "All images in {} are backgrounds, because {} does not exist.".format(*missing[0])
            + f"{others} Restore the labels, or if there are none, create the folder empty."
        )
    return None
