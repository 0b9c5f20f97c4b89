"""The parent's end of a worker process's pipe."""

from __future__ import annotations

import pickle
import threading
from contextlib import suppress
from multiprocessing.connection import Connection
from queue import SimpleQueue

PIPE_BYTES = 8 << 10  # what a pipe holds on every system


class TaskPipe:
    """Sending never blocks: a worker stuck in C code reads nothing, and the timeout must still come.

    Messages go straight into the pipe until they might fill it. From then on a thread writes them.
    """

    def __init__(self, pipe: Connection) -> None:
        self.pipe = pipe
        self.unanswered = 0
        self._largest = 0
        self._queue: SimpleQueue[bytes] = SimpleQueue()
        self._writer: threading.Thread | None = None

    def send(self, value: object) -> None:
        message = pickle.dumps(value)
        self.unanswered += 1
        self._largest = max(self._largest, len(message) + 4)  # with its length
        if self._writer is None and self._largest * self.unanswered > PIPE_BYTES:
            self._writer = threading.Thread(target=self._drain, name="loaders-tasks", daemon=True)
            self._writer.start()
        (self._queue.put if self._writer else self._write)(message)

    def close(self) -> None:
        """Call this once the worker has ended, which fails any write that is still waiting."""
        if self._writer and self._writer is not threading.current_thread():
            self._queue.put(b"")
            self._writer.join(1)
        self.pipe.close()

    def _drain(self) -> None:
        while not self.pipe.closed and (message := self._queue.get()):
            self._write(message)

    def _write(self, message: bytes) -> None:
        with suppress(OSError):  # a dead worker is noticed by its replies' end
            self.pipe.send_bytes(message)
