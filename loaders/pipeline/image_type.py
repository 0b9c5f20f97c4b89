"""What a step of the original pipeline would be given. Our pixels stay bytes whatever it is."""

from __future__ import annotations

import builtins
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torchvision import tv_tensors

from ..contracts import as_array
from .levels import BYTES, SCALINGS, Formula, Levels

MAX_SIDE = 65_535  # these two are native/steps/program.h's
MAX_PIXELS = 1 << 28
TENSORS = (torch.Tensor, tv_tensors.Image)
FLOATS = (torch.float32, torch.float16, torch.bfloat16)


class ImageType(NamedTuple):
    type: type
    channels: int = 3  # or 1, for which our three planes are equal
    dtype: torch.dtype = torch.uint8
    levels: Levels = BYTES  # the value that each level stands for
    is_erased: bool = False  # it may hold values that are no level's
    mask: builtins.type | None = None  # of the mask that comes with it

    @property
    def is_tensor(self) -> bool:
        return self.type is not Image.Image

    def ramp(self) -> Any:
        """An image of this type, one pixel high, with each of the 256 levels."""
        if not self.is_tensor:
            levels = bytes(level for level in range(256) for _ in range(self.channels))
            return Image.frombytes("RGB" if self.channels == 3 else "L", (256, 1), levels)
        values = torch.frombuffer(bytearray(self.levels.table), dtype=self.dtype)
        return values.view(3, 1, 256)[: self.channels].as_subclass(self.type)


PILLOW = ImageType(Image.Image)


def fits(height: int, width: int) -> bool:
    return 0 < height <= MAX_SIDE and 0 < width <= MAX_SIDE and height * width <= MAX_PIXELS


def type_of(value: object) -> ImageType | None:
    """None unless it is an image in bytes, which is all that our steps can start from."""
    if isinstance(value, Image.Image):
        if value.mode in ("RGB", "L") and fits(value.height, value.width):
            return ImageType(Image.Image, len(value.mode))
    elif isinstance(value, torch.Tensor) and type(value) in TENSORS and value.dtype == torch.uint8:
        is_plain = value.is_cpu and value.layout == torch.strided and value.ndim == 3
        if is_plain and len(value) in (1, 3) and fits(*value.shape[1:]):
            return ImageType(type(value), len(value))
    return None


def type_of_ramp(ramp: object, formulas: Sequence[Formula] = SCALINGS) -> ImageType | None:
    """The type of what became of `ImageType.ramp`. None unless the C can write its values. `formulas` may give them."""
    if image_type := type_of(ramp):
        found, expected = (np.asarray(each) for each in (ramp, image_type.ramp()))
        unchanged = np.array_equal(found, expected)
        return image_type if unchanged else None
    if not isinstance(ramp, torch.Tensor) or type(ramp) not in TENSORS or ramp.dtype not in FLOATS:
        return None
    if ramp.shape not in ((1, 1, 256), (3, 1, 256)) or not ramp.is_cpu or ramp.requires_grad:
        return None
    table = as_array(ramp.as_subclass(torch.Tensor).expand(3, 1, 256).contiguous()).tobytes()
    formula = next((each for each in formulas if each.table(ramp.dtype) == table), None)
    return ImageType(type(ramp), len(ramp), ramp.dtype, Levels(table, formula))
