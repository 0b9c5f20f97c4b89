"""Put a host strategy's batches on the loader's device. Images cross as bytes and are normalised there."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import torch
from torch.utils._pytree import tree_map_only

from ..contracts import Loaded, Strategy
from ..datasets.jobs import Job
from ..options import Options
from ..pipeline.levels import Normalise
from . import resolve
from .copy_stream import HostStream
from .prefetch import Prefetcher


def on_device(build: Callable[[Job, Options], Strategy], job: Job, options: Options) -> Strategy:
    """`build` makes a strategy for the host, from the job that it is given: for an accelerator, that is `job.raw()`."""
    if options.device.type == "cpu":
        host = build(job, options)
        pinned = options.pin_memory and resolve("auto").type != "cpu"
        return Prefetcher(host, job, job, options, _upload) if pinned else host
    raw = job.raw()
    finish = Normaliser(job.normalise).finish if job.normalise else _upload
    return Prefetcher(build(raw, options), raw, job, options, finish)


class Normaliser:
    """uint8 images to the values that `step` asks for, on their device, with the CPU's arithmetic."""

    def __init__(self, step: Normalise) -> None:
        self._formula, self._dtype = step.formula, step.dtype
        self._channels_last = step.memory_format == torch.channels_last
        # A divisor must be a tensor: devices multiply by a plain number's reciprocal, which rounds differently.
        numbers = [(step.formula.divisor,) * 3, step.formula.mean, step.formula.std]
        shape = (3, 1, 1, 3) if self._channels_last else (3, 3, 1, 1)
        self._on_host = torch.tensor(numbers, dtype=torch.float32, device="cpu").view(shape)
        self._numbers: torch.Tensor | None = None

    def finish(self, loaded: Loaded, stream: HostStream) -> Loaded:
        pixels, *rest = _upload(loaded, stream).data
        return loaded._replace(data=(tree_map_only(torch.Tensor, partial(self, stream=stream), pixels), *rest))

    def __call__(self, pixels: torch.Tensor, stream: HostStream) -> torch.Tensor:
        if self._numbers is None:
            self._numbers = stream.upload(self._on_host)
        divisor, mean, std = self._numbers
        # Worked on as contiguous, since not every vendor's operators keep a memory format.
        values = (pixels.permute(0, 2, 3, 1).contiguous() if self._channels_last else pixels) / divisor
        if self._formula.factor != 1:
            values.mul_(self._formula.factor)
        if any(self._formula.mean) or self._formula.std != (1, 1, 1):
            values.sub_(mean).div_(std)
        return values.to(self._dtype).permute(0, 3, 1, 2) if self._channels_last else values.to(self._dtype)


def _upload(loaded: Loaded, stream: HostStream) -> Loaded:
    return loaded._replace(data=tree_map_only(torch.Tensor, stream.upload, loaded.data))
