"""A DataLoader's iterator on our Loader.

    sampler --> Backlog: finds each index's file and target --> Loader's threads: write the images --> the batch

The sampler is asked for indices exactly when torch would ask, because it may draw from a generator as it goes.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch._utils import ExceptionWrapper
from torch.utils.data import default_collate
from torch.utils.data._utils.pin_memory import pin_memory

from .. import seeds
from ..contracts import Filled, Loaded, Progress, Task
from ..datasets.image_jobs import fill_in_runs
from ..datasets.jobs import Job
from ..errors import Skipped, WorkerError
from ..create.loader import Loader, Setup
from ..options import MAX_PREFETCH, MAX_WORKERS, Options
from ..sources.read_ahead import start_reading
from ..create.strategies.threads import threads
from .fast_path import FastPath, Sample
from .iterators import Counting


class _Wanted(NamedTuple):
    indices: list[Any]
    seed: int
    task: Task | None  # of Samples; None if the data set must give any of them itself


class _Backlog:
    """The batches that the sampler has named and the user has not yet had."""

    def __init__(self, path: FastPath, batches: Iterator[Any], seed: int, step: int) -> None:
        self.wanted: deque[_Wanted] = deque()
        self._unsent: deque[Task] = deque()
        self._path = path
        self._batches = batches
        self._seed = seed
        self._step = step

    def ask_sampler(self) -> bool:
        try:
            indices = list(next(self._batches))
        except StopIteration:
            return False
        self._step += 1
        seed = seeds.nth_seed(self._seed, self._step, "batch")
        samples = self._path.find_all(indices, seed)
        self.wanted.append(_Wanted(indices, seed, task := Task(samples, 0) if samples and all(samples) else None))
        if task:
            self._unsent.append(task)
        return True

    def tasks(self, *, look_ahead: bool) -> Iterator[Task]:
        """For a new stream, from the first batch that is wanted."""
        self._unsent = deque(each.task for each in self.wanted if each.task)
        while self._unsent or (look_ahead and self.ask_sampler()):
            if self._unsent:
                yield self._unsent.popleft()


class _SamplesJob(Job):
    """Its indices are Samples, and its data is a list of each view's images."""

    def __init__(self, path: FastPath, options: Options) -> None:
        super().__init__(path.dataset, options)
        self.draws = False
        self.outputs = next(iter(path.parts.values())).outputs

    def read_ahead(self, task: Task) -> None:
        start_reading(sample.item for sample in task.indices)

    def load(self, task: Task, progress: Progress, *, alone: bool) -> Loaded:
        return self._load_in_place(task, progress)

    def fill(self, task: Task, outputs: Sequence[np.ndarray], progress: Progress) -> Filled:
        parts, items, _, drawn = zip(*task.indices, strict=True)
        try:
            return Filled(fill_in_runs([part.maker for part in parts], items, drawn, outputs, progress))
        except Exception as error:  # the iterator loads a bad batch again, and raises it then as torch would
            return Filled({at: Skipped(item.name, str(error)) for at, item in enumerate(items)})

    def assemble(self, outputs: Sequence[torch.Tensor], indices: list[Any], rest: None) -> list[torch.Tensor]:
        return [output.data for output in outputs]  # not views, which some in-place methods refuse

    def name(self, index: Sample) -> str:
        return index.item.name


class OnThreads(Counting):
    def __init__(self, epoch: Any) -> None:
        super().__init__(epoch)
        self._ahead = self._num_workers and self._num_workers * epoch.prefetch_factor
        self._fast_dataset = epoch.dataset
        self._planned: FastPath = epoch.dataset._fast_path()
        self._loader = _loader_for(self._planned, epoch, pins=self._pin_memory)
        self._stream: Iterator[Loaded] | None = None
        if self._num_workers:
            self._reset(epoch)  # torch calls `iter(sampler)` twice when it has workers
        else:
            self._begin()

    def _reset(self, loader: Any, first_iter: bool = False) -> None:
        super()._reset(loader, first_iter)
        self._begin()

    def close(self) -> None:
        self._stream = None
        self._loader.close()

    def _begin(self) -> None:
        self._path = self._planned.frozen() if self._num_workers else self._planned
        seed = seeds.nth_seed(int(self._base_seed) ^ self.position.draw_seed, self.position.restarts, "epoch")
        self._backlog, self._stream = _Backlog(self._path, self._sampler_iter, seed, self.position.taken), None
        for _ in range(self._ahead):
            self._backlog.ask_sampler()

    def _next_data(self) -> Any:
        backlog = self._backlog
        if len(backlog.wanted) <= self._ahead:
            backlog.ask_sampler()
        if not backlog.wanted:
            if not self._persistent_workers:
                self.close()
            raise StopIteration
        if not self._num_workers:  # without workers, torch follows a change to the data set at once
            self._path = self._fast_dataset._fast_path()
        is_as_planned = self._num_workers or (self._path is self._planned and not self._path.why_not_in_place())
        loaded = self._load() if backlog.wanted[0].task and is_as_planned else None
        indices, seed, task = backlog.wanted.popleft()
        if task and loaded and not loaded.bad:
            rest = default_collate([sample.rest for sample in task.indices])
            batch = [loaded.data if task.indices[0].part.has_views else loaded.data[0], *rest]
        else:
            batch = self._as_a_worker_would(indices, seed)
        return pin_memory(batch, self._pin_memory_device) if self._pin_memory else batch

    def _load(self) -> Loaded:
        stream, self._stream = self._stream, None  # after an error or Ctrl-C, a new one asks again
        stream = stream or self._loader._load(self._backlog.tasks(look_ahead=bool(self._ahead)))
        try:
            loaded = next(stream)
        except WorkerError as error:
            raise RuntimeError(f"DataLoader timed out after {self._timeout} seconds. {error}") from None
        self._stream = stream if self._ahead else None
        return loaded

    def _as_a_worker_would(self, indices: list[Any], seed: int) -> Any:
        """For a batch with a bad file or index. The user's data set raises its own error, or has its own way around."""
        if not self._num_workers:
            return default_collate(self._path.samples(indices, seed))
        with seeds.globals_kept():
            seeds.seed_globals(seed)
            try:
                return default_collate(self._path.samples(indices, seed))
            except Exception:
                error = ExceptionWrapper(where=f"in DataLoader worker process {self._num_yielded % self._num_workers}")
        error.reraise()


def _loader_for(path: FastPath, given: Any, *, pins: bool) -> Loader:
    options = Options(
        batch_size=1,
        batch_sampler=given.batch_sampler,
        num_workers=min(given.num_workers, MAX_WORKERS),
        prefetch_factor=min(given.prefetch_factor or 1, MAX_PREFETCH),
        pin_memory=pins and given.num_workers > 0,
        timeout=float(given.timeout),
        device=torch.device("cpu"),
        decoder="native",
    )
    job = _SamplesJob(path, options)
    return Loader(lambda: Setup(job, threads(job, options)), options)
