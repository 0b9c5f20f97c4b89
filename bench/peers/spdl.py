"""SPDL, shaped like its own ImageNet example: FFmpeg decodes and resizes on threads, and batches travel as bytes."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator
from functools import partial

import spdl.io
import torch
from spdl.pipeline import PipelineBuilder, PipelineFailure

from loaders import ImageDataset, Preprocess
from loaders.internals import PADDING, size_with_margin

from .normalising import Normalise


class Spdl:
    def __init__(self, dataset: ImageDataset, *, batch_size: int, num_workers: int, device: torch.device) -> None:
        assert dataset.preprocess
        logging.getLogger("spdl").setLevel(logging.WARNING if os.environ.get("LOADERBENCH_DEBUG") else logging.CRITICAL)
        threads = max(1, num_workers)
        self._threads, self._device = threads + (device.type == "cuda"), device
        self._normalise = Normalise(dataset.preprocess, batch_size, device)
        load = partial(_load, filters=_filters(dataset.preprocess))
        builder = PipelineBuilder().add_source(list(dataset.paths)).aggregate(batch_size)
        builder = builder.pipe(load, concurrency=threads, output_order="input")
        if device.type == "cuda":
            os.environ["LOCAL_RANK"] = str(device.index)  # the only way to choose its GPU
            builder = builder.pipe(spdl.io.transfer_tensor)
        self._builder = builder.add_sink(2 * threads)

    def __iter__(self) -> Iterator[torch.Tensor]:
        pipeline = self._builder.build(num_threads=self._threads, max_failures=0)
        try:
            with pipeline.auto_stop():
                for images in pipeline:
                    yield self._normalise(images.to(self._device).permute(0, 3, 1, 2))
        except PipelineFailure as error:
            raise ValueError("SPDL could not load one of the files. LOADERBENCH_DEBUG=1 shows its log.") from error


def _load(paths: list[str], filters: str) -> torch.Tensor:
    return spdl.io.to_torch(spdl.io.load_image_batch(paths, width=None, height=None, filter_desc=filters))


def _filters(preprocess: Preprocess) -> str:
    height, width = preprocess.size
    fit_height, fit_width = size_with_margin(preprocess)
    scale = f"scale=w={fit_width}:h={fit_height}:flags={preprocess.interpolation}+full_chroma_int"  # nearest to Pillow
    grey = f"0x{f'{PADDING:02x}' * 3}"
    return {
        "stretch": f"{scale},format=rgb24,crop={width}:{height}",
        "crop": f"{scale}:force_original_aspect_ratio=increase,format=rgb24,crop={width}:{height}",
        "letterbox": f"{scale}:force_original_aspect_ratio=decrease,format=rgb24,pad={width}:{height}:-1:-1:{grey}",
    }[preprocess.fit]
