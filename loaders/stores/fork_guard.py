"""Make a fork wait until no thread is inside SQLite or holds one of the stores' locks.

A child inherits locks without the threads that would release them. Even one that never uses a cache closes the
connections that it inherits, and could hang there.
"""

from __future__ import annotations

import os
import threading
import weakref

_own = threading.local()
_all: weakref.WeakSet[threading.RLock] = weakref.WeakSet()
_joining = threading.RLock()
_held: list[threading.RLock] = []


def delayed() -> threading.RLock:
    """Hold this around such work. Each thread has its own, so threads do not wait for one another."""
    lock = getattr(_own, "lock", None)
    if lock is None:
        lock = _own.lock = threading.RLock()
        with _joining:
            _all.add(lock)
    return lock


def _before_fork() -> None:
    _joining.acquire()
    _held.append(_joining)
    for lock in list(_all):
        lock.acquire()
        _held.append(lock)


def _after_fork() -> None:
    for _ in range(len(_held)):
        _held.pop().release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
