"""`pipeline`: a pool of processes, and then the move to the device."""

from __future__ import annotations

from ...contracts import Strategy
from ...datasets.jobs import Job
from ...devices.transfer import on_device
from ...options import Options
from ...engine.process_pool import on_processes
from ...engine.thread_pool import on_threads


def pipeline(job: Job, options: Options) -> Strategy:
    return on_device(on_processes if options.num_workers else on_threads, job, options)
