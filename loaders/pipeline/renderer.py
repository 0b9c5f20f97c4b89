"""Run a pipeline on a source's items."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from .. import native
from ..codecs import any_format, pictures
from ..codecs.options import Decode
from ..contracts import Progress, as_array
from ..draws import Draws
from ..errors import BadImageError, Skipped, skipped_for
from ..sources import local
from ..sources.read_ahead import drop_download
from ..sources.source import Item
from .image_type import PILLOW
from .lazy_image import LazyImage, Patch, outputs_for, values, write, write_patches
from .operations import Program, Size
from .pipeline import Pipeline
from .source_image import SourceImage, pillow_opens, upright

Bad = dict[int, Skipped]  # by position

# Bytes of the files plus their pixels, in one call. A larger image has a call to itself, so an error can name it.
MAX_WORK = 8 << 20
MAX_SIZES = 4096  # whose programs are kept; a few sizes make up most of any data set


class _Recorded(NamedTuple):
    programs: tuple[Program, ...]
    patches: Sequence[Sequence[Patch]]  # of each view


class Renderer:
    """It reads files as an ImageDataset does. Safe to share between threads and to pickle.

    A bad image raises BadImageError.
    """

    def __init__(self, pipeline: Pipeline, decode: Decode, decoder: str, *, has_views: bool = False) -> None:
        self.pipeline = pipeline
        self.decode = decode
        self.decoder = decoder if native.kernel else "pillow"
        self.has_views = has_views
        self.in_pillow = self.decoder == "pillow" and not pipeline.has_originals
        self._by_size: dict[Size, _Recorded] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_by_size": {}}

    def tensor(self, item: Item, draws: Draws) -> Any:
        """What the transform gives."""
        (source,) = self._sources([item])
        try:
            views = values(self.pipeline.record(source(), draws))
        except BadImageError:
            drop_download(item)
            raise
        return views if self.has_views else views[0]

    def fill(
        self, items: Sequence[Item], draws: Sequence[Draws], outputs: Sequence[np.ndarray], progress: Progress
    ) -> Bad:
        """Item n goes to place n of each of the pipeline's outputs. Bad ones are returned, not raised.

        It reads and draws for several, and then runs them in one call, which keeps the time under the GIL small.
        """
        bad: Bad = {}
        waiting: dict[int, tuple[SourceImage, _Recorded]] = {}
        work = 0
        for at, open_source in enumerate(self._sources(items)):
            progress(at)
            try:
                source = open_source()
                if not (recorded := self._record(source, draws[at], at, outputs)):
                    continue
            except BadImageError as error:
                bad[at] = skipped_for(error)
                continue
            own_work = source.size[0] * source.size[1] + (len(source.picture.data) if source.picture else 0)
            if waiting and work + own_work > MAX_WORK:
                bad |= self._write_all(waiting, outputs, progress)
                waiting, work = {}, 0
            waiting[at], work = (source, recorded), work + own_work
        if waiting:
            bad |= self._write_all(waiting, outputs, progress)
        for at in bad:
            drop_download(items[at])
        return dict(sorted(bad.items()))

    def open(self, name: str, data: bytes) -> SourceImage:
        open_image = partial(self._open_in_pillow, name, data)
        found = pictures.inspect(data, self.decoder, exif=self.decode.exif, drops_alpha=self._drops_alpha)
        if found and self._takes(found.size):
            return SourceImage.of_picture(found, open_image, may_reduce=self.decode.draft)
        source = SourceImage.of_value(open_image(), None if self.pipeline.has_originals else PILLOW)
        source.in_pillow = self.in_pillow
        return source

    def _open_in_pillow(self, name: str, data: bytes) -> Image.Image:
        return any_format.decode(name, data, self.decode, self.decoder)

    @property
    def _drops_alpha(self) -> bool:
        return self.decode.alpha == "drop"

    def _takes(self, size: Size) -> bool:
        """Whether `_open_in_pillow` would take an image of this size without a word."""
        return True

    def _sources(self, items: Sequence[Item]) -> Iterable[Callable[[], SourceImage]]:
        """Each must be called once, in turn."""
        files = local.read_together(items)
        return (partial(self._read, item, files) for item in items)

    def _read(self, item: Item, files: Iterator[bytes | None]) -> SourceImage:
        return self.open(item.name, item.read() if (data := next(files)) is None else data)

    def _record(self, source: SourceImage, draws: Draws, at: int, outputs: Sequence[np.ndarray]) -> _Recorded | None:
        """None for an image that cannot wait for others, and has been written at once."""
        if source.image_type and source.can_wait and (known := self._by_size.get(source.size)):
            return known
        views = self.pipeline.record(source, draws)
        if any(view.source is not source for view in views):
            _write_each(at, views, self.pipeline, outputs)
        elif not source.can_wait:
            write(at, views, outputs)
        else:
            recorded = _Recorded(tuple(view.program for view in views), [view.patches for view in views])
            if not self.pipeline.draws and len(self._by_size) < MAX_SIZES:
                self._by_size[source.size] = recorded
            return recorded
        return None

    def _write_all(
        self, waiting: dict[int, tuple[SourceImage, _Recorded]], outputs: Sequence[np.ndarray], progress: Progress
    ) -> Bad:
        bad, targets = {}, outputs_for([end.image_type for end in self.pipeline.ends], outputs)
        requests = {}
        for at, (source, recorded) in waiting.items():
            try:
                requests[at] = source.request(at, recorded.programs)
            except BadImageError as error:
                bad[at] = skipped_for(error)
        progress(max(waiting, key=lambda at: waiting[at][0].size))  # the likeliest to be slow
        for at, done in zip(requests, native.kernel.run(tuple(requests.values()), targets), strict=True):
            source, recorded = waiting[at]
            if not done:
                progress(at)
                try:
                    source.run(at, recorded.programs, targets, was_declined=True)
                except BadImageError as error:
                    bad[at] = skipped_for(error)
            if any(recorded.patches):
                write_patches(at, recorded.patches, outputs)
        return bad


class PillowRenderer(Renderer):
    """For other libraries' data sets, which start from `Image.open(file).convert("RGB")`."""

    _drops_alpha = True

    def _open_in_pillow(self, name: str, data: bytes) -> Image.Image:
        try:
            image = Image.open(io.BytesIO(data)).convert("RGB")
        except Exception as error:  # Pillow's plugins raise many types for damaged data
            raise BadImageError(name, str(error) or "it is damaged") from error
        return upright(image) if self.decode.exif else image

    def _takes(self, size: Size) -> bool:
        return pillow_opens(size)


def fill_in_runs(
    renderers: Sequence[Renderer],
    items: Sequence[Item],
    draws: Sequence[Draws],
    outputs: Sequence[np.ndarray],
    progress: Progress,
) -> Bad:
    """Each item by its own renderer. Neighbours that share one go to it together."""
    bad: Bad = {}
    start = 0
    for renderer, run in groupby(renderers):
        here = slice(start, start + len(list(run)))
        told = (lambda at, start=start: progress(start + at)) if start else progress
        found = renderer.fill(items[here], draws[here], [each[here] for each in outputs], told)
        bad.update((start + at, skipped) for at, skipped in found.items())
        start = here.stop
    return bad


def _write_each(at: int, views: Sequence[LazyImage], pipeline: Pipeline, outputs: Sequence[np.ndarray]) -> None:
    """For an image of a size that some step left to the original."""
    for view, end, output in zip(views, pipeline.ends, outputs, strict=True):
        if view.image_type:
            write(at, [view], [output])
            continue
        found = as_array(view.value().as_subclass(torch.Tensor))
        if found.dtype != output.dtype:  # a device will make these values again
            assert end.image_type
            tables = np.frombuffer(end.image_type.levels.table, found.dtype).reshape(3, 256)
            orders = tables.argsort()
            found = np.stack(
                [
                    order[table[order].searchsorted(plane)]
                    for table, order, plane in zip(tables, orders, found, strict=True)
                ]
            )
        output[at] = found
