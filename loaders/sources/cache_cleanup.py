"""Delete from the user's cache what is outdated or over its limit, but no copy that a running job uses.

A job says that it uses a copy with an empty file beside it. A lock would take a descriptor for each shard.
"""

from __future__ import annotations

import os
import platform
import re
import shutil
import tempfile
import time
import uuid
import weakref
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from . import user_cache

SHARE_OF_DISK, LEAST_LIMIT = 4, 10**9  # the limit is a quarter of it. Some file systems state no size
TRUSTED_SECONDS = 7 * 24 * 3600  # the mark of another machine's job, of which nothing tells whether it still runs
LARGE_BYTES = 64 << 20

_MARK = re.compile(r"(?P<copy>.+)\.used-(?P<machine>\w+)-(?P<process>\d+)-\w+")
_unchecked: dict[Path, int] = {}  # for each root, the bytes that this process has added since it applied the limit


def mark_as_used(copy: Path, user: object) -> None:
    """For as long as `user` lives."""
    mark = copy.with_name(f"{copy.name}.used-{_machine()}-{os.getpid()}-{uuid.uuid4().hex[:8]}")
    with suppress(OSError):
        user_cache.create(mark).close()
        weakref.finalize(user, _unmark, mark, os.getpid())


def remove_outdated(entry: Path, current: Collection[str]) -> None:
    """The caller holds the entry's lock, so a draft is one of a job that was killed."""
    names = user_cache.names_in(entry)
    for name in set(names).difference(current, _in_use(entry, names), [user_cache.LOCK]):
        with suppress(OSError):
            (entry / name).unlink()


def limit() -> int:
    """In bytes, for all indexes and copies that no job uses."""
    if not (text := os.environ.get("LOADERBENCH_CACHE_LIMIT")):
        return max(LEAST_LIMIT, _disk(user_cache.root()).total // SHARE_OF_DISK)
    if not text.isdecimal():
        raise ValueError(f"LOADERBENCH_CACHE_LIMIT must be a whole number of bytes, not {text!r}.")
    return int(text)


def free_bytes() -> int:
    """For copies, which go to the temporary folder once the cache is full."""
    return max(_disk(place).free for place in (user_cache.root(), Path(tempfile.gettempdir())))


def _disk(place: Path) -> Any:
    return shutil.disk_usage(next(filter(os.path.exists, (place, *place.parents))))


def apply_limit(added: int, most: int) -> None:
    """Those that were used longest ago go first, but large ones before small ones, which free little."""
    root = user_cache.root()
    _unchecked[root] = _unchecked.get(root, most) + added
    if _unchecked[root] < most // 100:  # a job may make thousands of data sets, and this looks at every entry
        return
    _unchecked[root] = 0
    places = [place for place in user_cache.folders(root) if not place.name.startswith(user_cache.DOWNLOADS)]
    found = [(entry, *_unused(entry)) for place in places for entry in user_cache.entries(place)]
    excess = sum(size for _, size, _ in found) - most
    for entry, size, _ in sorted(found, key=lambda each: (each[1] < LARGE_BYTES, each[2])):
        if excess <= 0:
            return
        with suppress(OSError):
            excess -= size * remove(entry, even_if_used=False)


def _unused(entry: Path) -> tuple[int, float]:
    """Its bytes that no job uses, and when it was last used: each job's mark sets the folder's time."""
    size, used, names = 0, 0.0, user_cache.names_in(entry)
    with suppress(OSError):
        used = entry.stat().st_mtime
        size = sum((entry / name).stat().st_size for name in set(names) - _in_use(entry, names))
    return size, used


def remove(entry: Path, *, even_if_used: bool) -> bool:
    """Whether it went. One that is being written stays."""
    with user_cache.locked(entry, wait=False) as is_locked:
        names = user_cache.names_in(entry)
        # Without the lock, which a full disk may refuse, only a draft shows that someone is writing.
        if not is_locked and any(name.endswith(".draft") for name in names):
            return False
        if not even_if_used and _in_use(entry, names):
            return False
        for name in set(names) - {user_cache.LOCK}:
            (entry / name).unlink(missing_ok=True)
        if is_locked:
            with suppress(OSError):
                (entry / user_cache.LOCK).unlink()
    with suppress(OSError):
        entry.rmdir()
    return True


def _in_use(entry: Path, names: list[str]) -> set[str]:
    """The marks of running jobs, and their copies."""
    marks = filter(None, map(_MARK.fullmatch, names))
    return {name for mark in marks if _is_running(entry, mark) for name in (mark[0], mark["copy"])}


def _is_running(entry: Path, mark: re.Match[str]) -> bool:
    import psutil

    if mark["machine"] == _machine():
        return psutil.pid_exists(int(mark["process"]))
    with suppress(OSError):
        return time.time() - (entry / mark[0]).stat().st_mtime < TRUSTED_SECONDS
    return False


def _machine() -> str:
    return user_cache.digest(platform.node())[:8]


def _unmark(mark: Path, owner: int) -> None:
    if os.getpid() == owner:  # a forked child has its parent's finalizers
        with suppress(OSError):
            mark.unlink()
