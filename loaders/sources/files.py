"""Find the images in a folder or a list file. Nothing here opens an image."""

from __future__ import annotations

import csv
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, overload

import charset_normalizer
import numpy as np

EXTENSIONS = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff"),
    *(".avif", ".heic", ".heif", ".jp2", ".ppm", ".pgm", ".pbm"),
)
SYSTEM_FOLDERS = {"__MACOSX", "__pycache__", "$RECYCLE.BIN", "System Volume Information", "@eaDir", "lost+found"}
OUR_MARKS = ("extract.json", "feature-cache/format-*", "pixel-cache/format-*")
MAX_LIST_BYTES = 2 << 30
_FIRST_CELL = re.compile(rf'(.*?(?:{"|".join(map(re.escape, EXTENSIONS))})"?)(?: *[,;\t]| +-?\d+$)', re.IGNORECASE)

Source = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


class Paths(Sequence[str]):
    """A read-only list of paths in two flat buffers.

    Reading a Python string writes its reference count, so a forked worker would slowly copy a whole list of them.
    """

    def __init__(self, paths: Iterable[str | os.PathLike[str]]) -> None:
        encoded = [os.fsencode(path) for path in paths]
        self.text: bytes | memoryview = b"".join(encoded)
        self.edges = np.cumsum([0, *map(len, encoded)])

    def __len__(self) -> int:
        return len(self.edges) - 1

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> list[str]: ...
    def __getitem__(self, index: int | slice) -> str | list[str]:
        at = range(len(self))[index]
        if isinstance(at, range):
            return [self[each] for each in at]
        return os.fsdecode(bytes(self.text[self.edges[at] : self.edges[at + 1]]))

    def __getstate__(self) -> dict[str, object]:
        return {"text": bytes(self.text), "edges": self.edges}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __repr__(self) -> str:
        return f"<{len(self)} paths: {self[:3]}...>"


class Found(NamedTuple):
    paths: Paths
    labels: np.ndarray
    classes: list[str]


def find(source: Source) -> Found:
    """The images of a folder, a list file or a list of paths. Only a class folder gives a label other than -1."""
    if not isinstance(source, str | os.PathLike):
        paths, name = Paths(source), "The list of paths"
    elif os.path.isdir(name := os.path.expanduser(source)):
        return _find_classes(name)
    elif not os.path.exists(name):
        raise FileNotFoundError(f"{name} does not exist. Give a folder of images, or a text file that lists them.")
    else:
        paths = Paths([name] if name.lower().endswith(EXTENSIONS) else read_list(name))
    if not paths:
        raise ValueError(f"{name} is empty. Give at least one image.")
    return Found(paths, np.full(len(paths), -1, np.int64), [])


def walk(folder: str, above: frozenset[str] = frozenset()) -> Iterator[str]:
    """Every image under `folder`, sorted, with each folder's files before its subfolders. Links are followed."""
    real = os.path.realpath(folder)
    if real not in above:
        images, subfolders = _scan(folder)
        yield from images
        for subfolder in subfolders:
            yield from walk(subfolder, above | {real})


def read_list(path: str) -> list[str]:
    """The paths in a text file, one to a line. A relative one starts from the file's own folder."""
    if os.path.getsize(path) > MAX_LIST_BYTES:
        raise ValueError(f"{path} is over {MAX_LIST_BYTES >> 30} GiB, the limit for a list of paths.")
    text = read_text(path)
    if sys.getfilesystemencoding() == "ascii":  # a bare C locale, under which the names on disk are still UTF-8
        text = os.fsdecode(text.encode())
    folder = os.path.join(os.path.dirname(path), "")
    names = [name for line in text.splitlines() if (name := _cell(line)) and not name.startswith("# ")]
    if any(name.lower().endswith(EXTENSIONS) for name in names):
        # A title or a column's heading has no extension, and is no file.
        while not names[0].lower().endswith(EXTENSIONS) and not os.path.isfile(os.path.join(folder, names[0])):
            del names[0]
    elif names and not os.path.isfile(os.path.join(folder, names[0])):
        raise ValueError(f"{path} lists no images. It should hold one path on each line, not {names[0][:60]!r}.")
    return [name if os.path.isabs(name) else folder + name.removeprefix("./") for name in names]


def read_text(path: str | os.PathLike[str]) -> str:
    """A text file as editors, spreadsheets and PowerShell save it."""
    encodings = ["utf_8", "utf_16", "cp1252"]
    match = charset_normalizer.from_bytes(Path(path).read_bytes(), cp_isolation=encodings, threshold=10).best()
    if match is None:
        raise ValueError(f"{os.fspath(path)} is not a text file. Save it as UTF-8.")
    return str(match)


def _cell(line: str) -> str:
    """One path, without the quotes and the other cells that a spreadsheet puts around it."""
    name = line.strip(" \t,;\x1a\N{NO-BREAK SPACE}\N{ZERO WIDTH NO-BREAK SPACE}")
    plain = name.lower().endswith(EXTENSIONS) and not ("," in name or ";" in name or "\t" in name)
    if not plain and (row := _FIRST_CELL.match(name)):
        name = row[1]
    if name.startswith('"') and name.endswith('"'):
        name = next(csv.reader([name]))[0].strip()
    return name.replace("\\", "/")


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


def _find_classes(folder: str) -> Found:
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
    return Found(paths, labels, [os.path.basename(subfolder) for subfolder in subfolders])
