"""A store's folder inside a cache directory, and its format version."""

from __future__ import annotations

import errno
import os
import re
from pathlib import Path

FEATURES, PIXELS = "feature-cache", "pixel-cache"
FORMATS = {FEATURES: 1, PIXELS: 1}


def locate(directory: str | os.PathLike[str], store: str) -> Path:
    """Where the store is, or would be. A newer format is refused before anything is touched."""
    if not isinstance(directory, str | os.PathLike) or not os.fspath(directory):
        raise ValueError(f"A cache needs the path of a folder, not {directory!r}.")
    folder = Path(directory).expanduser().absolute() / store
    if os.path.expandvars(folder) != str(folder):  # diskcache would expand it, and write somewhere else
        raise ValueError(f"{folder.parent} holds the name of an environment variable. Give the path in full.")
    if folder.parent.exists() and not folder.parent.is_dir():
        raise NotADirectoryError(f"{folder.parent} is a file. A cache needs a folder.")
    found = [int(match[1]) for mark in folder.glob("format-*") if (match := re.fullmatch(r"format-(\d+)", mark.name))]
    if max(found, default=0) > FORMATS[store]:
        raise ValueError(
            f"{folder} has format {max(found)}, and this release reads up to {FORMATS[store]}. "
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
            self.path.mkdir(parents=True, exist_ok=True)
            if not mark(self.path).exists():
                mark(self.path).touch()
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):  # a full disk only means that nothing gets stored
                raise type(error)(f"{self.path.parent} cannot hold a cache ({error.strerror}).") from error
        self._mark = self._identify_mark()

    def _identify_mark(self) -> tuple[int, int] | None:
        try:
            status = mark(self.path).stat()
        except OSError:
            return None
        return status.st_ino, status.st_mtime_ns


def mark(folder: Path) -> Path:
    return folder / f"format-{FORMATS[folder.name]}"
