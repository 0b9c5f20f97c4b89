"""How many CPUs this process may really use: `os.cpu_count()` ignores both affinity and a container's quota."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

# Windows waits on 63 handles at most, and `pipeline` has one for each worker. concurrent.futures has the same cap.
MAX_WINDOWS_WORKERS = 61


def usable_cpus() -> float:
    """The smaller of the affinity and the cgroup quota, which may be fractional."""
    affinity = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([affinity, *cgroup_quotas(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup"))])


def default_workers() -> int:
    """The usable CPUs, divided among the ranks that torchrun started on this host."""
    share = max(1, math.ceil(usable_cpus()) // int(os.environ.get("LOCAL_WORLD_SIZE", "1")))
    return min(share, MAX_WINDOWS_WORKERS) if sys.platform == "win32" else share


def cgroup_quotas(membership: Path, mount: Path) -> Iterator[float]:
    """The quota, in CPUs, of each limited group from ours up to the root, under cgroup v1 or v2."""
    for folder, v1 in cgroups("cpu", membership, mount):
        names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if v1 else ("cpu.max",)
        with suppress(OSError):
            quota, period = " ".join((folder / name).read_text() for name in names).split()
            if quota not in ("max", "-1"):
                yield int(quota) / int(period)


def cgroups(controller: str, membership: Path, mount: Path) -> Iterator[tuple[Path, bool]]:
    """The folder of each group from ours up to the root, and whether it is of cgroup v1."""
    if not membership.exists():
        return
    for line in membership.read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        ours = Path(group.lstrip("/"))
        for level in (ours, *ours.parents):
            yield mount / controllers / level, bool(controllers)
