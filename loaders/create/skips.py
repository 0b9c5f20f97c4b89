"""What on_error="skip" does with bad files: list them, report them, and tell them from storage that has failed."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Callable, Iterable, Sized
from itertools import chain
from typing import Any

from ..contracts import Loaded
from ..errors import OutageError, Skipped, StorageFault, Unreadable

# Different files in a row. Lists often name files that were deleted, but working storage hardly ever gives EIO.
MAX_UNREADABLE = 256
MAX_FAULTS = 32
PATHS_FOR_ROOT = 1000  # spread over the data set
_ADDRESS = re.compile(r"\w\w+:(/|$)")  # `commonpath` leaves one slash of the two, or none


class Skips:
    """One epoch's. `name` gives an index's path, and `listed` gains every file that is skipped."""

    def __init__(
        self, dataset: Sized, name: Callable[[Any], str], listed: dict[str, Skipped], most_unreadable: float
    ) -> None:
        self._most_unreadable = most_unreadable
        self._dataset = dataset
        self._name = name
        self._listed = listed
        self._files: dict[str, Skipped] = {}
        self._run: dict[str, Skipped] = {}  # the reads that have failed since one last succeeded
        self._faults = 0  # in the run
        self._any_read = False
        self._root: str | None = None

    def add(self, loaded: Loaded) -> None:
        """Raises OSError if the files are not to blame."""
        unreadable: list[Skipped] = [file for file in loaded.bad.values() if isinstance(file, Unreadable)]
        if loaded.indices or len(unreadable) < len(loaded.bad):
            self._run, self._faults, self._any_read = {}, 0, True
        else:
            for file in unreadable:
                self._faults += isinstance(file, StorageFault) and file.path not in self._run
                self._run[file.path] = file
        if unreadable:
            self._check(unreadable[-1])
        for file in loaded.bad.values():
            self._listed[file.path] = self._files[file.path] = Skipped(*file)

    def check_whole_epoch(self) -> None:
        """A small data set, or a rank's share of one, ends before a run is long."""
        if self._run and not self._any_read:
            last = next(reversed(self._run.values()))
            if self._faults or _is_gone(_common_folder(self._run)):
                raise _outage("No file of this epoch can be read", last)

    def warn(self, epoch: int) -> None:
        if self._files:
            count, (path, reason) = len(self._files), next(iter(self._files.values()))
            warnings.warn(
                f"Skipped {count} bad file{'s' * (count > 1)} in epoch {epoch}, such as {path}: {reason}. "
                "loader.skipped lists them; mend or remove them.",
                stacklevel=3,
            )

    def _check(self, last: Skipped) -> None:
        if _is_gone(os.path.dirname(last.path)) and _is_gone(root := self._find_root()):
            raise _outage(f"The data set's folder {root} is gone or empty", last)
        if self._faults >= MAX_FAULTS or len(self._run) >= self._most_unreadable:
            raise _outage(f"{len(self._run)} files in a row cannot be read", last)

    def _find_root(self) -> str:
        if self._root is None:
            size = len(self._dataset)
            spread = chain(range(0, size, size // PATHS_FOR_ROOT + 1), range(size)[-1:])
            self._root = _common_folder(map(self._name, spread))
        return self._root


def _common_folder(paths: Iterable[str]) -> str:
    """Empty if there is none, as for names that are not paths."""
    try:
        return os.path.commonpath([os.path.dirname(path) for path in paths])
    except ValueError:
        return ""


def _is_gone(folder: str) -> bool:
    """A lost mount leaves an empty folder behind. A container or a server reports its own loss."""
    if _ADDRESS.match(folder):
        return False
    try:
        with os.scandir(folder or os.curdir) as entries:
            return bool(folder) and next(entries, None) is None
    except (PermissionError, ValueError):  # a folder that cannot be listed may still let its files be read
        return False
    except NotADirectoryError:  # the path goes on inside an archive
        return False
    except OSError:
        return True


def _outage(what: str, example: Skipped) -> OSError:
    return OutageError(
        f'{what}, which on_error="skip" does not pass over. One file is {example.path}: {example.reason}. '
        "Check the disk, the mount or the server. If the files are gone for good, leave them out of the data set."
    )
