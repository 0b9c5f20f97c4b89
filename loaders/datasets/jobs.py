"""A job loads one list of indices. Strategies decide only who runs it, and when."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import UnidentifiedImageError
from torch.utils.data import default_collate
from torchvision.datasets import DatasetFolder

from .. import current_sample, seeds
from ..contracts import Filled, Loaded, Output, Progress, Task, as_array
from ..errors import BadImageError, OutageError, is_shortage, skipped_for
from ..options import Options
from ..pipeline.levels import Normalise
from ..stores.pixel_store import OpenStore, PixelStore
from . import reseeding
from .generators import Generators
from .image import ImageDataset
from .selection import Selection
from .wrappers import children, layers, locate

# Tracing slows a thread, so after an epoch's first samples only some batches are watched for reseeding.
WATCHED_SAMPLES = 64
WATCHED_EVERY = 16


class Job:
    """Any map-style Dataset: its samples, collated. A job is shared between threads and sent to processes.

    A subclass that knows more declares it here, and no other code asks for a job's class.
    """

    outputs: tuple[Output, ...] = ()  # with any, workers call `fill` on reused buffers instead of `load`
    divisible = True  # whether several workers may each fill a part of one batch
    selection: Selection | None = None  # where each sample is an image made from one item, and its label
    decodes_on_device = False  # whether it leaves files for an accelerator to decode

    def __init__(self, dataset: Any, options: Options, images: Selection | None = None) -> None:
        """`images` are those that the dataset reads, where that is known, so that remote ones can be read ahead."""
        self.dataset = dataset
        self.seed = options.seed
        self.collate = options.collate_fn or default_collate
        # Whether the user's code runs, and may draw from the global generators.
        self.draws = True
        self._decoder_name = options.decoder
        self._skips = options.on_error == "skip"
        self._batched = hasattr(dataset, "__getitems__") and children(dataset) is None and not self._skips
        self._searched: tuple[int, list[Any], Generators] | None = None  # in which epoch, and with which settings
        self._has_several_workers = options.num_workers > 1
        self._shared_loads = 0, 0, 0  # the epoch, and the batches and samples that threads have begun in it
        self._images = images
        self._images_to_read_ahead = images if images and images.is_remote else None

    @property
    def may_be_intercepted(self) -> bool:
        """Whether our C may stand in for the calls that the user's code makes."""
        return self.draws and self._decoder_name == "native"

    @property
    def normalise(self) -> Normalise | None:
        """The last step of every image, if there is one that a device can run."""
        return None

    def is_outdated(self) -> bool:
        """Asked as an epoch starts: whether the dataset has changed in a way that needs a new job."""
        return False

    def settings(self) -> list[Any]:
        """Workers start afresh once any of these is another object."""
        return [value for layer in layers(self.dataset) for value in layer.values()] if self.draws else []

    def contents(self) -> object:
        """Asked as an epoch starts, where workers hold copies: they are kept while this stays equal, and is not None.

        The user's own code may read anything, so nothing can show that it would give the same.
        """
        return None if self.draws else ()

    def read_ahead(self, task: Task) -> None:
        """Told that this process will load the task, so that remote reads can start. It returns at once."""
        if self._images_to_read_ahead:
            self._images_to_read_ahead.read_ahead(task.indices)

    def load(self, task: Task, progress: Progress, *, alone: bool) -> Loaded:
        """`alone` says that no other thread is loading, so the global generators may be seeded for each sample."""
        self.read_ahead(task)
        if not self.draws:
            return self._load(task, progress, None)
        if not alone:
            return self._load_beside_others(task, progress)
        generators = self._generators(task.epoch)
        with generators.kept():
            return self._load(task, progress, generators)

    def _load_beside_others(self, task: Task, progress: Progress) -> Loaded:
        """Even a single thread shares the global generators, with the training loop."""
        _, batches, samples = self._shared_loads if self._shared_loads[0] == task.epoch else (0, 0, 0)
        self._shared_loads = task.epoch, batches + 1, samples + len(task.indices)
        own = self._generators(task.epoch) if self._has_several_workers else None
        if own and own.has_pairs:
            raise ValueError(
                "The dataset keeps generators that were seeded alike, as for an image and its mask. Threads would draw "
                f"from them out of step. {reseeding.USE_PROCESSES}"
            )
        if samples >= WATCHED_SAMPLES and batches % WATCHED_EVERY:
            return self._load(task, progress, None)
        with reseeding.refused(own or ()):
            return self._load(task, progress, None)

    def _generators(self, epoch: int) -> Generators:
        """The search is too slow for every batch. It is repeated when the dataset may have made a new transform."""
        settings = [value for value in self.settings() if type(value) not in (int, float, str)]  # not its counters
        known = self._searched
        if known is None or known[0] != epoch or list(map(id, known[1])) != list(map(id, settings)):
            known = self._searched = epoch, settings, Generators(self.dataset)
        return known[2]

    def _load(self, task: Task, progress: Progress, generators: Generators | None) -> Loaded:
        samples: Any = []
        bad = {}
        seeded = task.part(0, 1) if self._batched else task
        for at, (index, seed) in enumerate(zip(seeded.indices, seeded.seeds(self.seed), strict=True)):
            progress(at)
            if generators is not None:
                seeds.seed_globals(seed)
                generators.seed(seed)
            is_direct = self._images is not None and not self._batched
            loading = current_sample.Loading(
                seed, self._decoder_name, is_seeded=generators is not None, is_direct=is_direct
            )
            token = current_sample.current.set(loading)
            try:
                if self._batched:  # its answer need not be a list
                    return Loaded(task.indices, self.collate(self.dataset.__getitems__(task.indices)), {})
                samples.append(self.sample(index))
            except BadImageError as error:
                bad[at] = skipped_for(error)
            except OutageError:
                raise
            except OSError as error:
                # Pillow's errors do not name the file. Any other keeps its type, unless it is to be skipped.
                from_pillow = type(error) in (OSError, UnidentifiedImageError) and error.errno is None
                if is_shortage(error) or self._batched or not (self._skips or from_pillow):
                    raise
                bad[at] = skipped_for(error, str(error.filename or self.name(index)))
            finally:
                current_sample.current.reset(token)
        return Loaded.of(task, self.collate(samples) if samples else None, bad)

    def _load_in_place(self, task: Task, progress: Progress) -> Loaded:
        """`load` by way of `fill`."""
        self.read_ahead(task)
        tensors = [output.empty(len(task.indices)) for output in self.outputs]
        bad, rest = self.fill(task, list(map(as_array, tensors)), progress)
        loaded = Loaded.of(task, None, bad)
        if bad:
            good = [at for at in range(len(task.indices)) if at not in bad]
            layouts = (output.memory_format for output in self.outputs)
            tensors = [
                each[good].contiguous(memory_format=layout) for each, layout in zip(tensors, layouts, strict=True)
            ]
        return loaded._replace(data=self.assemble(tensors, loaded.indices, rest)) if loaded.indices else loaded

    def sample(self, index: Any) -> Any:
        return self.dataset[index]

    def fill(self, task: Task, outputs: Sequence[np.ndarray], progress: Progress) -> Filled:
        """Write sample n of the task at place n of each output."""
        raise NotImplementedError

    def assemble(self, outputs: Sequence[torch.Tensor], indices: list[Any], rest: Any) -> Any:
        """The data that `load` would give, from the good samples' outputs. `rest` is that of an indivisible job."""
        raise NotImplementedError

    def raw(self) -> Job:
        """This job, or a twin whose data begins with uint8 images, for the device to normalise by `self.normalise`."""
        return self

    def use_store(self, open_store: OpenStore, options: Options) -> list[PixelStore]:
        """From now on, keep decoded pictures in the stores that this returns."""
        raise ValueError(
            "pixel-cache needs an ImageDataset with a preprocess or a compiled transform, or a DetectionDataset, and "
            "no collate_fn. Use threads for any other dataset."
        )

    def batch(self, loaded: Loaded) -> Any:
        """What the user gets."""
        return loaded.data

    def name(self, index: Any) -> str:
        """The sample's path, where the dataset is one that we know."""
        if self._images:
            return self._images[index].name
        dataset, index = locate(self.dataset, index)
        if isinstance(dataset, ImageDataset):
            return dataset.paths[index]
        return str(dataset.samples[index][0]) if isinstance(dataset, DatasetFolder) else f"sample {index}"
