"""Worker processes that write into preallocated shared memory.

    consumer --a pipe each--> [listener thread --> queue --> main thread] --a pipe each--> consumer
                                                                  |
                                                        slots in shared memory

The pipes carry only indices and small replies. The listener always drains its pipe, so that neither side can block
the other, and it ends the worker when the parent is gone, even if the main thread is stuck.
"""

from __future__ import annotations

import gc
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection, wait
from queue import SimpleQueue
from typing import Any

import torch
from torch.utils.data._utils import worker as torch_worker

from .. import seeds
from ..datasets.jobs import Job
from ..errors import WorkerError
from ..options import Options
from .batch_pickle import SlotWriter
from .buffers import LAZY_SHARING, Memory
from .scheduler import Scheduler
from .signals import EXIT_SECONDS, cause_of_death, ctrl_c_delayed
from .spawn import PipedArgument, context_for
from .task_pipe import TaskPipe
from .worker import Piece, Reply, Status, Worker, WorkerDied

# Address space for a batch of unknown size; only what is written takes memory. A larger batch goes through the pipe.
UNKNOWN_BATCH_BYTES = (512 << 20) if LAZY_SHARING else 0
WINDOWS_HANDLES = 63
STARTED = -1  # the ticket of a worker's first message


def on_processes(job: Job, options: Options) -> Scheduler:
    if sys.platform == "win32" and sys.version_info < (3, 13) and options.num_workers > WINDOWS_HANDLES:
        raise ValueError(
            f"Before Python 3.13, Windows can wait for {WINDOWS_HANDLES} worker processes at most, not "
            f'{options.num_workers}. Lower num_workers, or use "threads".'
        )
    return Scheduler(job, options, partial(ProcessPool, job, options, context_for(job, options)))


class ProcessPool:
    def __init__(self, job: Job, options: Options, context: Any, slots: int, slot_bytes: int) -> None:
        self.memory = Memory(slots, slot_bytes or UNKNOWN_BATCH_BYTES, shared=True)
        self.status = Status(options.num_workers, shared=True)
        self._processes: list[Any] = []
        self._task_pipes: list[TaskPipe] = []
        self._reply_pipes: list[Connection] = []
        self._started = 0
        parent = os.getpid() if context.get_start_method() == "fork" else None
        self._argument = PipedArgument((job, options.worker_init_fn))
        try:
            for number in range(options.num_workers):
                pieces, task_pipe = context.Pipe(duplex=False)
                reply_pipe, replies = context.Pipe(duplex=False)
                self._task_pipes.append(TaskPipe(task_pipe))
                self._reply_pipes.append(reply_pipe)
                arguments = (parent, self._argument, self.memory, self.status, pieces, replies)
                with pieces, replies, ctrl_c_delayed(context):
                    process = context.Process(target=_serve, args=(number, *arguments), daemon=True)
                    process.start()
                    self._processes.append(process)
            self._await_start()
        except BaseException:
            self.close()
            raise

    def submit(self, piece: Piece) -> None:
        min(self._task_pipes, key=lambda task_pipe: task_pipe.unanswered).send(piece)

    def receive(self, timeout: float) -> list[Reply]:
        replies = []
        for reply_pipe in wait(self._reply_pipes, timeout):
            number = self._reply_pipes.index(reply_pipe)  # type: ignore[arg-type]
            replies.append(self._read(number))
            self._task_pipes[number].unanswered -= 1
        if not replies and timeout:
            # A dead worker's pipe stays open if a child of its own has inherited it.
            for number, process in enumerate(self._processes):
                if process.exitcode is not None:
                    raise WorkerDied(number, cause_of_death(process))
        return replies

    def close(self) -> None:
        idle = [number for number in range(self._started) if not self._task_pipes[number].unanswered]
        deadline = time.monotonic() + EXIT_SECONDS
        try:
            for number in idle:  # may flush what the user's code has written
                self._task_pipes[number].send(None)
            for number in idle:
                self._processes[number].join(max(0, deadline - time.monotonic()))
        finally:  # even after a second Ctrl-C
            for process in self._processes:
                process.kill()
            for process in self._processes:
                process.join()
                process.close()
            for task_pipe, reply_pipe in zip(self._task_pipes, self._reply_pipes, strict=True):
                task_pipe.close()
                reply_pipe.close()

    def _await_start(self) -> None:
        """Importing torch in a spawned worker takes seconds, which must not count towards a batch's timeout."""
        for task_pipe in self._task_pipes:
            with suppress(OSError):
                self._argument.send(task_pipe.pipe)
        for number in range(len(self._processes)):
            try:
                self._read(number)
            except WorkerDied as death:
                raise WorkerError(
                    f"Worker {number} {death.args[1]} while starting. Unless workers are forked, a script must keep "
                    'its work under `if __name__ == "__main__":`.'
                ) from None
            self._started += 1

    def _read(self, number: int) -> Reply:
        try:
            reply: Reply = self._reply_pipes[number].recv()
        except (EOFError, OSError):
            raise WorkerDied(number, cause_of_death(self._processes[number])) from None
        if reply.error:
            reply.error.__cause__ = Exception(f"in worker {number}:\n{reply.value}")
        return reply


def _serve(
    number: int,
    parent: int | None,
    argument: PipedArgument,
    memory: Memory,
    status: Status,
    pieces: Connection,
    replies: Connection,
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group; the parent decides what it means
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    gc.freeze()  # collecting would write to, and so copy, every object inherited from the parent
    torch.set_num_threads(1)
    job, initialise = argument.claim(pieces)
    if opencv := sys.modules.get("cv2"):
        opencv.setNumThreads(0)  # a fork inherits the state of its thread pool, but not the threads
    queue: SimpleQueue[Piece | None] = SimpleQueue()
    threading.Thread(target=_listen, args=(job, pieces, queue, parent or os.getppid()), daemon=True).start()
    replies.send(Reply(STARTED))
    failure = None
    try:
        _set_worker_info(number, len(status.places()), job)
        if initialise:
            initialise(number)
    except Exception as error:
        failure = error
    worker = Worker(number, job, memory, status, alone=True)
    with suppress(BrokenPipeError):
        while piece := queue.get():
            reply = Reply(piece.ticket, error=failure) if failure else worker.run(piece)
            replies.send(_for_the_pipe(reply, piece, memory))


def _listen(job: Job, pieces: Connection, queue: SimpleQueue[Piece | None], parent: int) -> None:
    with suppress(EOFError, OSError):
        while os.getppid() == parent:  # forked siblings hold the pipe open, so its end is not a sure sign
            if pieces.poll(1):
                if piece := pieces.recv():
                    job.read_ahead(piece.task)
                queue.put(piece)
    os._exit(1)


def _set_worker_info(number: int, workers: int, job: Job) -> None:
    """Make `get_worker_info()` answer, as datasets and `worker_init_fn` expect."""
    seed = seeds.sample_seed(job.seed, -1, number)
    seeds.seed_globals(seed)
    info = torch_worker.WorkerInfo(id=number, num_workers=workers, seed=seed, dataset=job.dataset)
    torch_worker._worker_info = info
    collate = job.collate

    def collate_privately(samples: list[Any]) -> Any:
        torch_worker._worker_info = None  # or default_collate would allocate in /dev/shm
        try:
            return collate(samples)
        finally:
            torch_worker._worker_info = info

    job.collate = collate_privately


def _for_the_pipe(reply: Reply, piece: Piece, memory: Memory) -> Reply:
    error = reply.error
    if error is None:
        try:
            return (
                reply if piece.in_place else reply._replace(value=SlotWriter(memory.slot(piece.slot)).pack(reply.value))
            )
        except Exception as unpicklable:
            error = unpicklable
    text = "".join(traceback.format_exception(error))  # a traceback cannot be pickled
    try:
        pickle.loads(pickle.dumps(error))
    except Exception:
        error = RuntimeError(f"{type(error).__name__}: {error}")
    return Reply(reply.ticket, text, error)
