"""Find the images in a folder."""

from __future__ import annotations

import os
import re
import warnings
from collections import Counter
from typing import NamedTuple

EXTENSIONS = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff"),
    *(".avif", ".heic", ".heif", ".jp2", ".ppm", ".pgm", ".pbm"),
)
SYSTEM_FOLDERS = {"__MACOSX", "__pycache__", "$RECYCLE.BIN", "System Volume Information", "@eaDir", "lost+found"}
SYSTEM_FOLDERS |= {"_temporary"}  # where Spark and Hadoop write until a job is done
MAX_ROUTES = 64  # to one folder. Where folders link to each other, their number grows as a factorial
_HAS_EXTENSION = re.compile(r"\.[a-z]\w*$")


class Contents(NamedTuple):
    images: list[str]
    subfolders: list[str]
    others: list[str]


def is_litter(name: str) -> bool:
    return name.startswith(".") or name in SYSTEM_FOLDERS


def scan(folder: str) -> Contents:
    images, subfolders, others, broken = [], [], [], []
    with os.scandir(folder) as entries:
        for entry in entries:
            if is_litter(entry.name):
                continue
            if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():  # a link may point at itself
                subfolders.append(entry.path)
            elif entry.name.lower().endswith(EXTENSIONS):
                images.append(entry.path)
            else:
                others.append(entry.path)
                if entry.is_symlink() and not os.path.exists(entry):
                    broken.append(entry.path)
    if broken and not any(map(_HAS_EXTENSION.search, subfolders)):  # folders may have names like `009.bear`
        broken = [link for link in broken if not _HAS_EXTENSION.search(link)]
    if broken:
        raise FileNotFoundError(
            f"{min(broken)} is a link to {os.readlink(min(broken))}, which cannot be reached, so the images of a "
            "folder may be missing. Restore that folder, remove the link, or give a list of the images that you mean."
        )
    return Contents(sorted(images), sorted(subfolders), others)


class Walk:
    """One search through a tree of folders. Links are followed, except back into a folder that they lie in."""

    def __init__(self) -> None:
        self.others: list[str] = []  # the files that are no images
        self._routes: Counter[str] = Counter()
        self._without_images: set[str] = set()
        self._repeated: tuple[str, str] | None = None
        self._circles = 0

    def images(self, folder: str, above: frozenset[str] = frozenset()) -> list[str]:
        """Every image under `folder`, sorted, with each folder's files before its subfolders."""
        real = os.path.realpath(folder)
        self._circles += real in above
        if real in above or real in self._without_images:
            return []
        self._routes[real] += 1
        if self._routes[real] > MAX_ROUTES:
            raise ValueError(
                f"Links lead to {real} by over {MAX_ROUTES} routes, which is the limit. One is {folder}. "
                "Remove the links between these folders, or give a list of paths."
            )
        images, subfolders, others = scan(folder)
        self.others += others
        if images and self._routes[real] > 1:
            self._repeated = self._repeated or (real, folder)
        circles = self._circles
        for subfolder in subfolders:
            images += self.images(subfolder, above | {real})
        if not images and circles == self._circles:  # or another route might find some
            self._without_images.add(real)
        return images

    def warn(self) -> None:
        if self._repeated:
            warnings.warn(
                "The images in {} are loaded more than once, because links lead there by several routes, such as {}. "
                "Remove the links that you did not mean.".format(*self._repeated),
                stacklevel=2,
            )


def walk(folder: str) -> list[str]:
    search = Walk()
    images = search.images(folder)
    search.warn()
    return images
