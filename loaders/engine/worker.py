"""What a worker does with a piece of a batch, whether it is a thread or a process."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..contracts import Task, as_array
from ..datasets.jobs import Job
from ..intercept import Interception, Tally
from .buffers import Memory, tensors_in


class Piece(NamedTuple):
    """Part of a batch, to be written into a slot from sample number `start` on."""

    ticket: int  # counts up through a pool's life
    task: Task
    slot: int
    start: int
    samples: int  # in the whole batch
    in_place: bool  # False for a whole batch that the job collates by itself


class Reply(NamedTuple):
    ticket: int
    value: Any = None  # a Filled for a piece written in place, or else a Loaded; with an error, its traceback
    error: BaseException | None = None


class Status:
    """A few shared numbers: the oldest ticket that is still wanted, and where each worker is."""

    def __init__(self, workers: int, *, shared: bool) -> None:
        self._memory = Memory(1, 8 + 16 * workers, shared=shared)
        self._workers = workers
        self.cells()[1:] = -1

    def cells(self) -> np.ndarray:
        return self._memory.slot(0).view(np.int64)[: 1 + 2 * self._workers]

    def cancel_before(self, ticket: int) -> None:
        self.cells()[0] = ticket

    def places(self) -> list[list[int]]:
        """Each worker's ticket, which is -1 while it is idle, and its position in that piece."""
        return self.cells()[1:].reshape(-1, 2).tolist()


class Pool(Protocol):
    memory: Memory
    status: Status

    def submit(self, piece: Piece) -> None: ...

    def receive(self, timeout: float) -> list[Reply]:
        """The replies that are ready, after waiting up to `timeout` seconds for one. Every piece gets a reply."""

    def close(self) -> None: ...


class WorkerDied(Exception):
    """Raised by a pool, with the worker's number and what happened to it."""


class _Cancelled(BaseException):
    pass


class Worker:
    def __init__(self, number: int, job: Job, memory: Memory, status: Status, *, alone: bool) -> None:
        self._job = job
        self._memory = memory
        self._cells = status.cells().data
        self._mine = 1 + 2 * number
        self._alone = alone
        self._interception = Interception(is_alone=alone) if job.may_be_intercepted else None

    def run(self, piece: Piece) -> Reply:
        cells, mine, job = self._cells, self._mine, self._job

        def progress(position: int) -> None:
            if piece.ticket < cells[0]:
                raise _Cancelled
            cells[mine + 1] = position

        cells[mine + 1] = 0
        cells[mine] = piece.ticket
        try:
            if piece.in_place:
                tensors = tensors_in(self._memory.slot(piece.slot), job.outputs, piece.samples)
                outputs = [as_array(tensor)[piece.start :] for tensor in tensors]
                return Reply(piece.ticket, job.fill(piece.task, outputs, progress))
            load = partial(job.load, piece.task, progress, alone=self._alone)
            return Reply(piece.ticket, self._interception.run(Tally(), load) if self._interception else load())
        except _Cancelled:
            return Reply(piece.ticket)
        except BaseException as error:  # even SystemExit: it belongs to the consumer
            return Reply(piece.ticket, error=error)
        finally:
            cells[mine] = -1
