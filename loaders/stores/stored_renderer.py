"""Run a compiled transform from stored pixels: those from before its first random step."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from ..pipeline.source_image import SourceImage
from ..pipeline.renderer import Renderer
from ..codecs.any_format import UPRIGHT
from ..errors import BadImageError
from ..sources.source import Item, Source
from .pixel_store import Lookup, OpenStore, Stored

MEASURED_IMAGES = 16  # to estimate the store's size from, where each picture keeps its own
_USUAL = UPRIGHT.fingerprint


class StoredRenderer(Renderer):
    """Pictures are stored as [H, W, 3]. The batches are exactly those that the renderer gives without a store."""

    def __init__(self, renderer: Renderer, source: Source, images: int, open_store: OpenStore) -> None:
        self._kept, rest = renderer.pipeline.split()
        super().__init__(rest, renderer.decode, has_views=renderer.has_views)
        names = [line.name for line in self._kept.lines[0] if not line.is_group]
        title = f"{', '.join(names) or 'whole pictures'}, compiled as {self._kept.fingerprint}"
        title += "".join(f", {name}={value}" for name, value in self.decode.fingerprint if (name, value) not in _USUAL)
        self.store = open_store(title, images * self._usual_bytes(source))

    def _origins(self, items: Sequence[Item]) -> Iterable[Callable[[], SourceImage]]:
        return (partial(self._fetch, lookup) for lookup in self.store.look_up(items))

    def _fetch(self, lookup: Lookup) -> SourceImage:
        form = self.pipeline.start.form
        assert form
        return SourceImage.of_pixels(self.store.fetch(lookup, self._render).pixels, form)

    def _render(self, name: str, data: bytes) -> Stored:
        origin = SourceImage.of_decoded(name, data, self.decode)
        (picture,) = self._kept.draw(origin, 0)
        if picture.form is None:
            raise BadImageError(name, "it is too large for pixel-cache. Begin the transform with a Resize")
        return Stored(picture.pixels(), origin.size)

    def _usual_bytes(self, source: Source) -> int:
        if size := self.pipeline.start.size:
            return 3 * size[0] * size[1]
        found, count = [], len(source.names)
        for index in range(0, count, count // MEASURED_IMAGES + 1):
            with suppress(BadImageError):
                found.append(self._render(source[index].name, source[index].read()).pixels.nbytes)
        return int(np.median(found)) if found else 0
