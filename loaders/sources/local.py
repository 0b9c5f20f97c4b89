"""Ordinary files as a source."""

from __future__ import annotations

import errno
import io
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from .. import native
from ..errors import BadImageError, is_shortage
from . import stamps
from .source import Item, Stamp

MAX_FILE_BYTES = 2 << 30
FILES_AT_ONCE, MAX_SMALL_BYTES = 8, 1 << 20
_READ_BYTES = os.O_RDONLY | getattr(os, "O_BINARY", 0) | getattr(os, "O_NOCTTY", 0)
OPEN_AT_ONCE = _READ_BYTES | getattr(os, "O_NONBLOCK", 0)  # or opening a FIFO waits for a writer
_NOT_A_FILE = "it is a pipe, device or socket, not a file"


class LocalFile(NamedTuple):
    name: str  # its path

    def read(self) -> bytes:
        return read(self.name)

    def stamp(self) -> Stamp | None:
        return stamps.take(self.name)


@dataclass(frozen=True)
class LocalFiles:
    names: Sequence[str]

    def __getitem__(self, index: int) -> LocalFile:
        return LocalFile(self.names[index])


def read_together(items: Sequence[Item]) -> Iterator[bytes | None]:
    """Several small files in each call of our C. None is for any other item, and leaves errors to its own `read`."""
    for start in range(0, len(items), FILES_AT_ONCE):
        some = items[start : start + FILES_AT_ONCE]
        found = None
        if native.kernel and len(some) > 1 and all(type(each) is LocalFile for each in some):
            with suppress(ValueError):  # no file can have such a name
                found = native.kernel.read_files(tuple(os.fsencode(each.name) for each in some), MAX_SMALL_BYTES)
        yield from found or [None] * len(some)


def read(path: str, limit: int = MAX_FILE_BYTES) -> bytes:
    """In four system calls, half of what `open` makes. Each one hands the GIL over and must win it back."""
    try:
        try:
            return _read(path, OPEN_AT_ONCE, limit)
        except BlockingIOError:  # a file server holds a lease on the file, and has been asked to give it up
            if not os.path.isfile(path):
                raise
            return _read(path, _READ_BYTES, limit)
    except BadImageError:
        raise
    except (OSError, ValueError) as error:
        if is_shortage(error):
            raise
        if getattr(error, "errno", None) == errno.ENXIO and not os.path.isfile(path):  # a socket cannot be opened
            raise BadImageError(path, _NOT_A_FILE) from None
        raise BadImageError(path, f"it cannot be read ({getattr(error, 'strerror', error)})") from error


def _read(path: str, flags: int, limit: int) -> bytes:
    descriptor = os.open(path, flags)
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode) and not stat.S_ISDIR(status.st_mode):  # reading a folder says what it is
            raise BadImageError(path, _NOT_A_FILE)
        if (size := status.st_size) > limit:
            amount = f"{limit >> 30} GiB" if limit >> 30 else f"{limit >> 20} MiB"
            raise BadImageError(path, f"the file is over the limit of {amount}")
        data = os.read(descriptor, size + 1)
        return data if len(data) == size else data + io.FileIO(descriptor, closefd=False).readall()
    finally:
        os.close(descriptor)


def _seek_and_read(descriptor: int, size: int, offset: int) -> bytes:
    os.lseek(descriptor, offset, os.SEEK_SET)
    return os.read(descriptor, size)


read_at = getattr(os, "pread", _seek_and_read)
