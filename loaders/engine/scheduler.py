"""Keep a pool of workers a bounded number of batches ahead, and hand their work out in order.

    tasks --> take a slot --> split into pieces --> pool.submit --> workers write into the slot
                  ^                                                           |
                  +-- the user drops the batch <-- lend the slot <-- pool.receive

All of this runs in the consumer's thread, between batches. Splitting lets every worker help with the first batch,
and keeps few batches in flight however many workers there are.
"""

from __future__ import annotations

import math
import os
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import chain, count, islice

import numpy as np

from ..contracts import Loaded, Task, as_array
from ..datasets.jobs import Job
from ..errors import WorkerError
from ..options import Options
from .batch_pickle import PickledBatch
from .buffers import LAZY_SHARING, SPARE, Slots, batch_bytes, tensors_in
from .worker import Piece, Pool, Reply, WorkerDied

SMALLEST_PIECE = 8  # images; below this, messages cost more than sharing gains
GUESSED_BYTES = 256 << 20  # a slot, where a batch_sampler has no batch_size; larger batches are collated
POLL_SECONDS = 0.5  # Windows delivers Ctrl-C only between waits

# Given the number of slots and the bytes in each, which are 0 where the batch's size is not known in advance.
StartPool = Callable[[int, int], Pool]


@dataclass
class _Pending:
    task: Task
    slot: int
    pieces: list[Piece] = field(default_factory=list)


class Scheduler:
    def __init__(self, job: Job, options: Options, start_pool: StartPool) -> None:
        self._job = job
        self._options = options
        self._start_pool = start_pool
        self._workers = max(1, options.num_workers)
        self._capacity = 0  # images in a slot
        if job.outputs:
            guessed = max(1, GUESSED_BYTES // sum(output.nbytes for output in job.outputs))
            theirs = getattr(options.batch_sampler, "batch_size", None) or guessed
            self._capacity = options.batch_size if options.batch_sampler is None else theirs
            if options.sampler is None:
                self._capacity = min(self._capacity, len(job.dataset))
        self._size_known = options.batch_sampler is None or hasattr(options.batch_sampler, "batch_size")
        usual = self._capacity if self._size_known else 1
        pieces = math.ceil(usual / self._piece_size(usual)) or 1
        self._depth = options.prefetch_factor * min(self._workers, 2 * math.ceil(self._workers / pieces))
        self._run: _Run | None = None

    def load(self, tasks: Iterator[Task]) -> Iterator[Loaded]:
        try:
            if self._run is None or self._run.pid != os.getpid():
                if not LAZY_SHARING:
                    tasks = self._fit_to(tasks)
                size = batch_bytes(self._job.outputs, self._capacity)
                self._run = _Run(self._start_pool(self._depth + SPARE, size), self._job, self._options.timeout)
            run = self._run
            run.cancel()
            self._top_up(run, tasks)
            while run.pending:
                ready = [run.collect()]
                self._top_up(run, tasks)
                yield ready.pop()  # a variable would keep the batch's buffer after the user has dropped it
        except GeneratorExit:  # an abandoned stream; the next one may already be running
            raise
        except BaseException:  # the pool's state is unknown, so the next epoch gets a new one
            self.close()
            raise

    def close(self) -> None:
        run, self._run = self._run, None
        if run and run.pid == os.getpid():  # a forked child must leave its parent's workers alone
            run.close()

    def _fit_to(self, tasks: Iterator[Task]) -> Iterator[Task]:
        """Ask for no more than is needed, where even pages that are never written count against a limit."""
        if self._options.sampler is None and self._options.batch_sampler is None:
            self._depth = max(1, min(self._depth, math.ceil(len(self._job.dataset) / self._options.batch_size)))
        elif self._job.outputs and not self._size_known:
            first = list(islice(tasks, self._depth))
            self._capacity = max((len(task.indices) for task in first), default=0)
            return chain(first, tasks)
        return tasks

    def _top_up(self, run: _Run, tasks: Iterator[Task]) -> None:
        for task in islice(tasks, self._depth - len(run.pending)):
            images = len(task.indices)
            run.submit(task, self._piece_size(images) if 0 < images <= self._capacity else None)

    def _piece_size(self, images: int) -> int:
        pieces = max(1, min(self._workers, images // SMALLEST_PIECE)) if self._job.divisible else 1
        return max(1, math.ceil(images / pieces))


class _Run:
    """One pool's life: the batches in flight, and the replies that have come for them."""

    def __init__(self, pool: Pool, job: Job, timeout: float) -> None:
        self.pid = os.getpid()
        self.pending: deque[_Pending] = deque()
        self._pool = pool
        self._job = job
        self._timeout = timeout or math.inf
        self._slots = Slots(pool.memory)
        self._tickets = count()
        self._replies: dict[int, Reply] = {}

    def submit(self, task: Task, piece_size: int | None) -> None:
        slot = self._slots.take()
        assert slot is not None  # there are SPARE more than batches in flight
        self._pool.memory.slot(slot)  # so that no worker is the first to use it, and has to call on a device
        batch = _Pending(task, slot)
        self.pending.append(batch)
        for start in range(0, len(task.indices), piece_size) if piece_size else [0]:
            part = task.part(start, start + piece_size) if piece_size else task
            ticket = next(self._tickets)
            batch.pieces.append(Piece(ticket, part, batch.slot, start, len(task.indices), piece_size is not None))
            self._pool.submit(batch.pieces[-1])

    def collect(self) -> Loaded:
        """Wait for the oldest batch."""
        batch, replies = self._wait()
        for reply in replies:
            if reply.error:
                raise reply.error
        value = replies[0].value
        if batch.pieces[0].in_place:
            return self._gather(batch, replies)
        if isinstance(value, PickledBatch) and value.length:
            return value.open(self._slots.lend(batch.slot, value.length))
        self._slots.give_back(batch.slot)
        return value.open(None) if isinstance(value, PickledBatch) else value

    def cancel(self) -> None:
        """Drop the batches in flight. Their slots are free once each worker has finished its current sample."""
        self._pool.status.cancel_before(next(self._tickets))
        while self.pending:
            self._slots.give_back(self._wait()[0].slot)

    def close(self) -> None:
        self._pool.status.cancel_before(next(self._tickets))
        self._pool.close()
        self._slots.close()
        self.__dict__.clear()  # an iterator or a traceback may outlive the loader, and must not keep the buffers

    def _gather(self, batch: _Pending, replies: list[Reply]) -> Loaded:
        pairs = zip(batch.pieces, replies, strict=True)
        bad = {piece.start + at: skipped for piece, reply in pairs for at, skipped in reply.value.bad.items()}
        loaded, outputs, samples = Loaded.of(batch.task, None, bad), self._job.outputs, len(batch.task.indices)
        tensors = tensors_in(self._slots.lend(batch.slot, batch_bytes(outputs, samples)), outputs, samples)
        if not loaded.indices:
            return loaded
        if bad:
            good = [at for at in range(samples) if at not in bad]
            whole = tensors
            tensors = tensors_in(np.empty(batch_bytes(outputs, len(good)), np.uint8), outputs, len(good))
            for kept, tensor in zip(tensors, whole, strict=True):
                as_array(kept)[...] = as_array(tensor)[good]
        return loaded._replace(data=self._job.assemble(tensors, loaded.indices, replies[0].value.rest))

    def _wait(self) -> tuple[_Pending, list[Reply]]:
        tickets = [piece.ticket for piece in self.pending[0].pieces]
        deadline = time.monotonic() + self._timeout
        self._receive(0)
        while not all(ticket in self._replies for ticket in tickets):
            left = deadline - time.monotonic()
            if left <= 0:
                stuck = [self._sample_at(*place) for place in self._pool.status.places() if place[0] in tickets]
                where = f" A worker is stuck on {', '.join(stuck)}." if stuck else " The workers have not begun it."
                raise WorkerError(f"No batch came within the timeout of {self._timeout:g} s.{where}")
            self._receive(min(left, POLL_SECONDS))
        return self.pending.popleft(), [self._replies.pop(ticket) for ticket in tickets]

    def _receive(self, timeout: float) -> None:
        try:
            self._replies.update((reply.ticket, reply) for reply in self._pool.receive(timeout))
        except WorkerDied as death:
            number, cause = death.args
            ticket, position = self._pool.status.places()[number]
            doing = f" It was loading {self._sample_at(ticket, position)}." if ticket >= 0 else ""
            raise WorkerError(f"Worker {number} {cause}.{doing}") from None

    def _sample_at(self, ticket: int, position: int) -> str:
        indices = next(p.task.indices for batch in self.pending for p in batch.pieces if p.ticket == ticket)
        return self._job.name(indices[min(position, len(indices) - 1)]) if indices else "an empty batch"
