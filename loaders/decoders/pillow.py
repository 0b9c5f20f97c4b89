"""The reference: Pillow and torchvision's transforms, as most training code uses them."""

from __future__ import annotations

import numpy as np
import torch
from PIL import Image
from torchvision.transforms.functional import pil_to_tensor

from ..transforms.augment import Augment
from ..transforms.geometry import Layout, Span, lay_out
from ..transforms.normalise import as_array, normalise
from ..transforms.preprocess import PADDING, Preprocess
from . import any_format


class PillowDecoder:
    """Always decodes at full size, whatever `draft` allows."""

    def __init__(self, preprocess: Preprocess, augment: Augment | None = None) -> None:
        self.preprocess = preprocess
        self.augment = augment

    def tensor(self, path: str, seed: int) -> torch.Tensor:
        image = any_format.decode(path, any_format.read(path), exif=self.preprocess.exif)
        layout = lay_out(self.preprocess, self.augment, seed, image.height, image.width)
        return normalise(pil_to_tensor(resize(image, layout, self.preprocess)).contiguous(), self.preprocess)

    def fill(self, path: str, seed: int, out: np.ndarray) -> None:
        out[...] = as_array(self.tensor(path, seed))


def resize(image: Image.Image, layout: Layout, preprocess: Preprocess) -> Image.Image:
    rows, columns, flip = layout
    height, width = preprocess.size
    method = Image.Resampling[preprocess.interpolation.upper()]
    if (columns.start, rows.start, columns.stop, rows.stop) != (0, 0, *image.size):
        image = _crop(image, rows, columns)
    if is_strip(rows, columns, preprocess.size):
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
