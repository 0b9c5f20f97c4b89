"""Find the files that a manifest names, in a folder, at an address or in an archive. Ids may lack their extension."""

from __future__ import annotations

import os
import posixpath
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import islice
from typing import Any

import numpy as np

from .folder import EXTENSIONS
from .local import LocalFiles
from .members import Absent, Names
from .paths import Paths
from .remote.files import RemoteFiles
from .roots import TRIED_NAMES, InArchive, Root, composed, root_at, with_slashes
from .source import Item, Source, Wanted
from .texts import Texts
from .urls import is_url, is_web, joined, shown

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


def locate(cells: Iterable[Any], root: str | Root, title: str, wanted: Wanted) -> Source:
    names, is_named = Texts(), bytearray()
    for cell in cells:
        if name := _name_in(cell, title):
            names.append(name)
        is_named.append(bool(name))
    if not names:
        raise ValueError(f"{title} names no image. Check image=.")
    root = root_at(root, title, wanted) if isinstance(root, str) else root
    if isinstance(root, InArchive):
        source = _in_archive(names, root, title)
    else:
        stored = _with_probed_extension(names, root) if is_web(root.location) else _with_extensions(names, root, title)
        source = of_paths(Paths(joined(root.location, name) for name in stored), wanted)
    if all(is_named):
        return source
    named = np.frombuffer(is_named, bool)
    places, is_remote = np.where(named, np.cumsum(named) - 1, -1), getattr(source, "is_remote", False)
    return _WithGaps(source.__getitem__, places, partial(_unnamed, title), is_remote=is_remote)


def of_paths(paths: Paths, wanted: Wanted) -> Source:
    has_urls = b"://" in bytes(paths.text) and any(map(is_url, paths))
    return RemoteFiles(paths, wanted.downloads) if has_urls else LocalFiles(paths)


def _name_in(cell: Any, title: str) -> str:
    if isinstance(cell, str | os.PathLike):
        return with_slashes(os.fspath(cell).strip())
    if cell is None or type(cell).__name__ == "NAType" or (isinstance(cell, float) and np.isnan(cell)):
        return ""
    if isinstance(cell, int | np.integer) or (isinstance(cell, float) and cell.is_integer()):
        return str(int(cell))
    raise ValueError(f"The images of {title} must be paths, ids or encoded bytes, not {type(cell).__name__}.")


def _in_archive(names: Texts, root: InArchive, title: str) -> Source:
    archive = root.archive
    if address := next(filter(is_url, names), None):
        raise ValueError(f"{title} names {shown(address)}, which cannot be in {archive.name}. Give root= a folder.")
    rows, missing = np.empty(len(names), np.int64), {}
    for at, name in enumerate(_with_extensions(names, root, title)):
        rows[at] = root.rows.get(name, -1)
        if name not in root.rows:
            missing[at] = Absent(f"{archive.name}/{name}", "it is not in the archive")
    if len(missing) == len(names):
        raise _none_found(title, root.title, names[0])
    return _WithGaps(archive.member, rows, missing.__getitem__, is_remote=archive.is_remote)


def _with_extensions(names: Texts, root: Root, title: str) -> Iterator[str]:
    """A name that has an image's extension is taken without a look. Each folder is listed once for the others."""

    @cache
    def by_id(folder: str) -> dict[str, list[str]]:
        files: dict[str, list[str]] = {}
        for file in root.files_in(folder):
            base = posixpath.basename(file)
            files.setdefault(composed(base if _is_id(base) else os.path.splitext(base)[0]), []).append(file)
        return files

    def file_of(name: str) -> str | None:
        folder, stem = posixpath.split(name)
        files = by_id(folder).get(composed(stem), [])
        if files[1:] and not any(map(_is_id, files)):
            choices = " or ".join(sorted(map(posixpath.basename, files)))
            raise ValueError(f"{title} names {name}, which may be {choices}. Give its extension.")
        return min(files, default=None)

    @cache
    def usual_ending() -> str:
        files = filter(None, map(file_of, filter(_is_id, names)))
        seen = Counter("" if _is_id(file) else os.path.splitext(file)[1] for file in files)
        if not seen and all(map(_is_id, names)):
            raise _none_found(title, root.title, names[0])
        return max(seen, key=seen.__getitem__, default="")

    for name in names:
        yield (file_of(name) or root.spelled(name + usual_ending())) if _is_id(name) else root.spelled(name)


def _with_probed_extension(names: Texts, root: Root) -> Iterator[str]:
    """A web server need not list its files."""
    tried = islice(filter(_is_id, names), TRIED_NAMES)
    ending = next((end for name in tried for end in (*USUAL_EXTENSIONS, "") if root.has_file(name + end)), "")
    return (root.spelled(name + ending * _is_id(name)) for name in names)


def _is_id(name: str) -> bool:
    return not name.lower().endswith(EXTENSIONS) and not is_url(name)


def _none_found(title: str, place: str, example: str) -> FileNotFoundError:
    return FileNotFoundError(
        f"None of the images of {title}, such as {example}, is in {place}. Give their folder as root=."
    )
