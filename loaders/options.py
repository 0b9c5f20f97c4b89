"""A loader's settings, checked once."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from multiprocessing.context import BaseContext
from typing import Any

import torch

from .checks import one_of, whole_number

MAX_WORKERS = 1024
MAX_PREFETCH = 1024


@dataclass(frozen=True, kw_only=True)
class Options:
    """The arguments of `create`, which describes them, with the defaults that depend on the machine filled in."""

    batch_size: int
    num_workers: int
    prefetch_factor: int
    pin_memory: bool | None
    shuffle: bool = False
    seed: int = 0
    drop_last: bool = False
    timeout: float
    device: torch.device
    decoder: str
    on_error: str = "raise"
    shard: str | None = None  # "exact" or "even"
    may_load_all: bool = False  # on each of several ranks
    sampler: Iterable[Any] | None = None
    batch_sampler: Iterable[Sequence[Any]] | None
    collate_fn: Callable[[list[Any]], Any] | None = None
    worker_init_fn: Callable[[int], None] | None = None
    multiprocessing_context: str | BaseContext | None = None
    persistent_workers: bool | str = True
    cache_dir: str | os.PathLike[str] | None = None
    stored_size: int | Sequence[int] | None = None

    def __post_init__(self) -> None:
        self.__dict__.update(
            batch_size=whole_number("batch_size", self.batch_size, 1),
            num_workers=whole_number("num_workers", self.num_workers, 0, MAX_WORKERS),
            prefetch_factor=whole_number("prefetch_factor", self.prefetch_factor, 1, MAX_PREFETCH),
            seed=whole_number("seed", self.seed, 0, 2**64 - 1),
            shuffle=bool(self.shuffle),
            drop_last=bool(self.drop_last),
        )
        one_of("on_error", self.on_error, ("raise", "skip"))
        if isinstance(self.persistent_workers, str):
            one_of("persistent_workers", self.persistent_workers, (True, False, "always"))
        if not (isinstance(self.timeout, int | float) and 0 <= self.timeout < math.inf):
            raise ValueError(f"timeout must be a number of seconds, or 0 for none, not {self.timeout!r}.")
        if (self.sampler is not None or self.batch_sampler is not None) and (self.shuffle or self.shard):
            raise ValueError("A sampler decides the order by itself. Leave out shuffle and shard, or the sampler.")
        if self.batch_sampler is not None and (self.sampler is not None or self.batch_size != 1 or self.drop_last):
            raise ValueError(
                "batch_sampler decides the batches by itself. Leave out sampler, batch_size and drop_last."
            )
        if self.shard == "exact" and self.drop_last:
            raise ValueError('shard="exact" gives every image, and drop_last would lose some. Use shard="even".')
