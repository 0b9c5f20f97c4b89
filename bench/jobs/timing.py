"""Run one job with torch's DataLoader and with ours."""

from __future__ import annotations

import tempfile
import time
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

import loaders
from loaders.internals import item_at, seed_globals

from ..measure.batch_digest import digest_of
from ..measure.workload import Workload
from .catalog import JOBS, arguments_of
from .schema import Outcome


def as_files(paths: Sequence[str], folder: Path) -> list[str]:
    """The jobs open files, and the images may come from an archive or a bucket."""
    files = [folder / f"{number}{Path(path).suffix[:6]}" for number, path in enumerate(paths)]
    for path, file in zip(paths, files, strict=True):
        file.write_bytes(item_at(path).read())
    return list(map(str, files))


def measure(name: str, paths: Sequence[str], *, workers: int, rounds: int, length: float = 1) -> Outcome:
    """Each round is an epoch of each loader. The batches of an epoch before them and of one after them are compared."""
    job = JOBS[name]
    outcome = Outcome(name=name, manner=job.manner, group=job.group, missing=job.missing)
    if outcome.missing:
        return outcome
    outcome.samples = max(2, round(length * job.samples * max(1, workers)))
    both: list[Any] = []
    with tempfile.TemporaryDirectory() as scratch:
        try:
            listed = Workload(tuple(paths)).epoch(outcome.samples)
            for kind in (torch.utils.data.DataLoader, loaders.DataLoader):
                options: dict[str, Any] = {"shuffle": True, "num_workers": workers, "persistent_workers": workers > 0}
                both.append(kind(**options | arguments_of(name, listed, Path(scratch))))
            is_same = _are_same(both, 0)
            for number in range(rounds):
                seconds = {at: _seconds(both[at], number + 1) for at in (number % 2, 1 - number % 2)}
                outcome.torch_seconds.append(seconds[0])
                outcome.our_seconds.append(seconds[1])
            outcome.same_batches = is_same and _are_same(both, rounds + 1)
            outcome.explanation = both[1].explain()
        except Exception as error:  # some images do not suit some jobs
            outcome.error = (
                f"{type(error).__name__}: {str(error).strip().splitlines()[-1] if str(error).strip() else ''}"
            )
        finally:
            for loader in both:
                getattr(loader._iterator, "_shutdown_workers", list)()
    return outcome


def _are_same(both: list[Any], seed: int) -> bool:
    theirs, ours = ([digest_of(batch) for batch in _seeded(loader, seed)] for loader in both)
    return bool(theirs) and theirs == ours


def _seconds(loader: Any, seed: int) -> float:
    _seeded(loader, seed)
    start = time.perf_counter()
    deque(loader, maxlen=1)
    return time.perf_counter() - start


def _seeded(loader: Any, seed: int) -> Any:
    seed_globals(seed)
    return loader
