"""The reference: Pillow and torchvision's transforms, as most training code uses them."""

from __future__ import annotations

import numpy as np
import torch
from PIL import Image
from torchvision.transforms.functional import pil_to_tensor

from ..contracts import as_array
from ..sources.source import Item
from ..pipeline.geometry import Layout, Span, lay_out
from ..pipeline.levels import normalise
from ..pipeline.preprocess import PADDING
from .options import Resize
from . import any_format
from .decoder import Decoder


class PillowDecoder(Decoder):
    """Always decodes at full size, whatever `draft` allows."""

    cached_as = "pillow"

    def decode(self, name: str, data: bytes) -> np.ndarray:
        return np.asarray(self.unpack(name, data))

    def unpack(self, name: str, data: bytes) -> Image.Image:
        return any_format.decode(name, data, self.recipe.decode)

    def render(self, name: str, data: bytes, seed: int, out: np.ndarray) -> tuple[int, int]:
        image = self.unpack(name, data)
        out[...] = as_array(self._transform(image, seed))
        return image.height, image.width

    def tensor(self, item: Item, seed: int) -> torch.Tensor:
        return self._transform(self.unpack(item.name, item.read()), seed)

    def _transform(self, image: Image.Image, seed: int) -> torch.Tensor:
        resized = resize(image, lay_out(self.recipe, seed, image.height, image.width), self.recipe.resize)
        return normalise(pil_to_tensor(resized).contiguous(), self.recipe.normalise)


def resize(image: Image.Image, layout: Layout, step: Resize) -> Image.Image:
    rows, columns, flip = layout
    height, width = step.size
    method = Image.Resampling[step.interpolation.upper()]
    if (columns.start, rows.start, columns.stop, rows.stop) != (0, 0, *image.size):
        image = _crop(image, rows, columns)
    if is_strip(rows, columns, step.size):
        (top, bottom), (left, right) = _visible(rows, height), _visible(columns, width)
        image = image.resize((width, height), method, (left, top, right, bottom))
    else:
        image = image.resize((columns.resized, rows.resized), method)
        if image.size != (width, height):
            canvas = Image.new("RGB", (width, height), (PADDING,) * 3)
            canvas.paste(image, (columns.offset, rows.offset))
            image = canvas
    return image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if flip else image


def is_strip(rows: Span, columns: Span, size: tuple[int, ...]) -> bool:
    """Whether the output shows only the centre of a thin strip. Enlarging all of it could take gigabytes."""
    return rows.resized * columns.resized > 16 * size[0] * size[1]


def _crop(image: Image.Image, rows: Span, columns: Span) -> Image.Image:
    """`Image.crop` without its pixel limit, which is below some cameras' photos."""
    part = Image.new("RGB", (round(columns.stop - columns.start), round(rows.stop - rows.start)), None)
    part.paste(image, (-round(columns.start), -round(rows.start)))
    return part


def _visible(span: Span, outputs: int) -> tuple[float, float]:
    return -span.offset * span.shrink, min((outputs - span.offset) * span.shrink, span.stop)
