"""Run a compiled transform on a source's items."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image

from .. import native
from ..contracts import Progress, as_array
from ..codecs.decoder import Bad
from ..codecs.native import MAX_WORK
from ..errors import BadImageError, skipped_for
from ..sources.source import Item
from ..codecs.options import Decode
from .source_image import SourceImage
from .lazy_image import LazyImage, for_kernel, write
from .pipeline import Pipeline


class Renderer:
    """It reads files as an ImageDataset does. Safe to share between threads and to pickle.

    A bad image raises BadImageError.
    """

    def __init__(self, pipeline: Pipeline, decode: Decode, *, has_views: bool) -> None:
        self.decode = decode
        self.pipeline = pipeline
        self.has_views = has_views

    def tensor(self, item: Item, seed: int) -> Any:
        """What the transform gives."""
        (origin,) = self._origins([item])
        views = self.pipeline.run(origin(), seed)
        return views if self.has_views else views[0]

    def fill_all(
        self, items: Sequence[Item], seeds: Sequence[int], outputs: Sequence[np.ndarray], progress: Progress
    ) -> Bad:
        """Item n goes to place n of each of the pipeline's outputs. Bad ones are returned, not raised.

        It reads and draws for several, and then runs them in one call, which keeps the time under the GIL small.
        """
        bad: Bad = {}
        waiting: dict[int, list[LazyImage]] = {}
        work = 0
        for at, open_origin in enumerate(self._origins(items)):
            progress(at)
            try:
                origin = open_origin()
                views = self.pipeline.draw(origin, seeds[at])
                if any(view.origin is not origin for view in views):
                    _write_each(at, views, [end.form for end in self.pipeline.ends], outputs)
                    continue
            except BadImageError as error:
                bad[at] = skipped_for(error)
                continue
            own_work = origin.size[0] * origin.size[1] + len(origin.jpeg or b"")
            if waiting and work + own_work > MAX_WORK:
                bad |= self._write_all(waiting, outputs, progress)
                waiting, work = {}, 0
            waiting[at], work = views, work + own_work
        if waiting:
            bad |= self._write_all(waiting, outputs, progress)
        return dict(sorted(bad.items()))

    def _origins(self, items: Sequence[Item]) -> Iterable[Callable[[], SourceImage]]:
        return (partial(self._read, item) for item in items)

    def _read(self, item: Item) -> SourceImage:
        return SourceImage.of_decoded(item.name, item.read(), self.decode)

    def _write_all(self, waiting: dict[int, list[LazyImage]], outputs: Sequence[np.ndarray], progress: Progress) -> Bad:
        bad = {}
        requests = tuple(
            (at, views[0].origin.for_kernel(), tuple(view.program for view in views)) for at, views in waiting.items()
        )
        progress(max(waiting, key=lambda at: waiting[at][0].origin.size))  # the likeliest to be slow
        forms = [view.form for view in next(iter(waiting.values()))]
        for (at, views), done in zip(
            waiting.items(), native.kernel.run_steps(requests, for_kernel(forms, outputs)), strict=True
        ):
            if not done:
                progress(at)
                try:
                    write(at, views, outputs)
                except BadImageError as error:
                    bad[at] = skipped_for(error)
        return bad


class PillowRenderer(Renderer):
    """For other libraries' data sets, which start from `Image.open(file).convert("RGB")`."""

    def _read(self, item: Item) -> SourceImage:
        data = item.read()

        def open_image() -> Image.Image:
            try:
                return Image.open(io.BytesIO(data)).convert("RGB")
            except Exception as error:  # Pillow's plugins raise many types for damaged data
                raise BadImageError(item.name, str(error) or "it is damaged") from error

        return SourceImage.of_converted(data, open_image, exif=self.decode.exif)


def _write_each(at: int, views: Sequence[LazyImage], forms: Sequence[Any], outputs: Sequence[np.ndarray]) -> None:
    """For a picture of a size that some step left to the original."""
    for view, form, output in zip(views, forms, outputs, strict=True):
        if view.form:
            write(at, [view], [output])
            continue
        values = view.value().as_subclass(torch.Tensor)
        if output.dtype == np.uint8 and values.is_floating_point():  # a device will make these values again
            scale, shift = values.new_tensor([form.levels.scale, form.levels.shift]).view(2, 3, 1, 1)
            values = ((values - shift) / scale).round()
        output[at] = as_array(values)
