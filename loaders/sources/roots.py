"""The place where the paths of a manifest or list start: a folder, an address, or a folder in an archive.

A Mac writes é as two characters and most other systems as one, so a name is also looked for in its other spelling.
"""

from __future__ import annotations

import os
import posixpath
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Literal
from unicodedata import is_normalized, normalize

from .archives import open_whole
from .locations import ARCHIVES, kind_of, split_archive
from .remote.listing import entries
from .remote.transport import get
from .source import Wanted
from .urls import is_url, joined, shown

TRIED_NAMES = 3  # at an address, where each try is a request

_FORMS: tuple[Literal["NFC", "NFD"], ...] = ("NFC", "NFD")
composed = partial(normalize, "NFC")


class Folder:
    def __init__(self, location: str) -> None:
        self.location, self.title = location, location or "."
        self._spellings: dict[str, dict[str, str]] = {}

    def spelled(self, name: str) -> str:
        """As it is stored here, or else as it is."""
        if not _has_spellings(name):
            return name
        folder, slash, base = name.rpartition("/")
        folder = self.spelled(folder) + slash
        if not _has_spellings(base):
            return folder + base
        if (known := self._spellings.get(folder)) is None:
            known = self._spellings[folder] = {}
            with suppress(OSError, ValueError):
                known |= _by_spelling(os.listdir(os.path.join(self.title, folder)))
        return folder + (known.get(base) or known.get(composed(base), base))

    def path(self, name: str) -> str:
        return joined(self.location, self.spelled(name))

    def files_in(self, folder: str) -> list[str]:
        """Their names as they are stored, with the folder's."""
        folder = self.spelled(folder)
        try:
            with os.scandir(os.path.join(self.title, folder)) as found:
                return [posixpath.join(folder, entry.name) for entry in found if not entry.is_dir()]
        except (FileNotFoundError, NotADirectoryError):
            return []

    def has_file(self, name: str) -> bool:
        return os.path.lexists(path := self.path(name)) and not os.path.isdir(path)

    def has_folder(self, name: str) -> bool:
        return os.path.isdir(self.path(name))


class Address:
    """It may not allow a listing, so the first few names of each spelling stand for all."""

    def __init__(self, location: str) -> None:
        self.location, self.title = location, shown(location)
        self._forms: dict[bool, Literal["NFC", "NFD"] | None] = {}
        self._tries = TRIED_NAMES

    def spelled(self, name: str) -> str:
        if not _has_spellings(name):
            return name
        if (kind := is_normalized("NFC", name)) not in self._forms and self._tries:
            if found := next(filter(self._answers, _spellings(name)), None):
                self._forms[kind] = None if found == name else "NFC" if is_normalized("NFC", found) else "NFD"
            else:
                self._tries -= 1
        return normalize(form, name) if (form := self._forms.get(kind)) else name

    def files_in(self, folder: str) -> list[str]:
        for each in _spellings(folder):
            with suppress(FileNotFoundError):
                if found := [name for name in entries(joined(self.location, each)) if "/" not in name]:
                    return [posixpath.join(each, name) for name in found]
        return []

    def has_file(self, name: str) -> bool:
        return not (is_url(name) or self.has_folder(name)) and any(map(self._answers, _spellings(name)))

    def has_folder(self, name: str) -> bool:
        return posixpath.basename(name) in ("", ".", "..")

    def _answers(self, name: str) -> bool:
        with suppress(FileNotFoundError, PermissionError):
            get(joined(self.location, name), (0, 1))
            return True
        return False


class InArchive:
    """The names that it gives start from the archive's top."""

    def __init__(self, location: str, inside: str, wanted: Wanted) -> None:
        archive = open_whole(location, wanted.downloads, wanted.encoding)
        self.archive, self._inside, self.title = archive, inside, f"{archive.name}/{inside}".rstrip("/")
        self.rows = {archive.path(row): row for row in range(len(archive.keys))}
        self._spellings = _by_spelling(self.rows)
        self._files: dict[str, list[str]] = {}
        for path in self.rows:
            self._files.setdefault(composed(posixpath.dirname(path)), []).append(path)

    def spelled(self, name: str) -> str:
        path = name if is_url(name) else posixpath.normpath(posixpath.join(self._inside, name))
        return path if path in self.rows else self._spellings.get(composed(path), path)

    def files_in(self, folder: str) -> list[str]:
        path = composed(self.spelled(folder))
        return self._files.get("" if path == "." else path, [])

    def has_file(self, name: str) -> bool:
        return self.spelled(name) in self.rows

    def has_folder(self, name: str) -> bool:
        return name == "." or bool(self.files_in(name))


Root = Folder | Address | InArchive


def root_at(location: str, title: str, wanted: Wanted) -> Root:
    archive, inside = split_archive(location)
    if kind_of(archive) in ARCHIVES and not os.path.isdir(archive):
        return InArchive(archive, inside, wanted)
    if is_url(location):
        return Address(location)
    if location and not os.path.isdir(location):
        raise FileNotFoundError(f"{location}, where the paths of {title} start, is not a folder or an archive.")
    return Folder(location)


def with_slashes(name: str) -> str:
    return name if is_url(name) else name.replace("\\", "/").removeprefix("./")


def _has_spellings(name: str) -> bool:
    return not (name.isascii() or is_url(name) or all(is_normalized(form, name) for form in _FORMS))


def _spellings(name: str) -> list[str]:
    return list(dict.fromkeys([name, *(normalize(form, name) for form in _FORMS)]))


def _by_spelling(names: Iterable[str]) -> dict[str, str]:
    """A name's own spelling comes first, since a folder on Linux may hold both."""
    own = {name: name for name in names if not name.isascii()}
    return {composed(name): name for name in own} | own
