"""`baseline` and `prefetch`: the usual recipe, on torch's own DataLoader."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch.utils._pytree import tree_map_only
from torch.utils.data import Dataset, get_worker_info

from .. import seeds
from ..contracts import Loaded, Task
from ..datasets.jobs import Job
from ..engine.spawn import context_for
from ..engine.torch_workers import WatchedDataLoader
from ..options import Options


class OnDataLoader:
    def __init__(self, job: Job, options: Options) -> None:
        self._job = job
        self._options = options
        usual = options.num_workers > 0 and options.device.type != "cpu"
        self._pin = usual if options.pin_memory is None else options.pin_memory and torch.accelerator.is_available()
        self._feed = _Feed()
        self._loader: WatchedDataLoader | None = None
        self._pid = os.getpid()  # of the process that made `_loader`
        self._workers: dict[str, Any] = {}
        if options.num_workers:
            self._workers = {
                "num_workers": options.num_workers,
                "prefetch_factor": options.prefetch_factor,
                "persistent_workers": True,
                "timeout": options.timeout,
                "worker_init_fn": partial(_start_worker, job.dataset, options.worker_init_fn),
                "multiprocessing_context": context_for(job, options),
            }

    def load(self, tasks: Iterator[Task]) -> Iterator[Loaded]:
        self._feed.tasks = tasks
        if self._loader is None or self._pid != os.getpid():
            self._pid = os.getpid()
            self._loader = WatchedDataLoader(
                _Batches(self._job),
                batch_size=None,
                sampler=self._feed,
                collate_fn=_unchanged,
                pin_memory=self._pin,
                generator=torch.Generator().manual_seed(self._job.seed),  # or it would draw from the global one
                **self._workers,
            )
        try:
            for loaded in self._loader:
                yield loaded._replace(data=tree_map_only(torch.Tensor, self._move, loaded.data))
        except GeneratorExit:  # an abandoned stream; the next one may already be running
            raise
        except BaseException:  # the workers' state is unknown, so the next epoch gets new ones
            self.close()
            raise

    def close(self) -> None:
        loader, self._loader = self._loader, None
        if loader is not None:
            loader.close()  # an iterator that the user still holds would keep the workers alive

    def _move(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(self._options.device, non_blocking=self._pin)


class _Feed:
    """A sampler whose tasks can be swapped, so that persistent workers serve every stream."""

    tasks: Iterator[Task]

    def __iter__(self) -> Iterator[Task]:
        return self.tasks


class _Batches(Dataset[Loaded]):
    def __init__(self, job: Job) -> None:
        self._job = job

    def __getitem__(self, task: Task) -> Loaded:
        with seeds.globals_kept() if self._job.draws and not get_worker_info() else nullcontext():
            try:
                return self._job.load(task, _unchanged, alone=True)
            except StopIteration as error:  # DataLoader would take it for the end of the epoch
                raise RuntimeError("The dataset raised StopIteration.") from error


def _start_worker(dataset: Any, theirs: Callable[[int], None] | None, number: int) -> None:
    # The user's code expects to find its own dataset there, not our wrapper.
    object.__setattr__(get_worker_info(), "dataset", dataset)
    if theirs:
        theirs(number)


def _unchanged(value: Any) -> Any:
    return value
