"""The user's cache folder, where indexes, copies and downloads are kept. Nothing is ever written beside the data.

It is laid out as KIND-FORMAT/KEY/FILE. A KEY's folder is called an entry. Only the user can read any of it.
"""

from __future__ import annotations

import os
import re
import shutil
import tempfile
import time
import uuid
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from multiprocessing.util import Finalize
from pathlib import Path
from typing import BinaryIO

import xxhash

from . import stoppable

INDEXES, COPIES, DOWNLOADS = "indexes", "copies", "downloads"
FORMATS = {INDEXES: 2, COPIES: 2, DOWNLOADS: 2}
LOCK = "lock"
POLL_SECONDS = 0.05
DIGEST = re.compile(r"[0-9a-f]{32}")

_OF_OTHERS = 0o077


class CannotStore(OSError):
    """A cache folder is full or read-only. Its text is the system's reason."""


def root() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "loaderbench")
    return Path(os.path.expanduser(os.environ.get("LOADERBENCH_CACHE") or usual)).absolute()


def folder(kind: str) -> Path:
    """It need not exist. Each format has folders of its own, so releases can share a cache."""
    return root() / f"{kind}-{FORMATS[kind]}"


def folders(within: Path) -> list[Path]:
    """Those of each kind, in every format that this release knows."""
    places = [within / f"{kind}-{number}" for kind, newest in FORMATS.items() for number in range(1, newest + 1)]
    return [place for place in places if os.path.isdir(place)]


def entries(place: Path) -> list[Path]:
    """Anything else in a folder of the same name is not ours."""
    return [place / name for name in names_in(place) if DIGEST.fullmatch(name)]


def names_in(place: Path) -> list[str]:
    try:
        return os.listdir(place)
    except OSError:
        return []


def digest(*parts: object) -> str:
    return xxhash.xxh3_128_hexdigest(ascii(parts).encode())


def make(entry: Path) -> None:
    for place in (entry.parents[1], entry.parent, entry):
        place.mkdir(0o700, parents=True, exist_ok=True)


def create(path: Path) -> BinaryIO:
    """A new, private file."""
    return open(path, "x+b", opener=lambda name, flags: os.open(name, flags, 0o600))


def make_private() -> None:
    """Close what others can read. The root stays as it is, since the user may keep other things there."""
    for place in folders(root()):
        with suppress(OSError):
            if place.stat().st_mode & _OF_OTHERS and os.name != "nt":
                _close(place)
                for entry in entries(place):
                    for path in (entry, *(entry / name for name in names_in(entry))):
                        with suppress(FileNotFoundError):
                            _close(path)


def _close(path: Path) -> None:
    path.chmod(path.stat().st_mode & ~_OF_OTHERS)


@contextmanager
def locked(entry: Path, *, wait: bool = True) -> Iterator[bool]:
    """Whether the lock is held. Where none can be made, as on a read-only disk, the work goes on without one."""
    from filelock import FileLock, Timeout  # slow to import, and workers seldom need it

    lock = FileLock(entry / LOCK, mode=0o600)
    with suppress(OSError, NotImplementedError):
        while True:
            with suppress(Timeout, FileNotFoundError):  # the second, if the entry was cleared just then
                make(entry)
                lock.acquire(timeout=0)
            if lock.is_locked or not wait or not entry.parent.exists():
                break
            stoppable.check()
            time.sleep(POLL_SECONDS)
    try:
        yield lock.is_locked
    finally:
        lock.release()


@contextmanager
def storing() -> Iterator[None]:
    """Tells the cache's errors from the container's."""
    try:
        yield
    except OSError as error:
        raise CannotStore(error.strerror or str(error)) from error


@contextmanager
def draft(entry: Path) -> Iterator[Path]:
    """A name under which to write a file, so that it appears whole or not at all."""
    with stoppable.draft(path := entry / f"{uuid.uuid4().hex}.draft"):
        yield path


def spare_name() -> str:
    """Of the temporary folder that stands in for a cache that cannot be written to. It goes with this process."""
    return _spare_name(os.getpid())


def spare(entry: Path, name: str) -> Path:
    with storing():
        return Path(tempfile.gettempdir(), name, *entry.parts[-2:])


@cache
def _spare_name(process: int) -> str:
    name = f"loaderbench-{uuid.uuid4().hex}"
    Finalize(None, _remove_spare, (name,), exitpriority=-1)  # unlike atexit, it also runs in multiprocessing's children
    return name


def _remove_spare(name: str) -> None:
    with suppress(OSError):
        shutil.rmtree(Path(tempfile.gettempdir(), name))


@cache
def warn_unwritable(place: Path, reason: str) -> None:
    warnings.warn(
        f"{place} cannot be written to ({reason}), so the next run must index or copy the same data again. "
        "Set LOADERBENCH_CACHE to a folder that can.",
        stacklevel=2,
    )
