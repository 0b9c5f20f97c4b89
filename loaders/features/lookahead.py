"""Answer a loader's planned batches from a cache, and gather the misses into full batches for the loader.

    planned batches --> look up --> window of steps ------------------------> out, in the planned order
                           |                          ^
                           +--> misses --> loader --> compute

The window is bounded. When it fills before a batch of misses does, the loader's stream ends, and another starts once
the oldest step needs it.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ..contracts import Load, Loaded, Task
from ..errors import Skipped
from .codec import Row
from .digests import Contents

WINDOW_IMAGES = 16_384
WINDOW_BYTES = 128 << 20


@dataclass
class Step:
    """One planned batch. It is ready when each position has a row or is bad."""

    task: Task
    contents: Contents
    rows: list[Row | None]
    places: dict[bytes, list[int]]  # of the hits, by the prefix of their keys
    bad: dict[int, Skipped] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.waiting = self.rows.count(None)
        self.hits = len(self.rows) - self.waiting
        self.bytes = self.hits * next((row.form.length for row in self.rows if row), 0)


class _Miss(NamedTuple):
    step: Step
    at: int


Compute = Callable[[Loaded, Contents], list[Row]]


class Lookahead:
    def __init__(self, steps: Iterator[Step], load: Load, compute: Compute, batch_size: int) -> None:
        self._steps = steps
        self._load = load
        self._compute = compute
        self._batch_size = batch_size
        self._window: deque[Step] = deque()
        self._images = self._bytes = 0  # in the window
        self._unsent: deque[_Miss] = deque()
        self._sent: deque[list[_Miss]] = deque()

    def __iter__(self) -> Iterator[Step]:
        answers: Iterator[Loaded] = iter(())
        while self._window or self._look_further():
            while self._window[0].waiting:
                if loaded := next(answers, None):
                    self._settle(self._sent.popleft(), loaded)
                    del loaded  # frees the loader's slot
                else:
                    answers = self._load(self._tasks())
            step = self._window.popleft()
            self._images -= len(step.rows)
            self._bytes -= step.bytes
            yield step
        next(answers, None)  # lets the strategy end its stream

    def _look_further(self) -> bool:
        step = next(self._steps, None)
        if step is None:
            return False
        self._window.append(step)
        self._images += len(step.rows)
        self._bytes += step.bytes
        self._batch_size = max(self._batch_size, len(step.rows))  # a batch_sampler's size shows only here
        if step.waiting:
            self._unsent.extend(_Miss(step, at) for at, row in enumerate(step.rows) if row is None)
        return True

    def _tasks(self) -> Iterator[Task]:
        needed = True  # the oldest step is waiting for a stream's first batch, full or not
        while True:
            while len(self._unsent) < self._batch_size:
                if self._images >= max(WINDOW_IMAGES, 16 * self._batch_size) or self._bytes >= WINDOW_BYTES:
                    if not needed:
                        return
                    break
                if not self._look_further():
                    break
            misses = [self._unsent.popleft() for _ in range(min(self._batch_size, len(self._unsent)))]
            if not misses:
                return
            self._sent.append(misses)
            needed = False
            # Without the repeats' numbers, since nothing that is cached is random.
            yield Task([step.task.indices[at] for step, at in misses], misses[0].step.task.epoch)

    def _settle(self, misses: list[_Miss], loaded: Loaded) -> None:
        for position, (step, at) in enumerate(misses):
            step.waiting -= 1
            if position in loaded.bad:
                step.bad[at] = loaded.bad[position]
        if good := [miss for position, miss in enumerate(misses) if position not in loaded.bad]:
            rows = self._compute(loaded, [step.contents[at] for step, at in good])
            for (step, at), row in zip(good, rows, strict=True):
                step.rows[at] = row
