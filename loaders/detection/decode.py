"""Decode a file and resize it to fit the output, as Ultralytics does before any augmentation."""

from __future__ import annotations

import math

import cv2

from ..codecs import pictures
from ..pipeline.preprocess import Preprocess
from ..sources.source import Item
from ..stores.pixel_store import PixelStore, Stored


class Pictures:
    """Upright RGB pixels, [h, w, 3] and as large as fits the output. All decoders give the same."""

    def __init__(self, preprocess: Preprocess, decoder: str) -> None:
        self._preprocess = preprocess
        self._decoder = decoder
        self._decode = preprocess._decode_with()
        self.store: PixelStore | None = None

    def get(self, item: Item) -> Stored:
        if self.store:
            return self.store.fetch(next(self.store.look_up([item])), self.decode)
        return self.decode(item.name, item.read())

    def decode(self, name: str, data: bytes) -> Stored:
        pixels = pictures.upright_pixels(name, data, self._decoder, self._decode)
        shape = pixels.shape[0], pixels.shape[1]
        method = cv2.INTER_CUBIC if self._preprocess.interpolation == "bicubic" else cv2.INTER_LINEAR
        # At an equal size this is a copy, which is needed: the decoder reuses its buffer.
        return Stored(cv2.resize(pixels, fitted(shape, self._preprocess.size)[::-1], interpolation=method), shape)


def fitted(shape: tuple[int, int], size: tuple[int, int]) -> tuple[int, int]:
    """Sides are rounded up, as in Ultralytics' data sets."""
    ratio = min(size[0] / shape[0], size[1] / shape[1])
    return min(math.ceil(shape[0] * ratio), size[0]), min(math.ceil(shape[1] * ratio), size[1])
