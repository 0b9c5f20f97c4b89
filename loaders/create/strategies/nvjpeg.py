"""`nvjpeg`: threads read the files, and an NVIDIA GPU decodes and resizes them. The CPU can take the GPU's part."""

from __future__ import annotations

from ...contracts import Strategy
from ...datasets.jobs import Job
from ...devices.gpu_batches import Decoding, Reading
from ...devices.prefetch import Prefetcher
from ...options import Options
from ...engine.thread_pool import on_threads
from .threads import threads


def nvjpeg(job: Job, options: Options) -> Strategy:
    if options.device.type not in ("cuda", "cpu"):
        raise ValueError(f'nvjpeg decodes on NVIDIA GPUs, not on {options.device}. Use "threads" or "pipeline".')
    if job.selection is None or job.recipe is None:  # only a recipe can run on the device
        return threads(job, options)
    reading = Reading(job, job.selection, job.recipe, options)
    return Prefetcher(on_threads(reading, options), reading, job, options, Decoding(job.recipe, reading).finish)
