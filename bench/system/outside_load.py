"""How much of the cores other programs take: all that the system counts as busy, less our own processes' time."""

from __future__ import annotations

import os
import time
from collections.abc import Collection

import psutil

from ..telemetry.cpu import ProcessTree

# Interrupts are left out, since our own reads cause them. Steal is what a hypervisor gave to other machines.
WORKING = ("user", "nice", "system", "steal")
IDLE = ("idle", "iowait")


class OutsideLoad:
    """It counts from its creation, on `cpus` or else on all that this process may use."""

    def __init__(self, cpus: Collection[int] | None = None) -> None:
        self._cpus = cpus or (os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ())
        has_siblings = int(os.environ.get("LOCAL_WORLD_SIZE", "1")) > 1  # torchrun's other ranks are ours too
        self._ours = ProcessTree(os.getppid() if has_siblings else os.getpid())
        self._ours.advance()
        self._start, self._before = time.perf_counter(), self._seconds()

    def cores(self) -> tuple[float, float]:
        """The mean number of cores that other programs kept busy, and of those that were idle."""
        working, idle = (now - before for now, before in zip(self._seconds(), self._before, strict=True))
        seconds = time.perf_counter() - self._start
        return max(0.0, working - self._ours.advance()[0]) / seconds, max(0.0, idle) / seconds

    def free_cores(self) -> float:
        """The mean number that other programs left to us."""
        return (len(self._cpus) or os.cpu_count() or 1) - self.cores()[0]

    def _seconds(self) -> tuple[float, ...]:
        times = psutil.cpu_times(percpu=True)
        if self._cpus and max(self._cpus) < len(times):  # some containers number their cores afresh
            times = [times[cpu] for cpu in self._cpus]
        return tuple(sum(getattr(cpu, name, 0.0) for cpu in times for name in names) for names in (WORKING, IDLE))
