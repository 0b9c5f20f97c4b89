"""Decode each image once, and afterwards run only the rest of its pipeline on what was stored."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .. import native
from ..codecs.any_format import UPRIGHT
from ..draws import SeededDraws
from ..errors import BadImageError
from ..pipeline.image_type import PILLOW
from ..pipeline.preprocess import Preprocess, height_and_width
from ..pipeline.readers.preprocess import pipeline_of
from ..pipeline.renderer import Renderer
from ..pipeline.source_image import SourceImage
from ..sources.source import Item, Source
from . import keys
from .pixel_store import Lookup, OpenStore, Stored

MEASURED_IMAGES = 16  # to estimate the store's size from, where each image keeps its own
_USUAL = UPRIGHT.fingerprint


class StoredRenderer(Renderer):
    """It stores the pixels from before the first random step: a Preprocess's as [3, H, W], and others as [H, W, 3].

    Augment's crops are the exception. They are cut from a stretched copy of the image, and so are approximate.
    """

    def __init__(
        self,
        renderer: Renderer,
        dataset: Any,
        images: int,
        stored_size: int | Sequence[int] | None,
        open_store: OpenStore,
    ) -> None:
        preprocess, (kept, rest) = dataset.preprocess, renderer.pipeline.split()
        self._is_stretched = bool(preprocess and dataset.augment and dataset.augment.crop_scale)
        self._in_planes = bool(preprocess) and not self._is_stretched
        if self._is_stretched:
            preprocess = _stretching(preprocess, stored_size)
            kept, rest = pipeline_of(preprocess), renderer.pipeline
        if preprocess:
            words = keys.pixel_words(preprocess, **{"fit": "for approximate crops"} if self._is_stretched else {})
            title = f"{words}, {keys.decoder_name(renderer.decoder)}"
        elif stored_size is not None:
            raise ValueError(
                "stored_size is for a Preprocess. A compiled transform is stored as it stands before its first random "
                "step, so begin it with a Resize to store smaller images."
            )
        else:
            names = [info.name for info in kept.infos[0] if not info.is_group]
            title = f"{', '.join(names) or 'whole images'}, compiled as {kept.fingerprint}"
            title += "".join(
                f", {name}={value}" for name, value in renderer.decode.fingerprint if (name, value) not in _USUAL
            )
        super().__init__(rest, renderer.decode, renderer.decoder, has_views=renderer.has_views)
        self.in_pillow = not native.kernel and self.in_pillow
        self._kept, self._open = kept, renderer.open
        self._start = (None if preprocess else rest.start.image_type) or PILLOW
        self.store = open_store(title, images * self._usual_bytes(dataset._source))

    def _sources(self, items: Sequence[Item]) -> Iterable[Callable[[], SourceImage]]:
        return (partial(self._fetch, lookup) for lookup in self.store.look_up(items))

    def _fetch(self, lookup: Lookup) -> SourceImage:
        pixels, size = self.store.fetch(lookup, self._render)
        source = SourceImage.of_pixels(
            pixels.transpose(1, 2, 0) if self._in_planes else pixels, self._start, size if self._is_stretched else None
        )
        source.in_pillow = self.in_pillow
        return source

    def _render(self, name: str, data: bytes) -> Stored:
        source = self._open(name, data)
        (image,) = self._kept.record(source, SeededDraws(0))
        if image.image_type is None:
            raise BadImageError(name, "it is too large for pixel-cache. Begin the transform with a Resize")
        return Stored(image.pixels(in_planes=self._in_planes), source.size)

    def _usual_bytes(self, source: Source) -> int:
        if size := self._kept.ends[0].size:
            return 3 * size[0] * size[1]
        found, count = [], len(source.names)
        for index in range(0, count, count // MEASURED_IMAGES + 1):
            with suppress(BadImageError):
                found.append(self._render(source[index].name, source[index].read()).pixels.nbytes)
        return int(np.median(found)) if found else 0


def _stretching(preprocess: Preprocess, stored_size: int | Sequence[int] | None) -> Preprocess:
    if stored_size is None:
        raise ValueError(
            "Random crops from stored pixels are approximate. To accept that, pass stored_size=, "
            f"such as {max(preprocess.size) * 3 // 2}; or use threads."
        )
    return replace(preprocess, size=height_and_width("stored_size", stored_size), fit="stretch", crop_fraction=1.0)
