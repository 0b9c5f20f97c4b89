"""`FeatureCache`: a model's output for each image, kept on disk under the image's content and the model's recipe."""

from __future__ import annotations

import os
import warnings
import weakref
from collections.abc import Iterator
from functools import partial
from itertools import chain

import torch

from ..batch import FeatureBatch
from ..checks import whole_number
from ..contracts import Loaded, Task
from ..loader import Loader
from ..stores import folder
from ..stores.table import ABOVE_ALL, Table
from . import codec, digests
from .adoption import adopt
from .digests import Contents
from .encoding import Encoding, Model, check_model
from .lookahead import Lookahead, Step

ENTRIES, DIGESTS = "entries", "digests"  # the two tables
ENTRY, TITLE = b"e", b"t"  # what a key in the first begins with; the fingerprint follows
MOST_HASHING_THREADS = 8


class FeatureCache:
    """Runs `model` on the images that it has not seen, and reads the rest from `directory`.

    Use it from one thread at a time. Any number of processes on one machine may share the directory.

    Args:
        model: a module in eval mode, or a function, from images [N, 3, H, W] to one tensor [N, ...].
        version: change it when something changes that cannot be fingerprinted, such as a file that `forward()` reads.
            A function, a TorchScript model and a `transform=` that runs your own code require it.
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
        self._entries, self._digests = Table(self._folder.path / ENTRIES), Table(self._folder.path / DIGESTS)
        self._close = weakref.finalize(self, _save_and_close, self._entries, self._digests)  # at exit, too

    def encode(self, loader: Loader) -> Iterator[FeatureBatch]:
        """The loader's next epoch, with features in place of images, on the loader's device and without gradients."""
        self._check_open()
        if not isinstance(loader, Loader):
            raise TypeError(f"encode() needs a loader from loaders.create, not {type(loader).__name__}.")
        loader._follow_dataset()
        encoding = Encoding(self._model, self._version, loader)
        if self._folder.renew():
            self._entries.close()
            self._digests.close()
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
                self._entries.flush()
                self._digests.flush()

    def _answer(self, loader: Loader, encoding: Encoding, tasks: Iterator[Task]) -> Iterator[Loaded]:
        source, device = encoding.source, loader._options.device
        groups = ((task, source.items(task.indices)[1]) for task in tasks)
        identified = digests.identify(groups, self._digests, min(max(1, loader.num_workers), MOST_HASHING_THREADS))
        self._check_open()
        encoding.begin()
        prefixes = [ENTRY + encoding.fingerprint]  # new entries go under the first
        if adopt(self._entries, ENTRY, encoding.without_code, encoding.fingerprint):
            prefixes.append(ENTRY + encoding.without_code)
        self._trim(prefixes)
        steps = (self._look_up(prefixes, task, contents) for task, contents in identified)
        for step in Lookahead(steps, loader._load, partial(self._compute, encoding, prefixes), loader.batch_size):
            loaded = Loaded.of(step.task, None, step.bad)
            if loaded.indices:
                # Misses take this way too, so a hit cannot differ from a miss in device, dtype or layout.
                features = codec.stack([row for row in step.rows if row])
                labels = torch.from_numpy(source.labels(loaded.indices))
                loaded = loaded._replace(data=(features.to(device), labels.to(device)))
            self.hits += step.hits
            self.misses += len(loaded.indices) - step.hits
            yield loaded
            self._check_open()

    def _look_up(self, prefixes: list[bytes], task: Task, contents: Contents) -> Step:
        rows: list[codec.Row | None] = [None] * len(contents)
        for prefix in prefixes:
            keys = {at: prefix + content.md5 for at, content in enumerate(contents) if content and not rows[at]}
            found = self._entries.get(list(keys.values()))
            for at, key in keys.items():
                rows[at] = codec.unpack(found.get(key))
        return Step(task, contents, rows)

    def _compute(
        self, encoding: Encoding, prefixes: list[bytes], loaded: Loaded, contents: Contents
    ) -> list[codec.Row]:
        encoding.check_dataset()
        encoding.check_transform(loaded.indices[0])
        entries = codec.pack(encoding.run(loaded.data[0]))
        fresh = {
            prefixes[0] + content.md5: entry
            for content, entry in zip(contents, entries, strict=True)
            if content and content.unchanged()
        }
        self._entries.put(fresh | {TITLE + encoding.fingerprint: encoding.title.encode(errors="replace")})
        self._trim(prefixes)
        return [row for entry in entries if (row := codec.unpack(memoryview(entry)))]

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
        evicted = self._entries.trim(self._size_limit, [*others, *ours])
        if evicted and not self.evictions:
            message = f"has reached size_limit={self._size_limit:,} bytes, and is evicting entries."
            warnings.warn(f"{self._folder.path} {message}", RuntimeWarning, 2)
        self.evictions += evicted

    def _check_open(self) -> None:
        if not self._close.alive:
            raise ValueError("This cache is closed. Create another.")


def _save_and_close(*tables: Table) -> None:
    for table in tables:
        table.flush()
        table.close()
