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
from torch.nn.functional import interpolate

from ..contracts import Loaded
from ..datasets.jobs import Job
from ..datasets.selection import Selection
from ..codecs import DECODERS, jpeg_header
from ..codecs.pillow import is_strip
from ..codecs.turbo import plain_orientation
from ..errors import BadImageError, Skipped
from ..options import Options
from ..pipeline.geometry import Layout, lay_out
from ..pipeline.preprocess import PADDING
from ..pipeline.recipe import Recipe
from . import gpu_jpeg
from .copy_stream import HostStream
from .transfer import Normaliser

MAX_PIXELS = 32 << 20  # decoded in one call, which bounds the device's memory whatever the batch size
MAX_SHRINK = 32  # CUDA's antialiased filter must fit in a block's shared memory, which bicubic outgrows near 47

# The axes of [1, 3, H, W] to mirror for each EXIF orientation. From 5 on, the picture is transposed first.
_MIRRORS = {2: [3], 3: [2, 3], 4: [2], 6: [3], 7: [2, 3], 8: [2]}


class _Encoded(NamedTuple):
    name: str
    seed: int
    file: gpu_jpeg.File
    data: bytes
    pixels: int
    orientation: int
    layout: Layout


class Reading(Job):
    """The workers' part. Its data is a list that holds, for each file, an _Encoded or the finished uint8 pixels."""

    decodes_on_device = True
    selection: Selection

    def __init__(self, job: Job, selection: Selection, recipe: Recipe, options: Options) -> None:
        super().__init__(job.dataset, options, selection)
        self.selection = selection
        self.collate = list
        self._batched = False
        self.draws = False
        self._recipe = recipe
        self._decoder = DECODERS[options.decoder](recipe.as_bytes())

    def sample(self, index: int, seed: int) -> _Encoded | np.ndarray:
        item = self.selection[index]
        name, data = item.name, item.read()
        return self._for_device(name, data, seed) or self.on_cpu(name, data, seed)

    def name(self, index: int) -> str:
        return self.selection[index].name

    def on_cpu(self, name: str, data: bytes, seed: int) -> np.ndarray:
        out = np.empty(self._recipe.output.shape, np.uint8)
        self._decoder.render(name, data, seed, out)
        return out

    def _for_device(self, name: str, data: bytes, seed: int) -> _Encoded | None:
        header = jpeg_header.read_header(data)
        if not header or not (orientation := plain_orientation(header, data, exif=self._recipe.decode.exif)):
            return None
        size = (header.width, header.height) if orientation > 4 else (header.height, header.width)
        rows, columns, _ = layout = lay_out(self._recipe, seed, *size)
        pixels = size[0] * size[1]
        if (
            pixels > MAX_PIXELS
            or max(rows.shrink, columns.shrink) > MAX_SHRINK
            or is_strip(rows, columns, self._recipe.resize.size)
            or (file := gpu_jpeg.prepare(data, header)) is None
        ):
            return None
        return _Encoded(name, seed, file, data, pixels, orientation, layout)


class Decoding:
    """The mover's part."""

    def __init__(self, recipe: Recipe, reading: Reading) -> None:
        self._recipe = recipe
        self._reading = reading
        self._normalise = Normaliser(recipe.normalise)
        self._blend: bool | None = None

    def finish(self, loaded: Loaded, stream: HostStream) -> Loaded:
        if self._blend is None:
            self._blend = gpu_jpeg.repeats_colour(stream.device)
        output, samples = self._recipe.output, loaded.data
        labels = stream.upload(torch.from_numpy(self._reading.selection.labels(loaded.indices)))
        canvas = labels.new_full((len(samples), *output.shape), PADDING, dtype=torch.float32)
        from_cpu = {at: sample for at, sample in enumerate(samples) if not isinstance(sample, _Encoded)}
        failed = {}
        for at, image in _decoded(samples, stream.device):
            sample = samples[at]
            if image is not None:
                image = image[None].to(torch.float32, memory_format=torch.contiguous_format)
                image = gpu_jpeg.blend_colour(image, sample.file.cell) if self._blend else image
                _place(image, sample, self._recipe.resize.interpolation, canvas[at])
                continue
            try:
                from_cpu[at] = self._reading.on_cpu(sample.name, sample.data, sample.seed)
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
        return loaded._replace(data=(self._normalise(pixels, stream), labels))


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


def _place(image: torch.Tensor, sample: _Encoded, mode: str, out: torch.Tensor) -> None:
    """Resize as Pillow does: across, to whole levels, then down. Nothing here waits for the device."""
    rows, columns, flip = sample.layout
    if sample.orientation > 4:
        image = image.transpose(2, 3)
    if sample.orientation in _MIRRORS:
        image = image.flip(_MIRRORS[sample.orientation])
    image = image[:, :, int(rows.start) : int(rows.stop), int(columns.start) : int(columns.stop)].contiguous()
    image = _to_levels(interpolate(image, (image.shape[2], columns.resized), mode=mode, antialias=True))
    image = interpolate(image, (rows.resized, columns.resized), mode=mode, antialias=True)[0]
    top, left = max(0, rows.offset), max(0, columns.offset)
    image = image[
        :, top - rows.offset : out.shape[1] - rows.offset, left - columns.offset : out.shape[2] - columns.offset
    ]
    if flip:
        image, left = image.flip(2), out.shape[2] - left - image.shape[2]
    out[:, top : top + image.shape[1], left : left + image.shape[2]] = image


def _to_levels(values: torch.Tensor) -> torch.Tensor:
    return values.add_(0.5).floor_().clamp_(0, 255)  # Pillow rounds halves up, and round_() would go to even


def _without(loaded: Loaded, failed: dict[int, Skipped]) -> Loaded:
    """`failed` counts among the samples that were read, and `bad` among all that the task asked for."""
    positions = [at for at in range(len(loaded.indices) + len(loaded.bad)) if at not in loaded.bad]
    bad = loaded.bad | {positions[at]: skipped for at, skipped in failed.items()}
    return Loaded(
        [index for at, index in enumerate(loaded.indices) if at not in failed], None, dict(sorted(bad.items()))
    )
