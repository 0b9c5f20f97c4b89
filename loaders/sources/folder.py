"""Find the images in a folder, and its classes."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from .local import LocalFiles
from .paths import Paths
from .source import Found

EXTENSIONS = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff"),
    *(".avif", ".heic", ".heif", ".jp2", ".ppm", ".pgm", ".pbm"),
)
SYSTEM_FOLDERS = {"__MACOSX", "__pycache__", "$RECYCLE.BIN", "System Volume Information", "@eaDir", "lost+found"}
OUR_MARKS = ("extract.json", "feature-cache/format-*", "pixel-cache/format-*")


def walk(folder: str, above: frozenset[str] = frozenset()) -> Iterator[str]:
    """Every image under `folder`, sorted, with each folder's files before its subfolders. Links are followed."""
    real = os.path.realpath(folder)
    if real not in above:
        images, subfolders = _scan(folder)
        yield from images
        for subfolder in subfolders:
            yield from walk(subfolder, above | {real})


def _scan(folder: str) -> tuple[list[str], list[str]]:
    images, subfolders = [], []
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith(".") or entry.name in SYSTEM_FOLDERS:
                continue
            if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():  # a link may point at itself
                subfolders.append(entry.path)
            elif entry.name.lower().endswith(EXTENSIONS):
                images.append(entry.path)
    return sorted(images), sorted(subfolders)


def _is_ours(folder: Path) -> bool:
    return any(file.match(mark) for file in folder.rglob("*") for mark in OUR_MARKS)


def find_classes(folder: str) -> Found:
    loose, subfolders = _scan(folder)
    top = frozenset([os.path.realpath(folder)])
    found = {subfolder: list(walk(subfolder, top)) for subfolder in subfolders}
    # An empty class keeps its number, so that splits agree. A cache or extract's output must not shift the labels.
    subfolders = [subfolder for subfolder in subfolders if found[subfolder] or not _is_ours(Path(subfolder))]
    groups = [loose, *(found[subfolder] for subfolder in subfolders)]
    if not any(groups):
        raise ValueError(f"{folder} holds no images. Their names end in {', '.join(EXTENSIONS)}.")
    labels = np.repeat(np.arange(-1, len(subfolders), dtype=np.int64), [len(group) for group in groups])
    paths = Paths(path for group in groups for path in group)
    return Found(LocalFiles(paths), labels, [os.path.basename(subfolder) for subfolder in subfolders])
