"""NVIDIA DALI: its own reading, decoding, antialiased resize and fused normalisation, on the CPU or the GPU."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from nvidia.dali import fn, pipeline_def, types

from loaders import ImageDataset, Preprocess
from loaders.internals import PADDING, size_with_margin

FILTERS = {"bilinear": types.INTERP_TRIANGULAR, "bicubic": types.INTERP_CUBIC}
MODES = {"stretch": "stretch", "crop": "not_smaller", "letterbox": "not_larger"}


class Dali:
    """DALI's file reader runs on into the next epoch, before its clock has started, so paths are fed by the epoch."""

    def __init__(
        self, dataset: ImageDataset, *, batch_size: int, num_workers: int, device: torch.device, gpu: bool
    ) -> None:
        assert dataset.preprocess
        self._dtype = dataset.preprocess.dtype
        self._pipeline = _graph(
            batches_of(dataset, batch_size),
            dataset.preprocess,
            gpu,
            batch_size=batch_size,
            num_threads=max(1, num_workers),
            device_id=device.index if gpu else None,
            exec_dynamic=True,  # outputs can then be taken without a copy
        )
        self._pipeline.build()

    def __iter__(self) -> Iterator[torch.Tensor]:
        return (images.to(self._dtype) for (images,) in epoch(self._pipeline))


on_cpu, on_gpu = partial(Dali, gpu=False), partial(Dali, gpu=True)


def batches_of(dataset: ImageDataset, batch_size: int) -> list[list[np.ndarray]]:
    paths = [np.frombuffer(path.encode(errors="surrogateescape"), np.uint8) for path in dataset.paths]
    return [paths[at : at + batch_size] for at in range(0, len(paths), batch_size)]


def read(batches: list[list[np.ndarray]]) -> Any:
    return fn.io.file.read(fn.external_source(batches, cycle="raise", dtype=types.UINT8))


def epoch(pipeline: Any) -> Iterator[list[torch.Tensor]]:
    while True:
        try:
            outputs = pipeline.run()
        except StopIteration:
            pipeline.reset()
            return
        yield [torch.from_dlpack(output.as_tensor()) for output in outputs]


@pipeline_def
def _graph(batches: list[list[np.ndarray]], preprocess: Preprocess, gpu: bool) -> Any:
    files = read(batches)
    # Unless it is asked to, the GPU's decoder does not interpolate colour, as the CPU's and Pillow do.
    images = fn.decoders.image(
        files, device="mixed" if gpu else "cpu", output_type=types.RGB, jpeg_fancy_upsampling=gpu
    )
    images = fn.resize(
        images,
        size=size_with_margin(preprocess),
        mode=MODES[preprocess.fit],
        interp_type=FILTERS[preprocess.interpolation],
        subpixel_scale=False,
    )
    mean, std = (255 * np.array(each) for each in (preprocess.mean, preprocess.std))
    return fn.crop_mirror_normalize(
        images,
        crop=preprocess.size,
        out_of_bounds_policy="pad",
        rounding="truncate" if preprocess.fit == "letterbox" else "round",
        fill_values=((PADDING - mean) / std).tolist(),
        mean=mean.tolist(),
        std=std.tolist(),
        dtype=types.FLOAT16 if preprocess.dtype == torch.float16 else types.FLOAT,
        output_layout="CHW",
    )
