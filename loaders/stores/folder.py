"""A store's folder inside a cache directory, and its format version."""

from __future__ import annotations

import errno
import glob
import os
import re
import shutil
import sqlite3
from contextlib import suppress
from pathlib import Path

FEATURES, PIXELS = "feature-cache", "pixel-cache"
FORMATS = {FEATURES: 3, PIXELS: 2}
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
TRIES = 10  # to make a folder that someone is clearing


def locate(directory: str | os.PathLike[str], store: str) -> Path:
    """Where the store is, or would be. A newer format is refused before anything is touched."""
    if not isinstance(directory, str | os.PathLike) or not os.fspath(directory):
        raise ValueError(f"A cache needs the path of a folder, not {directory!r}.")
    folder = Path(directory).expanduser().absolute() / store
    if os.path.expandvars(folder) != str(folder):  # the user expects it to be expanded, and it is not
        raise ValueError(f"{folder.parent} holds the name of an environment variable. Give the path in full.")
    if folder.parent.exists() and not folder.parent.is_dir():
        raise NotADirectoryError(f"{folder.parent} is a file. A cache needs a folder.")
    if (found := format_of(folder)) > FORMATS[store]:
        raise ValueError(
            f"{folder} has format {found}, and this release reads up to {FORMATS[store]}. "
            "Upgrade loaderbench, or use another folder."
        )
    return folder


class Prepared:
    """A store's folder, made if need be. Its version is the name of an empty file, which cannot be half written."""

    def __init__(self, directory: str | os.PathLike[str], store: str) -> None:
        self.path = locate(directory, store)
        self._make()

    def renew(self) -> bool:
        """Whether the store has been cleared, so that its open files are stale. The folder is then made again.

        Another process may have made it already, so it is not enough that a mark exists.
        """
        if self._mark is not None and self._mark == self._identify_mark():
            return False
        locate(self.path.parent, self.path.name)
        self._make()
        return True

    def _make(self) -> None:
        try:
            for _ in range(TRIES - 1):
                with suppress(FileNotFoundError, FileExistsError):
                    self._make_marked_folder()
                    break
            else:
                self._make_marked_folder()
        except OSError as error:
            # A full disk only means that nothing gets stored, and a store that cannot be written can still be read.
            if error.errno not in NO_ROOM and not format_of(self.path):
                raise type(error)(f"{self.path.parent} cannot hold a cache ({error.strerror}).") from error
        self._mark = self._identify_mark()

    def _make_marked_folder(self) -> None:
        """An older format needs only its mark renamed, which keeps the releases that wrote it from writing more."""
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)  # it shows what is in images that may be private
        for number, older in marks(self.path).items():
            if number < FORMATS[self.path.name]:
                older.replace(mark(self.path))
        if not mark(self.path).exists():
            mark(self.path).touch()

    def _identify_mark(self) -> tuple[int, int] | None:
        try:
            status = mark(self.path).stat()
        except OSError:
            return None
        return status.st_ino, status.st_mtime_ns


def mark(folder: Path) -> Path:
    return folder / f"format-{FORMATS[folder.name]}"


def marks(folder: Path) -> dict[int, Path]:
    names = glob.glob("format-*", root_dir=folder)  # Path.glob fails if the folder goes meanwhile
    return {int(match[1]): folder / name for name in names if (match := re.fullmatch(r"format-(\d+)", name))}


def format_of(folder: Path) -> int:
    """0 for a folder that is not a store."""
    return max(marks(folder), default=0)


def free_bytes(place: Path) -> int:
    """On the disk where `place` is, or would be."""
    for each in (place, *place.parents):
        with suppress(OSError):
            return shutil.disk_usage(each).free
    return 0


def why_unusable(place: Path, error: OSError | sqlite3.Error) -> tuple[str, str]:
    """The cause of an error in a store's file or table, and what to do about it."""
    cause, free = getattr(error, "strerror", None) or str(error), free_bytes(place)
    room = "Free some space there, or put the cache on another disk."
    if getattr(error, "errno", None) in NO_ROOM or "is full" in cause or not free:
        return f"there is no space left to write ({cause})", room
    if not place.parent.exists():
        return "the cache was cleared or deleted while in use", "It starts afresh at the next pass."
    if "I/O error" in cause:  # all that SQLite says of a full quota
        return f"{cause}, as when a disk or a quota is full ({free / 1e6:,.0f} MB are free)", room
    if "locked" in cause:
        return cause, "Another process is holding it; resume or end that process."
    return cause, "Check that you may write there, or use another folder."
