"""Ways to run a job. Each name has a function that builds it, and its usual decoder."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial

from ..contracts import Loaded, Strategy, Task
from ..datasets.image_jobs import RenderingJob
from ..datasets.jobs import Job
from ..devices.gpu_batches import Decoding, Reading
from ..devices.prefetch import Prefetcher
from ..devices.transfer import on_device
from ..engine.process_pool import on_processes
from ..engine.thread_pool import on_threads
from ..options import Options
from ..stores.pixel_store import PixelStore
from .torch_strategy import OnDataLoader


def pipeline(job: Job, options: Options) -> Strategy:
    return on_device(on_processes if options.num_workers else on_threads, job, options)


def threads(job: Job, options: Options) -> Strategy:
    return on_device(on_threads, job, options)


def pixel_cache(job: Job, options: Options) -> Strategy:
    if options.cache_dir is None:
        raise ValueError("pixel-cache needs cache_dir=, a folder on a local disk to keep its pixels in.")
    return on_device(_OnStore, job, options)


def nvjpeg(job: Job, options: Options) -> Strategy:
    """Threads read the files, and an NVIDIA GPU decodes and resizes them. The CPU can take the GPU's part."""
    if options.device.type not in ("cuda", "cpu"):
        raise ValueError(f'nvjpeg decodes on NVIDIA GPUs, not on {options.device}. Use "threads" or "pipeline".')
    if not isinstance(job, RenderingJob) or len(set(job.renderers)) > 1 or job.renderers[0].pipeline.has_originals:
        warnings.warn(
            "nvjpeg cannot run this data set, so the CPU decodes it, as under threads. It takes ImageDatasets with one "
            "Preprocess, and no transform or collate_fn.",
            stacklevel=5,
        )
        return threads(job, options)
    reading = Reading(job, options)
    return Prefetcher(on_threads(reading, options), reading, job, options, Decoding(job).finish)


class _OnStore:
    """The thread pool, over pixels that the first epoch stores as it goes."""

    def __init__(self, job: Job, options: Options) -> None:
        self._stores = job.use_store(partial(PixelStore, options.cache_dir or ""), options)
        self._threads = on_threads(job, options)
        self._is_open = False

    def load(self, tasks: Iterator[Task]) -> Iterator[Loaded]:
        self._is_open = True
        for store in self._stores:
            store.refresh()
        try:
            yield from self._threads.load(tasks)
        finally:
            if self._is_open:  # at exit, an iterator may be dropped after the modules that flushing needs
                for store in self._stores:
                    store.flush()

    def close(self) -> None:
        self._is_open = False
        with ExitStack() as stack:
            for store in self._stores:
                stack.callback(store.close)
            self._threads.close()


STRATEGIES: dict[str, tuple[Callable[[Job, Options], Strategy], str]] = {
    "baseline": (OnDataLoader, "pillow"),
    "prefetch": (OnDataLoader, "pillow"),
    "pipeline": (pipeline, "native"),
    "threads": (threads, "native"),
    "pixel-cache": (pixel_cache, "native"),
    "nvjpeg": (nvjpeg, "native"),
}
ON_PROCESSES = ("prefetch", "pipeline")
