"""`FeatureCache`: a model's output for each image, kept on disk under the image's content and the model's recipe."""

from __future__ import annotations

import os
import warnings
import weakref
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice

import torch

from ..batch import FeatureBatch
from ..checks import whole_number
from ..contracts import Loaded, Task
from ..create.loader import Loader
from ..stores import folder
from ..stores.table import ABOVE_ALL, Table
from . import codec, digests
from .encoding import Encoding, Model, check_model
from .one_pass import ENTRY, Pass, Tables

MOST_HASHING_THREADS = 8
RETAINED_BYTES = 64 << 20  # of the features, and as much of the digests. A query costs more than the rest of a hit


class FeatureCache:
    """Runs `model` on the images that it has not seen, and reads the rest from `directory`.

    In each pass it encodes a few cached images again, and computes all anew if their features have changed.
    Use it from one thread at a time. Any number of processes on one machine may share the directory.

    Args:
        model: a module in eval mode, or a function, from images [N, 3, H, W] to one tensor [N, ...].
        version: a name that keeps this model's entries apart. A function, a TorchScript model and a `transform=` that
            runs your own code require it.
        size_limit: the most bytes of features to keep. By default there is no limit.

    Attributes:
        hits, misses: images delivered from the cache and from the model, over all passes.
        evictions: entries deleted to stay within `size_limit`.
    """

    def __init__(
        self,
        directory: str | os.PathLike[str],
        model: Model,
        *,
        version: str | int | None = None,
        size_limit: int | None = None,
    ) -> None:
        check_model(model, version)
        self.hits = self.misses = self.evictions = 0
        self._model = model
        self._version = version
        self._size_limit = None if size_limit is None else whole_number("size_limit", size_limit, 1)
        self._folder = folder.Prepared(directory, folder.FEATURES)
        self._tables = Tables(
            *(Table(self._folder.path / name, retained_bytes=RETAINED_BYTES) for name in Tables._fields)
        )
        self._close = weakref.finalize(self, _save_and_close, *self._tables)  # at exit, too
        self._last_run: bytes | None = None  # the fingerprint under which the model has last run

    def encode(self, loader: Loader) -> Iterator[FeatureBatch]:
        """The loader's next epoch, with features in place of images, on the loader's device and without gradients."""
        self._check_open()
        if not isinstance(loader, Loader):
            raise TypeError(f"encode() needs a loader from loaders.create, not {type(loader).__name__}.")
        loader._follow_dataset()
        encoding = Encoding(self._model, self._version, loader)
        if self._folder.renew():
            for table in self._tables:
                table.close()
        epoch = loader._epoch(partial(self._load, loader, encoding))
        return (
            FeatureBatch(batch.images, batch.labels, batch.indices, batch.paths, batch.fields)
            for batch in map(encoding.job.batch, epoch)
        )

    def close(self) -> None:
        """Batches that you still hold stay valid, and the loader stays open."""
        self._close()

    def __enter__(self) -> FeatureCache:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _load(self, loader: Loader, encoding: Encoding, tasks: Iterator[Task]) -> Iterator[Loaded]:
        try:
            yield from self._answer(loader, encoding, tasks)
        finally:
            if self._close.alive:  # at exit, an iterator may be dropped after the modules that flushing needs
                for table in self._tables:
                    table.flush()

    def _answer(self, loader: Loader, encoding: Encoding, tasks: Iterator[Task]) -> Iterator[Loaded]:
        source, device = encoding.source, loader._options.device
        self._check_open()
        encoding.begin()
        if not (first := list(islice(tasks, 1))):
            return
        encoding.has_run = encoding.fingerprint == self._last_run  # then what it writes for itself is known
        if not encoding.has_run:
            self._tables.entries.forget()
        groups = ((task, source.items(task.indices)[1]) for task in chain(first, tasks))
        threads = min(max(1, loader.num_workers), MOST_HASHING_THREADS)
        batch_size = max(loader.batch_size, len(first[0].indices))  # a batch_sampler's size shows only here
        one_pass = Pass(encoding, self._tables, loader._load, batch_size, self._trim)
        for step in one_pass.steps(digests.identify(groups, self._tables.digests, threads), first[0].epoch):
            self._last_run = encoding.fingerprint if encoding.has_run else None
            loaded = Loaded.of(step.task, None, step.bad)
            if loaded.indices:
                # Misses take this way too, so a hit cannot differ from a miss in device, dtype or layout.
                features = codec.stack([row for row in step.rows if row])
                labels = torch.from_numpy(source.labels(loaded.indices))
                loaded = loaded._replace(data=(features.to(device), labels.to(device)))
            self.hits += step.hits
            self.misses += len(loaded.indices) - step.hits
            try:
                yield loaded
            except GeneratorExit:
                if self._close.alive:
                    one_pass.leave()
                raise
            self._check_open()

    def _trim(self, prefixes: list[bytes]) -> None:
        """Other fingerprints' entries go first, then ours in order of MD5.

        That keeps the same part of a data set that is too large. Evicting the oldest would delete each entry just
        before the next pass needs it.
        """
        if self._size_limit is None:
            return
        ours = [(prefix, prefix + ABOVE_ALL) for prefix in prefixes]
        edges = [ENTRY, *chain(*sorted(ours)), ENTRY + ABOVE_ALL]
        others = zip(edges[::2], edges[1::2], strict=True)
        evicted = self._tables.entries.trim(self._size_limit, [*others, *ours])
        if evicted and not self.evictions:
            message = f"has reached size_limit={self._size_limit:,} bytes, and is evicting entries."
            warnings.warn(f"{self._folder.path} {message}", RuntimeWarning, 2)
        if evicted:
            self._tables.entries.forget()
        self.evictions += evicted

    def _check_open(self) -> None:
        if not self._close.alive:
            raise ValueError("This cache is closed. Create another.")


def _save_and_close(*tables: Table) -> None:
    for table in tables:
        table.flush()
        table.close()
