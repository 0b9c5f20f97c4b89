"""Say where a write ran out of room, which the system's own error does not."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from loaders.internals import NO_ROOM


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        raise OSError(
            f"{path}: there is no space left to write ({error.strerror}). The finished parts are kept. "
            "Free some space, or move the folder to another disk, and run the command again."
        ) from error
