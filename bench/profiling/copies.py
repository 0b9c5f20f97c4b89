"""The copies of the job's data sets. They hold its environment and its credentials, so they never have a name on disk.

    a child of the job (hooks/snapshot.py) --> KEY.pipe --> a thread here --> a file without a name --> trials/

However the processes end, the system frees such a file with its last descriptor.
"""

from __future__ import annotations

import os
import shutil
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import IO

from .hooks import snapshot


class Copies:
    def __init__(self, logs: Path) -> None:
        self._logs = logs
        self._readers: dict[str, threading.Thread] = {}
        self._files: dict[str, IO[bytes]] = {}

    def receive(self) -> None:
        """Start to read each pipe that is new."""
        with suppress(OSError):  # The job may clear out the temporary folder.
            for pipe in self._logs.glob(f"*{snapshot.PIPE}"):
                if pipe.stem not in self._readers:
                    self._readers[pipe.stem] = threading.Thread(target=self._read, args=(pipe,), daemon=True)
                    self._readers[pipe.stem].start()

    def descriptor(self, key: str) -> int:
        """Of the whole copy, or a LookupError with the reason. A short job may end before its data set is saved."""
        self.receive()
        if key not in self._readers:
            raise LookupError("that needs fork(), and is done for a process's first few loaders")
        stem = self._logs / key
        with suppress(FileNotFoundError):
            while time.time() < stem.with_suffix(snapshot.PARTIAL).stat().st_mtime + snapshot.MOST_SECONDS:
                time.sleep(0.05)
            raise LookupError(f"that took more than {snapshot.MOST_SECONDS} s")
        if (failed := stem.with_suffix(snapshot.FAILED)).exists():
            raise LookupError(failed.read_text(errors="replace"))
        if stem.with_suffix(snapshot.WHOLE).exists():
            self._readers[key].join(snapshot.MOST_SECONDS)
        if key not in self._files or not stem.with_suffix(snapshot.WHOLE).exists():
            raise LookupError("the temporary folder is full, or was cleared")
        return self._files[key].fileno()

    def close(self) -> None:
        for file in list(self._files.values()):
            file.close()

    def _read(self, pipe: Path) -> None:
        with suppress(OSError), pipe.open("rb") as source, tempfile.TemporaryFile(dir=self._logs) as file:
            shutil.copyfileobj(source, file)
            file.flush()
            self._files[pipe.stem] = os.fdopen(os.dup(file.fileno()), "rb")
