"""Which servers have answered any of a program's processes. Their silence is an outage, and no wrong address."""

from __future__ import annotations

import mmap
import zlib
from multiprocessing.context import get_spawning_popen
from multiprocessing.heap import Arena
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np

from ..urls import origin, shown

_flags: Any = mmap.mmap(-1, 1 << 16)  # a byte for each server, which forked workers share
_arena: Arena | None = None  # holds them once there is a spawned worker, which can't inherit a mapping


def note_answer(url: str) -> None:
    _flags[_place(url)] = 1


def has_answered(url: str) -> bool:
    return bool(_flags[_place(url)])


def _place(url: str) -> int:
    return zlib.crc32(origin(shown(url)).encode()) % len(_flags)


class AnsweredServers:
    """Kept in a data set, it takes the flags along: shared with a starting worker, and copied in any other pickle."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (_places(), None)


def _places() -> list[int]:
    return np.flatnonzero(np.frombuffer(_flags, np.uint8)).tolist()


def _restore(places: list[int], arena: Arena | None) -> AnsweredServers:
    global _arena, _flags
    if arena:
        _arena, _flags = arena, arena.buffer
    for place in places:
        _flags[place] = 1
    return AnsweredServers()


def _reduce_for_worker(servers: AnsweredServers) -> tuple[Any, ...]:
    if not get_spawning_popen():
        return servers.__reduce__()
    if not _arena:
        _restore(_places(), Arena(len(_flags)))
    return _restore, ([], _arena)


ForkingPickler.register(AnsweredServers, _reduce_for_worker)
