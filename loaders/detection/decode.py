"""Decode a file and resize it to fit the output, as Ultralytics does before any augmentation."""

from __future__ import annotations

import math

import cv2
import numpy as np

from ..decoders import any_format, jpeg_header, turbo
from ..stores.pixel_store import PixelStore, Stored
from ..transforms.preprocess import Preprocess


class Pictures:
    """Upright RGB pixels, [h, w, 3] and as large as fits the output. Both decoders give the same."""

    def __init__(self, preprocess: Preprocess, decoder: str) -> None:
        self.preprocess = preprocess
        self._turbo = decoder == "turbo"
        self.store: PixelStore | None = None

    def get(self, path: str) -> Stored:
        return self.store.fetch(path, self.decode) if self.store else self.decode(path, any_format.read(path))

    def decode(self, path: str, data: bytes) -> Stored:
        header, exif = jpeg_header.read_header(data), self.preprocess.exif
        pixels = None
        if self._turbo and header and turbo.plain_orientation(header, data, exif=exif) == 1:
            pixels = turbo.decode_jpeg(data, header)
        if pixels is None:
            pixels = np.asarray(any_format.decode(path, data, exif=exif))
        shape = pixels.shape[0], pixels.shape[1]
        method = cv2.INTER_CUBIC if self.preprocess.interpolation == "bicubic" else cv2.INTER_LINEAR
        # At an equal size this is a copy, which is needed: the decoder reuses its buffer.
        return Stored(cv2.resize(pixels, fitted(shape, self.preprocess.size)[::-1], interpolation=method), shape)


def fitted(shape: tuple[int, int], size: tuple[int, int]) -> tuple[int, int]:
    """Sides are rounded up, as in Ultralytics' data sets."""
    ratio = min(size[0] / shape[0], size[1] / shape[1])
    return min(math.ceil(shape[0] * ratio), size[0]), min(math.ceil(shape[1] * ratio), size[1])
