"""One process's log: NAME.calls holds a record for each call to a loader, and NAME.jsonl the rare events.

The records go into mapped memory, which costs no system call, and which reaches the file however the process dies.
"""

from __future__ import annotations

import json
import mmap
import os
import struct
import threading
import time
from typing import Any

ITER, NEXT = 1, 2  # `kind`. It is 0 in the unused end of the file.
# `end` is 0 until the call returns, `images` is -1 if it gave no batch, and `idle` is -1 unless a device has told.
# `cpu` is the CPU time of the process, and `own` that of the calling thread.
FIELDS = (
    "kind",
    "loader",
    "iterator",
    "images",
    "start",
    "end",
    "cpu_start",
    "cpu_end",
    "own_start",
    "own_end",
    "idle",
)
_RECORD, _NUMBER = struct.Struct(f"{len(FIELDS)}d"), struct.Struct("d")
_OFFSETS = {name: _NUMBER.size * at for at, name in enumerate(FIELDS)}
_CHUNK = mmap.ALLOCATIONGRANULARITY * _RECORD.size

# Empty files by which a process tells the command something while the job runs.
ENOUGH = "enough"
DEVICE = "device-"


class Record:
    __slots__ = ("_memory", "_offset")

    def __init__(self, memory: mmap.mmap, offset: int) -> None:
        self._memory, self._offset = memory, offset

    def set(self, name: str, value: float) -> None:
        _NUMBER.pack_into(self._memory, self._offset + _OFFSETS[name], value)


class Log:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._stem = os.path.join(folder, f"{os.getpid()}-{time.time_ns()}")
        self._lock = threading.RLock()
        self._used = _CHUNK

    def call(self, kind: int, loader: int, iterator: int, cpu: float, own: float, start: float) -> Record:
        with self._lock:
            if self._used == _CHUNK:
                self._grow()
            memory, offset = self._memory, self._used
            self._used += _RECORD.size
        _RECORD.pack_into(memory, offset, kind, loader, iterator, -1, start, 0, cpu, cpu, own, own, -1)
        return Record(memory, offset)

    def event(self, kind: str, **facts: Any) -> None:
        with open(f"{self._stem}.jsonl", "a", encoding="utf-8") as file:
            file.write(json.dumps({"event": kind, **facts}) + "\n")

    def tell(self, name: str) -> None:
        open(os.path.join(self.folder, name), "a").close()

    def _grow(self) -> None:
        with open(f"{self._stem}.calls", "a+b") as file:
            offset = file.tell()
            file.write(bytes(_CHUNK))  # A full disk fails here, and not as a SIGBUS when the memory is written.
            file.flush()
            self._memory, self._used = mmap.mmap(file.fileno(), _CHUNK, offset=offset), 0
