"""Our own JPEG decoder, which gives exactly libjpeg-turbo's bytes. All that it declines goes the way of `turbo`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from .. import native
from ..contracts import Progress
from ..errors import BadImageError, skipped_for
from ..sources.source import Item
from ..pipeline.recipe import Recipe
from . import any_format, jpeg_header
from .decoder import Bad
from .placement import Placement, place
from .resize import Request
from .turbo import TurboDecoder, plain_orientation, reused_pixels

Shape = tuple[int, int, int]  # a picture's height and width as it is stored, and its orientation

MAX_PLACEMENTS = 4096  # a few sizes make up most of any data set
# Bytes of the files plus their pixels, in one call. A larger picture has a call to itself, so an error can name it.
MAX_WORK = 8 << 20


class NativeDecoder(TurboDecoder):
    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self._placements: dict[Shape, Placement] = {}
        self._kernel_draws = recipe.crop is not None and not recipe.decode.draft

    def decode(self, name: str, data: bytes) -> np.ndarray:
        stored = inspect(data, self.recipe.decode.exif)
        pixels = _decode(data, stored) if stored and stored[2] == 1 else None
        return super().decode(name, data) if pixels is None else pixels

    def unpack(self, name: str, data: bytes) -> object:
        return takes(data) or super().unpack(name, data)

    def render(self, name: str, data: bytes, seed: int, out: np.ndarray) -> tuple[int, int]:
        if stored := inspect(data, self.recipe.decode.exif):
            placed = self._place(stored, seed)
            if not placed.transpose_pixels:
                if self._resizer.decode_and_resize([(0, data, placed)], out[None])[0]:
                    return placed.size
            elif (pixels := _decode(data, stored, placed.factor)) is not None:
                return self._resize(pixels, placed, out)
        return super().render(name, data, seed, out)

    def fill_all(self, items: Sequence[Item], seeds: Sequence[int], images: np.ndarray, progress: Progress) -> Bad:
        """Reads several files, and then decodes them in one call, which keeps the time under the GIL small."""
        bad: Bad = {}
        requests: list[Request] = []
        waiting_work, as_turbo = 0, super().render

        def alone(render: Callable[..., object], at: int, data: bytes) -> None:
            progress(at)
            try:
                render(items[at].name, data, seeds[at], images[at])
            except BadImageError as error:
                bad[at] = skipped_for(error)

        def decode_waiting() -> None:
            progress(max(requests, key=lambda request: len(request[1]))[0])  # the likeliest to be slow
            for (at, data, _), done in zip(requests, self._resizer.decode_and_resize(requests, images), strict=True):
                if not done:
                    alone(as_turbo, at, data)
            requests.clear()

        for at, item in enumerate(items):
            progress(at)
            try:
                data = item.read()
            except BadImageError as error:
                bad[at] = skipped_for(error)
                continue
            stored = inspect(data, self.recipe.decode.exif)
            work = len(data) + stored[0] * stored[1] if stored else 0
            if not stored or work > MAX_WORK or (where := self._where(stored, seeds[at])) is None:
                alone(self.render, at, data)
                continue
            if (waiting_work := waiting_work + work) > MAX_WORK:
                decode_waiting()
                waiting_work = work
            requests.append((at, data, where))
        if requests:
            decode_waiting()
        return dict(sorted(bad.items()))

    def _where(self, stored: Shape, seed: int) -> Placement | int | None:
        """The last part of a Request; None unless the kernel can do all the work."""
        if self._kernel_draws and stored[2] == 1:
            return seed
        placed = self._place(stored, seed)
        return None if placed.transpose_pixels else placed

    def _place(self, stored: Shape, seed: int) -> Placement:
        if placed := self._placements.get(stored):
            return placed
        placed = place(self.recipe, seed, *stored, self.recipe.decode.draft)
        if not self.recipe.random and len(self._placements) < MAX_PLACEMENTS:
            self._placements[stored] = placed
        return placed


def takes(data: bytes) -> bool:
    """Whether our decoder does the work for this file. Finding out costs a decode."""
    return inspect(data, False) is not None and native.kernel.decode_jpeg(data, 1, None)


def inspect(data: bytes, exif: bool) -> Shape | None:
    """None for a file whose header already shows that it is not for our decoder."""
    header = native.kernel.jpeg_header(data) if native.decodes_jpeg else None
    if header is None:
        return None
    height, width, has_metadata = header
    if height * width > any_format.MAX_PIXELS:
        return None
    if not (exif and has_metadata):
        return height, width, 1
    markers = jpeg_header.read_header(data)
    orientation = markers and plain_orientation(markers, data, exif=True)
    return (height, width, orientation) if orientation else None


def _decode(data: bytes, stored: Shape, factor: int = 1) -> np.ndarray | None:
    pixels = reused_pixels(-(-stored[0] // factor), -(-stored[1] // factor))
    return pixels if native.kernel.decode_jpeg(data, factor, pixels) else None
