"""`python -m bench.profiling.trials REQUEST ANSWER`. The answer is saved after each round, in case time runs out."""

from __future__ import annotations

import multiprocessing
import os
import sys
from contextlib import suppress
from pathlib import Path
from time import perf_counter, process_time

from loaders.internals import usable_cpus

from ...output.atomic_write import replacing
from ..hooks import harmless
from . import candidates, stages
from .replica import Replica
from .request import Answer, Request


def main(request: Request, path: Path) -> None:
    answer = Answer()

    def save() -> None:
        with replacing(path) as temporary:
            temporary.write_text(answer.model_dump_json(), encoding="utf-8")

    multiprocessing.set_start_method("fork")  # no other way can start workers on classes from the job's main script
    if hasattr(os, "sched_setaffinity") and request.cpus < int(usable_cpus()):  # the other ranks had the rest
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: request.cpus])
    try:
        replica = Replica(request)
        if (name := replica.settings.get("name")) in ("pixel-cache", "nvjpeg"):  # they need the job's cache or device
            raise harmless.Refusal(f"{name} can't be tried apart from the job. Use `loaderbench run`")
        cpu, start = process_time(), _unqueued_seconds()
        answer.stages = stages.measure(replica)
        cpu_share = (process_time() - cpu) / max(1e-6, _unqueued_seconds() - start)
        save()
        if request.step_seconds is not None:
            sample_seconds = sum(answer.stages.values())
            answer.candidates = candidates.choose(replica, sample_seconds, cpu_share)
            for _ in candidates.rounds(replica, answer.candidates, sample_seconds):
                save()
    except Exception as error:
        answer.error = harmless.error(error)
    save()


def _unqueued_seconds() -> float:
    """A clock that stops while this thread waits for a core, so that a busy machine does not look like slow storage."""
    with suppress(OSError, IndexError):
        return perf_counter() - int(Path("/proc/thread-self/schedstat").read_text().split()[1]) / 1e9
    return perf_counter()


if __name__ == "__main__":
    main(Request.model_validate_json(sys.argv[1]), Path(sys.argv[2]))
