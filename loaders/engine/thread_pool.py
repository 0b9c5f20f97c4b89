"""A pool of threads over calls that release the GIL.

    consumer --> one queue of pieces --> threads, writing into slots --> one queue of replies --> consumer

The threads are daemons, unlike ThreadPoolExecutor's, so a stuck one can be abandoned and cannot block exit.
"""

from __future__ import annotations

import ctypes
import threading
import time
from collections import deque
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue

import torch

from .. import seeds
from ..datasets.jobs import Job
from ..options import Options
from .buffers import Memory, PinnedMemory
from .scheduler import Scheduler
from .worker import Piece, Reply, Status, Worker

JOIN_SECONDS = 2.0


def on_threads(job: Job, options: Options) -> Scheduler:
    """Batches on the host, from threads; or from the consumer's own thread if there are to be no workers."""
    return Scheduler(job, options, partial(ThreadPool if options.num_workers else NoPool, job, options))


class ThreadPool:
    def __init__(self, job: Job, options: Options, slots: int, slot_bytes: int) -> None:
        self.memory = _memory_for(options, slots, slot_bytes)
        self.status = Status(options.num_workers, shared=False)
        self._job = job
        self._pieces: SimpleQueue[Piece | None] = SimpleQueue()
        self._replies: SimpleQueue[Reply] = SimpleQueue()
        self._threads = [
            threading.Thread(target=self._serve, args=(number, job, options), name=f"loaders-{number}", daemon=True)
            for number in range(options.num_workers)
        ]
        for thread in self._threads:
            thread.start()

    def submit(self, piece: Piece) -> None:
        self._job.read_ahead(piece.task)
        self._pieces.put(piece)

    def receive(self, timeout: float) -> list[Reply]:
        replies = []
        with suppress(Empty):
            replies.append(self._replies.get(timeout=timeout))
            while True:
                replies.append(self._replies.get_nowait())
        if replies and (failed := next((reply.error for reply in replies if reply.ticket < 0), None)):
            raise failed
        return replies

    def close(self) -> None:
        for _ in self._threads:
            self._pieces.put(None)
        deadline = time.monotonic() + JOIN_SECONDS
        for thread in self._threads:
            if thread is not threading.current_thread():  # the collector may drop a loader in any thread
                thread.join(max(0, deadline - time.monotonic()))

    def _serve(self, number: int, job: Job, options: Options) -> None:
        try:
            use_one_core()
            if options.worker_init_fn:
                options.worker_init_fn(number)
        except BaseException as error:
            self._replies.put(Reply(-1, error=error))
            return
        worker = Worker(number, job, self.memory, self.status, alone=False)
        while piece := self._pieces.get():
            self._replies.put(worker.run(piece))


class NoPool:
    """Loads a piece only when the consumer is waiting for it."""

    def __init__(self, job: Job, options: Options, slots: int, slot_bytes: int) -> None:
        self.memory = _memory_for(options, slots, slot_bytes)
        self.status = Status(1, shared=False)
        self._worker = Worker(0, job, self.memory, self.status, alone=True)
        self._job = job
        self._pieces: deque[Piece] = deque()

    def submit(self, piece: Piece) -> None:
        self._job.read_ahead(piece.task)
        self._pieces.append(piece)

    def receive(self, timeout: float) -> list[Reply]:
        if not timeout:
            return []
        with seeds.globals_kept():
            return [self._worker.run(self._pieces.popleft())]

    def close(self) -> None:
        self._pieces.clear()


def _memory_for(options: Options, slots: int, slot_bytes: int) -> Memory:
    if slot_bytes and options.device.type != "cpu" and options.pin_memory is not False:
        return PinnedMemory(slots, slot_bytes, options.device)
    return Memory(slots, slot_bytes, shared=False)


def use_one_core() -> None:
    """Stop torch's operators from fanning out in this thread. torch.set_num_threads would reach the user's too."""
    torch.get_num_threads()  # a thread's first call sets OpenMP's count, and would undo ours
    with suppress(OSError, AttributeError, TypeError):  # where torch does not expose OpenMP, only speed suffers
        ctypes.CDLL(None).omp_set_num_threads(1)
