"""Which rank this process is, and what it can learn of the others without waiting for them."""

from __future__ import annotations

import os
from contextlib import suppress
from datetime import timedelta

import torch.distributed

STORE_TIMEOUT = timedelta(seconds=10)


def rank_and_count() -> tuple[int, int]:
    """From the process group, or else from torchrun's variables, or else one rank alone."""
    if _has_group():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))


def launched_as() -> tuple[int, int]:
    """`rank_and_count` for a loader that was not asked to shard, where the variables may mean something else."""
    with suppress(ValueError):
        rank, ranks = rank_and_count()
        if 0 <= rank < ranks:
            return rank, ranks
    return 0, 1


class RankSeeds:
    """The seed of one loader on each rank. Loaders are matched by their `kind`, and then in the order of their starts.

    They meet in the job's key-value store, since a collective call would hang if only some ranks made it.
    """

    def __init__(self, kind: str, rank: int, seeds: list[int | None]) -> None:
        self._key = f"loaders/{os.environ.get('TORCHELASTIC_RESTART_COUNT')}/{kind}"
        self._rank = rank
        self._seeds = seeds
        self._number = 0  # among this rank's loaders of its kind, once it has told its seed

    def tell(self) -> None:
        with suppress(RuntimeError):  # not every backend has a store, and its host may have ended
            if not self._number and (store := _store()):
                self._number = store.add(f"{self._key}/count/{self._rank}", 1)
                store.set(f"{self._key}/{self._number}/{self._rank}", str(self._seeds[self._rank]))

    def known(self) -> list[int | None]:
        """None for a rank that has not told its seed."""
        with suppress(RuntimeError):
            if self._number and None in self._seeds and (store := _store()):
                for rank, seed in enumerate(self._seeds):
                    if seed is None and store.check([key := f"{self._key}/{self._number}/{rank}"]):
                        self._seeds[rank] = int(store.get(key))
        return list(self._seeds)


def _has_group() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def _store() -> torch.distributed.Store | None:
    """The process group's, or else the one that torchrun keeps for the processes that it starts."""
    if _has_group():
        return torch.distributed.distributed_c10d._get_default_store()
    if os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True":
        host, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
        return torch.distributed.TCPStore(host, port, is_master=False, timeout=STORE_TIMEOUT)
    return None
