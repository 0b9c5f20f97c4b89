"""This process's place among the ranks that torchrun started. Without torchrun it is one rank alone."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from loaders.internals import VENDORS, default_workers, devices

T = TypeVar("T")

PATIENCE = timedelta(hours=6)  # ranks wait for the slowest; torchrun, not a timeout, ends the job when one dies


@dataclass(frozen=True)
class Ranks:
    device: torch.device
    rank: int = 0
    count: int = 1

    def gather(self, value: T) -> list[T]:
        """Every rank's value, on every rank. It returns once all have called it, so it is also a barrier."""
        if self.count == 1:
            return [value]
        values: list[Any] = [None] * self.count
        dist.all_gather_object(values, value)
        return values

    def agree(self, value: T) -> T:
        """Rank 0's value."""
        return self.gather(value)[0]


@contextmanager
def joined(device: str) -> Iterator[Ranks]:
    """Under torchrun: take this rank's device and its share of the host's cores, and join the vendor's backend."""
    alone = int(os.environ.get("WORLD_SIZE", "1")) == 1
    try:
        resolved = devices.resolve(device) if alone else _device_of_rank(device)
        devices.make_current(resolved)
    except RuntimeError as error:  # the driver's
        raise OSError(f"{device} cannot be opened ({error}). `loaderbench doctor` checks the machine.") from error
    if alone:
        yield Ranks(resolved)
        return
    torch.set_num_threads(default_workers())  # this rank's share of the host's cores; torchrun would leave it one
    store, rank, count = next(dist.rendezvous("env://", timeout=PATIENCE))
    # torchrun's store outlives a restart, and the addresses that the earlier ranks left in it are stale.
    store = dist.PrefixStore(f"attempt-{os.environ.get('TORCHELASTIC_RESTART_COUNT', '0')}", store)
    backend = dist.Backend.default_device_backend_map[resolved.type]
    dist.init_process_group(backend, store=store, rank=rank, world_size=count, timeout=PATIENCE)
    try:
        yield Ranks(resolved, rank, count)
    finally:
        dist.destroy_process_group()


def _device_of_rank(name: str) -> torch.device:
    kind = devices.kind_of(name)
    if kind in VENDORS:  # before the device is opened, which is when its runtime reads them
        for variable, seconds in VENDORS[kind].longest_waits.items():
            os.environ.setdefault(variable, seconds)
    return devices.resolve(f"{kind}:{os.environ.get('LOCAL_RANK', '0')}")
