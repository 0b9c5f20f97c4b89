"""Build a loader from a strategy's name."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from multiprocessing.context import BaseContext
from typing import Any, Literal

import torch
from torch.utils.data import IterableDataset

from .. import devices, native
from ..checks import one_of
from ..codecs import DECODERS
from ..cpus import default_workers
from ..datasets.image_jobs import RenderingJob, job_for_images
from ..datasets.jobs import Job
from ..datasets.joined_classes import check_classes
from ..datasets.selection import Selection
from ..datasets.wrappers import layers
from ..detection.job import DetectionJob, is_detection
from ..options import Options
from ..pipeline.compiled import CompiledTransform
from ..pipeline.preprocess import Preprocess
from .loader import Loader, Setup
from .strategies import ON_PROCESSES, STRATEGIES


def names() -> list[str]:
    """The strategies that `create` knows."""
    return list(STRATEGIES)


def create(
    name: str,
    dataset: Any,
    *,
    batch_size: int = 1,
    num_workers: int | None = None,
    prefetch_factor: int | None = None,
    pin_memory: bool | None = None,
    shuffle: bool = False,
    seed: int | None = None,
    drop_last: bool = False,
    timeout: float = 0,
    device: str | torch.device | None = None,
    decoder: Literal["pillow", "turbo", "native"] | None = None,
    on_error: Literal["raise", "skip"] = "raise",
    shard: Literal["exact", "even", "none"] | None = None,
    sampler: Iterable[Any] | None = None,
    batch_sampler: Iterable[Sequence[Any]] | None = None,
    collate_fn: Callable[[list[Any]], Any] | None = None,
    worker_init_fn: Callable[[int], None] | None = None,
    multiprocessing_context: str | BaseContext | None = None,
    persistent_workers: bool | Literal["always"] = True,
    cache_dir: str | os.PathLike[str] | None = None,
    stored_size: int | Sequence[int] | None = None,
) -> Loader:
    """A loader over a map-style dataset. Arguments that DataLoader also has mean what they mean there.

    Args:
        name: one of `names()`. All give the same batches in the same order.
        num_workers: by default, the CPUs that this process may use. `baseline` has no workers.
        prefetch_factor: at most this many batches for each worker are loaded ahead; 2 by default.
        pin_memory: by default, on when `device` is an accelerator.
        seed: with the epoch, it decides the shuffled order and every random draw. By default it is drawn now from
            torch's global generator.
        timeout: seconds to wait for a batch before raising WorkerError; 0 waits for ever.
        device: where batches go: "cpu" (the default), "cuda", "xpu", "npu" or "auto".
        decoder: "native", our own; "turbo", libjpeg-turbo; or "pillow", the reference. All give the same bytes. It
            applies to a dataset with a Preprocess.
        on_error: "raise" a BadImageError, or "skip" the file and list it in `loader.skipped`. Storage that
            has failed raises OSError either way.
        shard: divide each epoch among torch.distributed's ranks. "exact" gives every image once; "even" gives all
            ranks the same number of steps, and may repeat an image to do so. "none" gives each rank everything.
            Several ranks need this or a sampler.
        persistent_workers: keep the workers between epochs, but for processes that run your own code, which must see
            your changes. "always" keeps those too, as DataLoader does.
        cache_dir: where `pixel-cache` keeps its pixels.
        stored_size: the size at which `pixel-cache` keeps pictures for random crops, which are then approximate.
    """
    _, usual_decoder = STRATEGIES[one_of("The loader", name, STRATEGIES)]
    options = Options(
        batch_size=batch_size,
        num_workers=0 if name == "baseline" else default_workers() if num_workers is None else num_workers,
        prefetch_factor=2 if prefetch_factor is None else prefetch_factor,
        pin_memory=pin_memory,
        shuffle=shuffle,
        seed=int(torch.randint(2**62, (), device="cpu")) if seed is None else seed,
        drop_last=drop_last,
        timeout=timeout or 0,
        device=devices.resolve(device or "cpu"),
        decoder=decoder or usual_decoder,
        on_error=on_error,
        shard=None if one_of("shard", shard, (None, "exact", "even", "none")) == "none" else shard,
        may_load_all=shard == "none",
        sampler=sampler,
        batch_sampler=batch_sampler,
        collate_fn=collate_fn,
        worker_init_fn=worker_init_fn,
        multiprocessing_context=multiprocessing_context,
        persistent_workers=persistent_workers,
        cache_dir=cache_dir,
        stored_size=stored_size,
    )
    one_of("decoder", options.decoder, DECODERS)
    loader = Loader(partial(_set_up, name, dataset, options), options)
    if options.decoder != "pillow" and isinstance(loader._job, RenderingJob):
        native.warn_if_slow()
    return loader


def _set_up(name: str, dataset: Any, options: Options) -> Setup:
    check_classes(dataset)
    job = _job_for(dataset, options)
    has_copies = name in ON_PROCESSES and options.num_workers > 0
    return Setup(job, STRATEGIES[name][0](job, options), _is_approximate(name, job, options), has_copies)


def _job_for(dataset: Any, options: Options) -> Job:
    if is_detection(dataset, options):
        return DetectionJob(dataset, options)
    map_style = hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__")
    if not map_style or isinstance(dataset, str | IterableDataset):
        raise TypeError(
            f"A loader needs a map-style dataset, such as ImageDataset(folder, ...), not {type(dataset).__name__}."
        )
    selection = Selection.of(dataset)
    if selection and not options.collate_fn:
        return job_for_images(dataset, options, selection)
    return Job(dataset, options, selection)


def _is_approximate(name: str, job: Job, options: Options) -> bool:
    found = list(layers(job.dataset))
    if name == "pixel-cache" and any(getattr(layer.get("augment"), "crop_scale", None) for layer in found):
        return True
    if any(isinstance(each := layer.get("transform"), CompiledTransform) and each._decode.draft for layer in found):
        return True
    preprocesses = (layer.get("preprocess") for layer in found)
    return options.decoder != "pillow" and any(isinstance(each, Preprocess) and each.draft for each in preprocesses)
