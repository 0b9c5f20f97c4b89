"""`threads`: a pool of threads, and then the move to the device."""

from __future__ import annotations

from ...contracts import Strategy
from ...datasets.jobs import Job
from ...devices.transfer import on_device
from ...options import Options
from ...engine.thread_pool import on_threads


def threads(job: Job, options: Options) -> Strategy:
    return on_device(on_threads, job, options)
