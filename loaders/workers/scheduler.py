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
from itertools import count, islice

from ..datasets.jobs import Job, Loaded, PixelJob, Task
from ..errors import WorkerError
from ..options import Options
from .batch_pickle import PickledBatch
from .buffers import SPARE, Slots
from .worker import Piece, Pool, Reply, WorkerDied

SMALLEST_PIECE = 8  # images; below this, messages cost more than sharing gains
GUESSED_BYTES = 256 << 20  # a slot, where a batch_sampler has no batch_size; larger batches are collated
POLL_SECONDS = 0.5  # Windows delivers Ctrl-C only between waits

# Given the number of slots and the bytes in each, which are 0 where the batch's size is not known in advance.
StartPool = Callable[[int, int], Pool]


@dataclass
class _Flight:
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
        if isinstance(job, PixelJob):
            theirs = getattr(options.batch_sampler, "batch_size", None) or max(1, GUESSED_BYTES // job.image_bytes)
            self._capacity = options.batch_size if options.batch_sampler is None else theirs
            if options.sampler is None:
                self._capacity = min(self._capacity, len(job.dataset))
        usual = self._capacity if options.batch_sampler is None or hasattr(options.batch_sampler, "batch_size") else 1
        pieces = math.ceil(usual / self._piece_size(usual)) or 1
        self._depth = options.prefetch_factor * min(self._workers, 2 * math.ceil(self._workers / pieces))
        self._run: _Run | None = None

    def load(self, tasks: Iterator[Task]) -> Iterator[Loaded]:
        try:
            if self._run is None or self._run.pid != os.getpid():
                size = self._capacity * self._job.image_bytes if isinstance(self._job, PixelJob) else 0
                self._run = _Run(self._start_pool(self._depth + SPARE, size), self._job, self._options.timeout)
            run = self._run
            run.cancel()
            self._top_up(run, tasks)
            while run.flights:
                landed = [run.land()]
                self._top_up(run, tasks)
                yield landed.pop()  # a variable would keep the batch's buffer after the user has dropped it
        except GeneratorExit:  # an abandoned stream; the next one may already be running
            raise
        except BaseException:  # the pool's state is unknown, so the next epoch gets a new one
            self.close()
            raise

    def close(self) -> None:
        run, self._run = self._run, None
        if run and run.pid == os.getpid():  # a forked child must leave its parent's workers alone
            run.close()

    def _top_up(self, run: _Run, tasks: Iterator[Task]) -> None:
        for task in islice(tasks, self._depth - len(run.flights)):
            images = len(task.indices)
            run.launch(task, self._piece_size(images) if 0 < images <= self._capacity else None)

    def _piece_size(self, images: int) -> int:
        pieces = max(1, min(self._workers, images // SMALLEST_PIECE))
        return max(1, math.ceil(images / pieces))


class _Run:
    """One pool's life: the batches in flight, and the replies that have come for them."""

    def __init__(self, pool: Pool, job: Job, timeout: float) -> None:
        self.pid = os.getpid()
        self.flights: deque[_Flight] = deque()
        self._pool = pool
        self._job = job
        self._timeout = timeout or math.inf
        self._slots = Slots(pool.memory)
        self._tickets = count()
        self._replies: dict[int, Reply] = {}

    def launch(self, task: Task, piece_size: int | None) -> None:
        flight = _Flight(task, self._slots.take())
        self.flights.append(flight)
        for start in range(0, len(task.indices), piece_size) if piece_size else [0]:
            part = task._replace(indices=task.indices[start : start + piece_size]) if piece_size else task
            flight.pieces.append(Piece(next(self._tickets), part, flight.slot, start, piece_size is not None))
            self._pool.submit(flight.pieces[-1])

    def land(self) -> Loaded:
        """Wait for the oldest batch."""
        flight, replies = self._wait()
        for reply in replies:
            if reply.error:
                raise reply.error
        value = replies[0].value
        if flight.pieces[0].in_place:
            return self._gather(flight, replies)
        if isinstance(value, PickledBatch) and value.length:
            return value.open(self._slots.lend(flight.slot, value.length))
        self._slots.give_back(flight.slot)
        return value.open(None) if isinstance(value, PickledBatch) else value

    def cancel(self) -> None:
        """Drop the batches in flight. Their slots are free once each worker has finished its current sample."""
        self._pool.board.cancel_before(next(self._tickets))
        while self.flights:
            self._slots.give_back(self._wait()[0].slot)

    def close(self) -> None:
        self._pool.board.cancel_before(next(self._tickets))
        self._pool.close()
        self._slots.close()
        self.__dict__.clear()  # an iterator or a traceback may outlive the loader, and must not keep the buffers

    def _gather(self, flight: _Flight, replies: list[Reply]) -> Loaded:
        assert isinstance(self._job, PixelJob)
        pairs = zip(flight.pieces, replies, strict=True)
        bad = {piece.start + at: skipped for piece, reply in pairs for at, skipped in reply.value.items()}
        loaded = Loaded.of(flight.task, None, bad)
        memory = self._slots.lend(flight.slot, len(flight.task.indices) * self._job.image_bytes)
        if bad:
            good = [at for at in range(len(flight.task.indices)) if at not in bad]
            memory = memory.reshape(-1, self._job.image_bytes)[good].reshape(-1)
        return loaded._replace(data=self._job.wrap(memory, loaded.indices)) if loaded.indices else loaded

    def _wait(self) -> tuple[_Flight, list[Reply]]:
        tickets = [piece.ticket for piece in self.flights[0].pieces]
        deadline = time.monotonic() + self._timeout
        self._receive(0)
        while not all(ticket in self._replies for ticket in tickets):
            left = deadline - time.monotonic()
            if left <= 0:
                stuck = [self._sample_at(*place) for place in self._pool.board.places() if place[0] in tickets]
                where = f" A worker is stuck on {', '.join(stuck)}." if stuck else " The workers have not begun it."
                raise WorkerError(f"No batch came within the timeout of {self._timeout:g} s.{where}")
            self._receive(min(left, POLL_SECONDS))
        return self.flights.popleft(), [self._replies.pop(ticket) for ticket in tickets]

    def _receive(self, timeout: float) -> None:
        try:
            self._replies.update((reply.ticket, reply) for reply in self._pool.receive(timeout))
        except WorkerDied as death:
            number, cause = death.args
            ticket, position = self._pool.board.places()[number]
            doing = f" It was loading {self._sample_at(ticket, position)}." if ticket >= 0 else ""
            raise WorkerError(f"Worker {number} {cause}.{doing}") from None

    def _sample_at(self, ticket: int, position: int) -> str:
        indices = next(p.task.indices for flight in self.flights for p in flight.pieces if p.ticket == ticket)
        return self._job.name(indices[min(position, len(indices) - 1)]) if indices else "an empty batch"
