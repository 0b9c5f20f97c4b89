"""The user's cache folder, where indexes and downloads are kept. Nothing is ever written beside the data."""

from __future__ import annotations

import atexit
import os
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO

import xxhash

FORMAT = 1


def folder(kind: str) -> Path:
    """Each format has folders of its own, so releases can share a cache."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "loaderbench")
    path = Path(os.path.expanduser(os.environ.get("LOADERBENCH_CACHE") or usual), f"{kind}-{FORMAT}").absolute()
    with suppress(OSError):
        path.mkdir(parents=True, exist_ok=True)
    return path if path.is_dir() and os.access(path, os.W_OK) else _temporary(path)


def digest(*parts: object) -> str:
    return xxhash.xxh3_128_hexdigest(ascii(parts).encode())


@contextmanager
def entry(kind: str, key: object, version: bytes) -> Iterator[Path]:
    """The path for this version of `key`, which no other thread or process is at meanwhile.

    Files that begin with that path are kept, and those of other versions deleted. An empty version equals no other.
    """
    from filelock import FileLock  # slow to import, and workers never need it

    home = folder(kind) / digest(key)
    home.mkdir(exist_ok=True)
    name = digest(version or os.urandom(16))
    with FileLock(home / "lock"):
        # Without a version, another rank's files can't be told from outdated ones, so none is deleted.
        for other in home.iterdir() if version else ():
            if not other.name.startswith((name, "lock")):
                other.unlink(missing_ok=True)
        if not version:
            atexit.register(_remove_files, home, name, os.getpid())
        yield home / name


@contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """The file appears whole or not at all."""
    draft = path.with_name(f"{path.name}.draft")
    try:
        with open(draft, "w+b") as file:
            yield file
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


@cache
def _temporary(wanted: Path) -> Path:
    warnings.warn(
        f"{wanted} cannot be written to, so a temporary folder is used, and the next run starts afresh. "
        "Set LOADERBENCH_CACHE to a folder that can.",
        stacklevel=2,
    )
    path, owner = tempfile.mkdtemp(prefix="loaderbench-"), os.getpid()
    atexit.register(lambda: shutil.rmtree(path, ignore_errors=True) if os.getpid() == owner else None)
    return Path(path)


def _remove_files(home: Path, name: str, owner: int) -> None:
    for file in home.glob(f"{name}*") if os.getpid() == owner else ():
        file.unlink(missing_ok=True)
