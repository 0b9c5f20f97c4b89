"""What can go wrong while loading."""

from __future__ import annotations

import errno
from typing import NamedTuple

_OF_ONE_FILE = (
    *(errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.ENAMETOOLONG),
    *(errno.EACCES, errno.EPERM, errno.EINVAL, errno.ENXIO),
)


class Skipped(NamedTuple):
    """A file that could not be loaded, and why."""

    path: str
    reason: str


class Unreadable(Skipped):
    """A file whose bytes could not be had, unlike one that is damaged."""


class StorageFault(Unreadable):
    """A file that the disk or the network failed to deliver, unlike one that is missing or forbidden."""


class BadImageError(OSError):
    """A file is missing, damaged or not a picture. `path` names it and `reason` says what is wrong."""

    def __init__(self, path: str, reason: str = "") -> None:
        # DataLoader rebuilds a worker's exception from its text alone, so one argument must be enough.
        super().__init__(f'{path}: {reason}. Pass on_error="skip" to list such files and go on.' if reason else path)
        self.path = path
        self.reason = reason


class UnknownRangeError(BadImageError, ValueError):
    """A picture needs a `value_range`. The file is sound, and its whole data set may be alike, so it is not skipped."""

    def __init__(self, path: str, reason: str = "") -> None:
        super().__init__(f"{path}: {reason}." if reason else path)
        self.path = path
        self.reason = reason


class OutageError(OSError):
    """The storage has failed, so no file is to blame and none is skipped."""


def skipped_for(error: OSError, path: str = "") -> Skipped:
    """The record of an error, of the class that says how far the file got. A BadImageError has its own path.

    An error that must not be skipped is raised again.
    """
    if isinstance(error, UnknownRangeError):
        raise error
    cause: BaseException | None = error
    reason = str(error)
    if isinstance(error, BadImageError):
        path, reason, cause = error.path, error.reason, error.__cause__
    # The system's errors have a number, and a decoder's have none.
    if isinstance(cause, OSError) and cause.errno in _OF_ONE_FILE:
        return Unreadable(path, reason)
    if isinstance(cause, ConnectionError | TimeoutError) or (isinstance(cause, OSError) and cause.errno):
        return StorageFault(path, reason)
    return Skipped(path, reason)


def is_shortage(error: Exception) -> bool:
    """Whether the machine ran out of descriptors or memory, for which a good file must not be skipped."""
    return isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOMEM)


class WorkerError(RuntimeError):
    """A worker died, or was stuck for longer than `timeout`."""
