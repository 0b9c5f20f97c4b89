"""Find the files that a manifest names, in a folder, at an address or in an archive. Ids may lack their extension."""

from __future__ import annotations

import os
import posixpath
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

import numpy as np

from .archives import Archive, open_whole
from .folder import EXTENSIONS
from .local import LocalFiles
from .locations import ARCHIVES, kind_of, split_archive
from .members import Absent, Names
from .paths import Paths
from .remote.files import RemoteFiles
from .remote.listing import entries
from .remote.transport import get
from .source import Item, Source, Wanted
from .urls import is_url, is_web, joined, shown, without_query

TRIED_IDS = 3  # on a web server, which need not list its files
USUAL_EXTENSIONS = (".jpg", ".png", ".jpeg", ".JPEG", ".JPG", ".webp")


class _WithGaps:
    """Some items of a source, by their places in it. A place of -1 is a bad file, which `absent` describes."""

    def __init__(
        self, item: Callable[[int], Item], places: np.ndarray, absent: Callable[[int], Item], *, is_remote: bool
    ) -> None:
        self.is_remote = is_remote
        self._item, self._places, self._absent = item, places, absent

    @property
    def names(self) -> Sequence[str]:
        return Names(len(self._places), self.__getitem__)

    def __getitem__(self, index: int) -> Item:
        place = self._places.item(index)
        return self._absent(index % len(self._places)) if place < 0 else self._item(place)


def _unnamed(title: str, row: int) -> Absent:
    return Absent(f"{title}#{row}", "its image is null or empty")


def locate(cells: Iterable[Any], root: str, title: str, wanted: Wanted) -> Source:
    given = [_name_in(cell, title) for cell in cells]
    if not (names := [name for name in given if name]):
        raise ValueError(f"{title} names no image. Check image=.")
    archive, inside = split_archive(root)
    if kind_of(archive) in ARCHIVES and not os.path.isdir(archive):
        source = _in_archive(names, open_whole(archive, wanted.downloads), inside, title)
    else:
        source = _loose(names, root, title, wanted)
    if len(names) == len(given):
        return source
    is_named = np.array(list(map(bool, given)))
    places, is_remote = np.where(is_named, np.cumsum(is_named) - 1, -1), getattr(source, "is_remote", False)
    return _WithGaps(source.__getitem__, places, partial(_unnamed, title), is_remote=is_remote)


def _name_in(cell: Any, title: str) -> str:
    if isinstance(cell, str | os.PathLike):
        name = os.fspath(cell).strip()
        return name if is_url(name) else name.replace("\\", "/").removeprefix("./")
    if cell is None or type(cell).__name__ == "NAType" or (isinstance(cell, float) and np.isnan(cell)):
        return ""
    if isinstance(cell, int | np.integer) or (isinstance(cell, float) and cell.is_integer()):
        return str(int(cell))
    raise ValueError(f"The images of {title} must be paths, ids or encoded bytes, not {type(cell).__name__}.")


def _loose(names: list[str], root: str, title: str, wanted: Wanted) -> Source:
    if root and not is_url(root) and not os.path.isdir(root):
        raise FileNotFoundError(f"{root}, where the paths of {title} start, is not a folder or an archive.")
    if is_web(root):
        names = _with_probed_extension(names, root)
    else:
        names = _with_extensions(names, lambda folder: _files_in(joined(root, folder)), title, shown(root) or ".")
    paths = [joined(root, name) for name in names]
    return RemoteFiles(paths, wanted.downloads) if any(map(is_url, paths)) else LocalFiles(Paths(paths))


def _in_archive(names: list[str], archive: Archive, inside: str, title: str) -> Source:
    if address := next(filter(is_url, names), None):
        raise ValueError(f"{title} names {shown(address)}, which cannot be in {archive.name}. Give root= a folder.")
    row_of = {archive.path(row): row for row in range(len(archive.keys))}
    files: dict[str, list[str]] = {}
    for path in row_of:
        files.setdefault(posixpath.dirname(path), []).append(posixpath.basename(path))
    names = [posixpath.normpath(posixpath.join(inside, name)) for name in names]
    place = f"{archive.name}/{inside}".rstrip("/")
    names = _with_extensions(names, lambda folder: files.get(folder, []), title, place)
    rows = [row_of.get(name, -1) for name in names]
    if max(rows) < 0:
        raise _none_found(title, place, names[0])
    gaps = (at for at, row in enumerate(rows) if row < 0)
    missing = {at: Absent(f"{archive.name}/{names[at]}", "it is not in the archive") for at in gaps}
    return _WithGaps(archive.member, np.array(rows), missing.__getitem__, is_remote=archive.is_remote)


def _with_extensions(names: list[str], files_in: Callable[[str], Iterable[str]], title: str, place: str) -> list[str]:
    """A name that has an image's extension is taken without a look. Each folder is listed once for the others."""
    seen: Counter[str] = Counter()

    @cache
    def by_id(folder: str) -> dict[str, list[str]]:
        endings: dict[str, list[str]] = {}
        for file in files_in(folder):
            stem, ending = os.path.splitext(file) if file.lower().endswith(EXTENSIONS) else (file, "")
            endings.setdefault(stem, []).append(ending)
        return endings

    def ending_of(name: str) -> str | None:
        if is_url(name) or name.lower().endswith(EXTENSIONS):
            return ""
        folder, stem = posixpath.split(name)
        endings = by_id(folder).get(stem, [])
        if endings[1:] and "" not in endings:
            files = " or ".join(stem + each for each in sorted(endings))
            raise ValueError(f"{title} names {name}, which may be {files}. Give its extension.")
        seen.update(endings[:1])
        return min(endings, default=None)

    endings = list(map(ending_of, names))
    if endings.count(None) == len(names):
        raise _none_found(title, place, names[0])
    usual = max(seen, key=seen.__getitem__, default="")
    return [name + (usual if ending is None else ending) for name, ending in zip(names, endings, strict=True)]


def _with_probed_extension(names: list[str], root: str) -> list[str]:
    def is_id(name: str) -> bool:
        return not is_url(name) and not without_query(name).lower().endswith(EXTENSIONS)

    for name in list(filter(is_id, names))[:TRIED_IDS]:
        for ending in (*USUAL_EXTENSIONS, ""):
            with suppress(FileNotFoundError, PermissionError):
                get(joined(root, name + ending), (0, 1))
                return [each + ending * is_id(each) for each in names]
    return names


def _files_in(folder: str) -> list[str]:
    if is_url(folder):
        return [entry.name for entry in entries(folder) if "/" not in entry.name]
    try:
        with os.scandir(folder or os.curdir) as found:
            return [entry.name for entry in found if not entry.is_dir()]
    except (FileNotFoundError, NotADirectoryError):
        return []


def _none_found(title: str, place: str, example: str) -> FileNotFoundError:
    return FileNotFoundError(
        f"None of the images of {title}, such as {example}, is in {place}. Give their folder as root=."
    )
