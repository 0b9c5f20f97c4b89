"""Sources of pixels: each turns a file into one preprocessed [3, H, W] image."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from functools import lru_cache
from typing import Protocol

import numpy as np
import torch

from ..transforms.augment import Augment
from ..transforms.preprocess import Preprocess
from .pillow import PillowDecoder
from .turbo import TurboDecoder


class Decoder(Protocol):
    """Safe to share between threads and to pickle. Both methods raise BadImageError; `seed` drives augmentation."""

    def tensor(self, path: str, seed: int) -> torch.Tensor: ...

    def fill(self, path: str, seed: int, out: np.ndarray) -> None:
        """Write the image into `out`, an array as `levels.as_array` gives."""


DECODERS: dict[str, Callable[[Preprocess, Augment | None], Decoder]] = {"pillow": PillowDecoder, "turbo": TurboDecoder}

# The loader's choice, for an ImageDataset that is reached through a wrapper such as Subset.
chosen: ContextVar[str] = ContextVar("chosen", default="pillow")


@lru_cache(maxsize=32)
def decoder_for(name: str, preprocess: Preprocess, augment: Augment | None) -> Decoder:
    return DECODERS[name](preprocess, augment)
