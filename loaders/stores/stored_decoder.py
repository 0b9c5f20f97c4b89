"""Decode each image once, and afterwards only flip, crop and normalise what was stored."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from ..contracts import Progress, as_array
from ..codecs import DECODERS
from ..codecs.decoder import Bad, fill_each
from ..codecs.resize import Resizer
from ..options import Options
from ..sources.source import Item
from ..pipeline.geometry import draw, lay_out
from ..pipeline.preprocess import height_and_width
from ..pipeline.recipe import Recipe
from .pixel_store import Lookup, OpenStore, Stored


class StoredDecoder:
    """Finished pictures are stored as [3, H, W]. Those for random crops are stretched whole, as [H, W, 3]."""

    def __init__(self, recipe: Recipe, images: int, options: Options, open_store: OpenStore) -> None:
        self._recipe = recipe
        self._resizer = Resizer(recipe)
        resize, wording = recipe.resize, {}
        if recipe.crop:
            if options.stored_size is None:
                raise ValueError(
                    "Random crops from stored pixels are approximate. To accept that, pass stored_size=, "
                    f"such as {max(resize.size) * 3 // 2}; or use threads."
                )
            size = height_and_width("stored_size", options.stored_size)
            resize = replace(resize, size=size, fit="stretch", crop_fraction=1.0)
            wording = {"fit": "for approximate crops"}
        steps = (resize if step is recipe.resize else step for step in recipe.steps if not step.random)
        self._kept = kept = Recipe(*steps).as_bytes()
        self._decoder = DECODERS[options.decoder](kept)
        title = f"{kept.describe_pixels(**wording)}, {self._decoder.cached_as}"
        self.store = open_store(title, images * kept.output.nbytes)

    def fill_all(self, items: Sequence[Item], seeds: Sequence[int], images: np.ndarray, progress: Progress) -> Bad:
        return fill_each(self._write, self.store.look_up(items), seeds, images, progress)

    def tensor(self, item: Item, seed: int) -> torch.Tensor:
        image = self._recipe.output.empty(1)[0]
        self._write(next(self.store.look_up([item])), seed, as_array(image))
        return image

    def _write(self, lookup: Lookup, seed: int, out: np.ndarray) -> None:
        pixels, size = self.store.fetch(lookup, self._render)
        if self._recipe.crop:
            # Drawn on the picture's own size, so the crop is the one that every other loader takes.
            rows, columns, flip = lay_out(self._recipe, seed, *size)
            height, width = self._kept.resize.size
            rows, columns = rows.scaled(height / size[0], height), columns.scaled(width / size[1], width)
            self._resizer.resize(pixels, rows, columns, out[:, :, ::-1] if flip else out)
        else:
            flip = self._recipe.random and draw(self._recipe, seed, *size)[1]
            self._resizer.normalise(pixels, out[:, :, ::-1] if flip else out)

    def _render(self, name: str, data: bytes) -> Stored:
        size, crops = self._kept.resize.size, self._recipe.crop
        pixels = np.empty((*size, 3) if crops else (3, *size), np.uint8)
        return Stored(pixels, self._decoder.render(name, data, 0, pixels.transpose(2, 0, 1) if crops else pixels))
