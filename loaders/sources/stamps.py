"""Tell from a file's metadata that it has not changed, so that it need not be read again.

A program can set a file's mtime back, but not its ctime. Two writes within one tick of the file system's clock do
share a ctime, so a stamp is proof only if it was taken after that tick had passed.
"""

from __future__ import annotations

import os
import stat
import time

import xxhash

from .source import Stamp

FINE_TICK_NS = 20_000_000  # twice the longest tick of Linux's clock
COARSE_TICK_NS = 2_100_000_000  # where times are whole seconds, or FAT's two
HAS_CTIME = os.name != "nt"  # on Windows it is the time of creation


def take(path: str) -> Stamp | None:
    """None for anything but a regular file. For a file written this very moment, it waits out a fine tick."""
    now = time.time_ns()
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    if not stat.S_ISREG(status.st_mode):
        return None
    changed = status.st_ctime_ns
    age, tick = now - changed, FINE_TICK_NS if changed % 1_000_000_000 else COARSE_TICK_NS
    if -tick < age < tick == FINE_TICK_NS:
        time.sleep((tick - age) / 1e9)
        age = tick
    # The path stands in for the device number, which differs from one mount or container to the next.
    facts = b"%d %d %d %d %b" % (status.st_ino, status.st_size, status.st_mtime_ns, changed, os.fsencode(path))
    return Stamp(xxhash.xxh3_128_digest(facts), status.st_size, HAS_CTIME and age >= tick)
