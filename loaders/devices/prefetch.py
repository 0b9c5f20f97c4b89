"""Finish each of a strategy's batches in one extra thread, the mover, a batch ahead of the consumer.

    workers --> host strategy --> [mover: stage, copy, normalise batch n + 1] --> consumer takes batch n

The consumer only passes batches along, so its cost does not grow with their size. The tasks and the host strategy
stay in the consumer's thread.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

from ..contracts import Loaded, Strategy, Task
from ..datasets.jobs import Job
from ..options import Options
from .copy_stream import HostStream, Sent, stream_for

# Run by the mover on each batch that has any data.
Finish = Callable[[Loaded, HostStream], Loaded]


class Prefetcher:
    """`host` runs `host_job`, which stands in for the loader's own `job`."""

    def __init__(self, host: Strategy, host_job: Job, job: Job, options: Options, finish: Finish) -> None:
        self._host = host
        self.host_job = host_job
        self._job = job
        self._options = options
        self._finish = finish
        self._mover: _Mover | None = None

    def load(self, tasks: Iterator[Task]) -> Iterator[Loaded]:
        self.host_job.seed = self._job.seed  # a restored state brings its own
        if self._mover is None or self._mover.pid != os.getpid():
            self._mover = _Mover(self._options, self._finish)
        mover = self._mover
        sent = map(mover.send, self._host.load(tasks))
        if first := next(sent, None):  # not held back for the second
            yield mover.receive(first)
        del first
        current = next(sent, None)
        while current:
            try:
                following = next(sent, None)
            except Exception:  # the user is owed the good batch before the next one's error
                yield mover.receive(current)
                raise
            yield mover.receive(current)
            current = following

    def close(self) -> None:
        mover, self._mover = self._mover, None
        try:
            if mover and mover.pid == os.getpid():
                mover.close()
        finally:
            self._host.close()


class _Mover:
    def __init__(self, options: Options, finish: Finish) -> None:
        self.pid = os.getpid()
        self._stream = stream_for(options)
        self._finish = finish
        self._thread: threading.Thread | None = None
        self._executor = ThreadPoolExecutor(1, "loaders-mover")

    def send(self, loaded: Loaded) -> Future[Sent]:
        return self._executor.submit(self._send, loaded)

    def receive(self, future: Future[Sent]) -> Loaded:
        return self._stream.receive(future.result())

    def close(self) -> None:
        # The collector may drop a loader in any thread, this one included.
        if self._thread is threading.current_thread():
            self._executor.shutdown(wait=False)
            return
        self._executor.shutdown(cancel_futures=True)
        self._stream.drain()
        self.__dict__.clear()  # an iterator may outlive the loader, and must not keep the pinned buffers

    def _send(self, loaded: Loaded) -> Sent:
        if self._thread is None:
            self._stream.enter()
            self._thread = threading.current_thread()
        return self._stream.send(partial(self._finish, loaded, self._stream) if loaded.indices else lambda: loaded)
