"""A made-up image that is the same in every release. A model's features for it show how that model now behaves."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from PIL import Image

BLOCKS = 14  # along each axis
PICTURE_SHAPE = 96, 128, 3


def tensor(shape: tuple[int, ...], dtype: torch.dtype, transform: Callable[[Image.Image], Any] | None) -> torch.Tensor:
    """A batch of one. The user's transform makes it if it can, so that a change to the transform shows too."""
    if transform is not None:
        with suppress(Exception):  # it may need what only the user's pictures have, such as a face
            made = transform(Image.fromarray(_levels(PICTURE_SHAPE)))
            if (tuple(made.shape), made.dtype) == (shape, dtype):
                return torch.as_tensor(made)[None]
    return _plain(shape, dtype)


@lru_cache(2)
def _plain(shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    levels = _levels(shape)
    return torch.from_numpy(levels / np.float32(256) if dtype.is_floating_point else levels).to(dtype)[None]


def _levels(shape: tuple[int, ...]) -> np.ndarray:
    counts = [min(side, BLOCKS) for side in shape]
    blocks = np.random.RandomState(0).randint(0, 256, counts, np.uint8)  # RandomState's stream is frozen
    return blocks[np.ix_(*(np.arange(side) * count // side for side, count in zip(shape, counts, strict=True)))]
