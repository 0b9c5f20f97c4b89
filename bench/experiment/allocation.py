"""Divide the host among trials that run at once. Trials that shared a device or a core would time one another."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from loaders.internals import devices, usable_cpus

from ..search.sections import PlacedError
from .schema import General

KINDS = {"auto": "auto", "CPU": "cpu", "GPU": "cuda", "XPU": "xpu", "NPU": "npu"}


@dataclass(frozen=True)
class Allocation:
    kind: str
    indices: tuple[int, ...]  # of its devices; on the CPU, a core counts as one
    cpus: tuple[int, ...] | None = None  # None is all of them

    @property
    def device(self) -> str:
        return "cpu" if self.kind == "cpu" else f"{self.kind}:{self.indices[0]}"

    @property
    def cores(self) -> int | None:
        return len(self.cpus) if self.cpus else None

    @property
    def alone(self) -> Allocation:
        """With its first device only."""
        return replace(self, indices=self.indices[:1])


def allocate(general: General, *, parallel: bool) -> list[Allocation]:
    usable, each = max(1, int(usable_cpus())), general.devices_per_trainer
    try:
        kind = devices.kind_of(KINDS[general.device_category])
        present = usable if kind == "cpu" else devices.require(kind)
    except ValueError as error:
        raise PlacedError(str(error), "device_category") from None
    if each > present:
        raise PlacedError(f"is {each}, and there are {present} {kind} devices here.", "devices_per_trainer")
    count = min(present // each, usable) if parallel else 1
    if count == 1:
        return [Allocation(kind, tuple(range(each)))]
    if not hasattr(os, "sched_getaffinity"):
        key = "parallel_search" if general.parallel_search else "parallel_fully_train"
        raise PlacedError("needs Linux, to keep each trial on cores of its own.", key)
    cores, share = sorted(os.sched_getaffinity(0), key=_physical), usable // count
    return [
        Allocation(kind, tuple(range(n * each, (n + 1) * each)), tuple(cores[n * share : (n + 1) * share]))
        for n in range(count)
    ]


def _physical(cpu: int) -> tuple[int, ...]:
    """An order that keeps a core's hardware threads together."""
    topology = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology")
    with suppress(OSError, ValueError):
        return (*(int((topology / name).read_text()) for name in ("physical_package_id", "core_id")), cpu)
    return (cpu,)
