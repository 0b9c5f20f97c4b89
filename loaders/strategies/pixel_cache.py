"""`pixel-cache`: the thread pool, over pixels that the first epoch stores as it goes."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from ..contracts import Strategy
from ..datasets.jobs import Job, Loaded, PixelJob, Task
from ..devices.transfer import on_device
from ..options import Options
from ..stores.pixel_store import PixelStore
from ..stores.stored_decoder import StoredDecoder
from ..workers.thread_pool import on_threads


def pixel_cache(job: Job, options: Options) -> Strategy:
    if options.cache_dir is None:
        raise ValueError("pixel-cache needs cache_dir=, a folder on a local disk to keep its pixels in.")
    return on_device(_OnStore, job, options)


class _OnStore:
    """A job other than PixelJob takes part through `use_store(open_store)`.

    That method calls `open_store(recipe, expected_bytes)`, reads its pictures from the PixelStore, and returns it.
    """

    def __init__(self, job: Job, options: Options) -> None:
        open_store = partial(PixelStore, options.cache_dir or "")
        if isinstance(job, PixelJob):
            job.decoder = decoder = StoredDecoder(job.preprocess, job.dataset, options, open_store)
            self._store = decoder.store
        elif hasattr(job, "use_store"):
            self._store = job.use_store(open_store)
        else:
            raise ValueError(
                "pixel-cache needs an ImageDataset with a preprocess, or a DetectionDataset, and no collate_fn. "
                "Use threads for any other dataset."
            )
        self._threads = on_threads(job, options)

    def load(self, tasks: Iterator[Task]) -> Iterator[Loaded]:
        self._store.refresh()
        try:
            yield from self._threads.load(tasks)
        finally:
            self._store.flush()

    def close(self) -> None:
        try:
            self._threads.close()
        finally:
            self._store.close()
