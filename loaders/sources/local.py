"""Ordinary files as a source."""

from __future__ import annotations

import io
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..errors import BadImageError, is_shortage
from . import stamps
from .source import Stamp

MAX_FILE_BYTES = 2 << 30
_READ_BYTES = os.O_RDONLY | getattr(os, "O_BINARY", 0)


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


def read(path: str) -> bytes:
    """In four system calls, half of what `open` makes. Each one hands the GIL over and must win it back."""
    try:
        descriptor = os.open(path, _READ_BYTES)
        try:
            size = os.fstat(descriptor).st_size
            if size > MAX_FILE_BYTES:
                raise BadImageError(path, f"the file is over the limit of {MAX_FILE_BYTES >> 30} GiB")
            data = os.read(descriptor, size + 1)
            return data if len(data) == size else data + io.FileIO(descriptor, closefd=False).readall()
        finally:
            os.close(descriptor)
    except BadImageError:
        raise
    except (OSError, ValueError) as error:
        if is_shortage(error):
            raise
        raise BadImageError(path, f"it cannot be read ({getattr(error, 'strerror', error)})") from error
