"""The memory and shared memory that this process really has, and whether a loader's buffers fit in them."""

from __future__ import annotations

import math
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from loaders import Preprocess
from loaders.internals import cgroups

from ..measure.workload import Case
from ..results.schema import RecipeFacts

MIB = 1 << 20
SHARE = 0.8  # of what is free; decoding needs some too
HELD = 2  # batches beyond those loaded ahead: the one in use, and the one being handed over
SHARED_MEMORY = Path("/dev/shm")


@dataclass(frozen=True)
class Limits:
    memory: float
    shared_memory: float

    @classmethod
    def here(cls) -> Limits:
        memory = min(
            [psutil.virtual_memory().available, *cgroup_room(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup"))]
        )
        return cls(memory, shutil.disk_usage(SHARED_MEMORY).free if SHARED_MEMORY.is_dir() else math.inf)

    def obstacle(self, case: Case, preprocess: Preprocess, recipe: RecipeFacts | None = None) -> str | None:
        batches = case.num_workers * case.options.get("prefetch_factor", 2) + HELD
        image = 3 * math.prod(preprocess.size) * preprocess.dtype.itemsize
        if recipe:  # its views are float32, whatever the encoder takes
            image = 4 * sum(map(math.prod, recipe.shapes))
        needed = batches * case.batch_size * image
        rooms = {"memory": self.memory}
        if case.loader == "prefetch" and case.num_workers:  # only DataLoader's workers send batches through /dev/shm
            rooms["shared memory"] = self.shared_memory
        for name, room in rooms.items():
            if needed > SHARE * room:
                return f"its batches need {needed / MIB:,.0f} MiB of {name}, and {room / MIB:,.0f} MiB is free"
        return None


def cgroup_room(membership: Path, mount: Path) -> Iterator[int]:
    """The bytes left in each limited group from ours up to the root, under cgroup v1 or v2. Page cache gives way."""
    for folder, v1 in cgroups("memory", membership, mount):
        limit, used = ("memory.limit_in_bytes", "total_rss") if v1 else ("memory.max", "anon")
        with suppress(OSError, ValueError):  # an unlimited group says "max"
            usage = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
            yield int((folder / limit).read_text()) - int(usage.get(used, 0))
