"""Make a batch from JPEGs that the device decodes and resizes.

    threads --+-- a plain JPEG's bytes --------------> mover: decode, turn, resize --+--> normalise --> consumer
              +-- any other file, decoded and resized --> mover: upload -------------+

What the device refuses, or seems not to have finished, goes to the CPU decoder too. That alone calls a file bad.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn.functional import interpolate, pad

from .. import current_sample
from ..codecs import jpeg, jpeg_header
from ..contracts import Loaded
from ..datasets.image_jobs import RenderingJob
from ..datasets.jobs import Job
from ..datasets.selection import Selection
from ..errors import BadImageError, Skipped
from ..options import Options
from ..pipeline.lazy_image import LazyImage
from ..pipeline.operations import FILTERS, TURNS, Crop, Flip, Program, Resize, is_strip
from . import gpu_jpeg
from .copy_stream import HostStream
from .transfer import Normaliser

MAX_PIXELS = 32 << 20  # decoded in one call, which bounds the device's memory whatever the batch size
MAX_SHRINK = 32  # CUDA's antialiased filter must fit in a block's shared memory, which bicubic outgrows near 47

_MODES = {number: name for name, number in FILTERS.items()}


class _Encoded(NamedTuple):
    file: gpu_jpeg.File
    orientation: int
    image: LazyImage

    @property
    def pixels(self) -> int:
        return self.image.source.size[0] * self.image.source.size[1]


class Reading(Job):
    """The workers' part. Its data is a list that holds, for each file, an _Encoded or the finished uint8 pixels."""

    decodes_on_device = True
    selection: Selection

    def __init__(self, job: RenderingJob, options: Options) -> None:
        super().__init__(job.dataset, options, job.selection)
        self.selection = job.selection
        self.collate = list
        self._batched = False
        self.draws = False
        self._renderer = job.renderers[0]

    def sample(self, index: int) -> _Encoded | np.ndarray:
        item = self.selection[index]
        data = item.read()
        (image,) = self._renderer.pipeline.record(self._renderer.open(item.name, data), current_sample.draws())
        header = jpeg_header.read_header(data)
        orientation = header and jpeg.plain_orientation(header, data, exif=self._renderer.decode.exif)
        if header and orientation and _suits_device(image) and (file := gpu_jpeg.prepare(data, header)):
            return _Encoded(file, orientation, image)
        return image.pixels(in_planes=True)


def _suits_device(image: LazyImage) -> bool:
    size = image.source.size
    for operation in image.program:
        if isinstance(operation, Resize):
            shrink = max(size[0] / operation.size[0], size[1] / operation.size[1])
            if shrink > MAX_SHRINK or is_strip(operation, (image.height, image.width)):
                return False
        size = getattr(operation, "size", size)
    return image.source.size[0] * image.source.size[1] <= MAX_PIXELS


class Decoding:
    """The mover's part."""

    def __init__(self, job: RenderingJob) -> None:
        self._selection, (self._output,) = job.selection, job.outputs
        self._normalise = job.normalise and Normaliser(job.normalise)
        self._blend: bool | None = None

    def finish(self, loaded: Loaded, stream: HostStream) -> Loaded:
        if self._blend is None:
            self._blend = gpu_jpeg.repeats_colour(stream.device)
        output, samples = self._output, loaded.data
        labels = stream.upload(torch.from_numpy(self._selection.labels(loaded.indices)))
        canvas = labels.new_zeros((len(samples), *output.shape), dtype=torch.float32)
        from_cpu = {at: sample for at, sample in enumerate(samples) if not isinstance(sample, _Encoded)}
        failed = {}
        for at, image in _decoded(samples, stream.device):
            sample = samples[at]
            if image is not None:
                image = image[None].to(torch.float32, memory_format=torch.contiguous_format)
                image = gpu_jpeg.blend_colour(image, sample.file.cell) if self._blend else image
                canvas[at] = _run(image, TURNS[sample.orientation] + sample.image.program)[0]
                continue
            try:
                from_cpu[at] = sample.image.pixels(in_planes=True)
            except BadImageError as error:
                failed[at] = Skipped(error.path, error.reason)
        pixels = _to_levels(canvas).to(torch.uint8, memory_format=output.memory_format)
        if from_cpu:
            places = stream.upload(torch.from_numpy(np.array(list(from_cpu), np.int64)))
            pixels[places] = stream.upload(torch.from_numpy(np.stack(list(from_cpu.values()))))
        if failed:
            loaded = _without(loaded, failed)
            if not loaded.indices:
                return loaded
            good = stream.upload(torch.from_numpy(np.setdiff1d(np.arange(len(samples)), list(failed))))
            pixels, labels = pixels[good].contiguous(memory_format=output.memory_format), labels[good]
        return loaded._replace(data=(self._normalise(pixels, stream) if self._normalise else pixels, labels))


def _decoded(samples: list[Any], device: torch.device) -> Iterator[tuple[int, torch.Tensor | None]]:
    """The position and pixels of each _Encoded, with None for one that the CPU must judge."""
    for group in _groups(samples):
        images = gpu_jpeg.decode([samples[at].file for at in group], device)
        corners = [image[:, -1, -1] for image in images if image is not None]
        # Half a JPEG with an end marker added decodes without an error, and ends in mid-grey.
        grey = iter({*corner} <= {127, 128} for corner in (torch.stack(corners).tolist() if corners else []))
        for at, image in zip(group, images, strict=True):
            yield at, None if image is None or next(grey) else image
        del images, corners, image  # before the next group's are made


def _groups(samples: list[Any]) -> Iterator[list[int]]:
    group: list[int] = []
    pixels = 0
    for at, sample in enumerate(samples):
        if isinstance(sample, _Encoded):
            if pixels + sample.pixels > MAX_PIXELS:
                yield group
                group, pixels = [], 0
            group.append(at)
            pixels += sample.pixels
    if group:
        yield group


def _run(image: torch.Tensor, program: Program) -> torch.Tensor:
    """On floats of shape [1, 3, H, W]. Nothing here waits for the device."""
    for operation in program:
        height, width = image.shape[2:]
        if isinstance(operation, Resize):  # as Pillow does: one axis, to whole levels, and then the other
            between = (operation.size[0], width) if operation.down_first else (height, operation.size[1])
            image = _to_levels(interpolate(image.contiguous(), between, mode=_MODES[operation.filter], antialias=True))
            image = interpolate(image, operation.size, mode=_MODES[operation.filter], antialias=True)
        elif isinstance(operation, Crop):
            (rows, columns), top, left, _, colour = operation
            image = pad(image, (-left, left + columns - width, -top, top + rows - height), value=colour[0])
        else:
            image = (
                image.flip(2 if operation.is_vertical else 3) if isinstance(operation, Flip) else image.transpose(2, 3)
            )
    return image


def _to_levels(values: torch.Tensor) -> torch.Tensor:
    return values.add_(0.5).floor_().clamp_(0, 255)  # Pillow rounds halves up, and round_() would go to even


def _without(loaded: Loaded, failed: dict[int, Skipped]) -> Loaded:
    """`failed` counts among the samples that were read, and `bad` among all that the task asked for."""
    positions = [at for at in range(len(loaded.indices) + len(loaded.bad)) if at not in loaded.bad]
    bad = loaded.bad | {positions[at]: skipped for at, skipped in failed.items()}
    return Loaded(
        [index for at, index in enumerate(loaded.indices) if at not in failed], None, dict(sorted(bad.items()))
    )
