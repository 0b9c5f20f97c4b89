"""`pixel-cache`: the thread pool, over pixels that the first epoch stores as it goes."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial

from ...contracts import Loaded, Strategy, Task
from ...datasets.jobs import Job
from ...devices.transfer import on_device
from ...options import Options
from ...stores.pixel_store import PixelStore
from ...engine.thread_pool import on_threads


def pixel_cache(job: Job, options: Options) -> Strategy:
    if options.cache_dir is None:
        raise ValueError("pixel-cache needs cache_dir=, a folder on a local disk to keep its pixels in.")
    return on_device(_OnStore, job, options)


class _OnStore:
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
