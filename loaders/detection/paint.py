"""Turn a scene into pixels, with OpenCV. Only what shows in the output is resized and recoloured."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import cv2
import numpy as np
from torch.utils.data import get_worker_info

from ..pipeline.preprocess import PADDING
from .scene import Colour, Scene

_FLIP_CODES = {(True, False): 0, (False, True): 1, (True, True): -1}


def paint(scene: Scene, pictures: Sequence[np.ndarray], canvas: np.ndarray) -> None:
    """The pictures and the canvas are [height, width, 3] bytes."""
    colour = scene.colour
    canvas.fill(round(PADDING * colour.value) if colour else PADDING)
    for tile in scene.tiles:
        if not tile.visible:
            continue
        number, rows, columns = tile
        pixels, target = pictures[number][rows.source, columns.source], canvas[rows.target, columns.target]
        enlarging = target.size > pixels.size  # recolour at whichever size is the smaller
        if colour and enlarging:
            pixels = recolour(pixels, colour)
        if pixels.shape != target.shape:
            pixels = cv2.resize(pixels, target.shape[1::-1])
        if colour and not enlarging:
            pixels = recolour(pixels, colour)
        if rows.gain < 0 or columns.gain < 0:
            cv2.flip(pixels, _FLIP_CODES[rows.gain < 0, columns.gain < 0], target)
        else:
            target[...] = pixels


def recolour(pixels: np.ndarray, colour: Colour) -> np.ndarray:
    """Ultralytics' HSV gains, as one vectorised affine map in place of three look-up tables."""
    # A hue past 180 wraps on the way back, but one below 0 would be clipped. Read as BGR, hue runs the other way.
    there, back = (cv2.COLOR_RGB2HSV, cv2.COLOR_HSV2RGB) if colour.hue >= 0 else (cv2.COLOR_BGR2HSV, cv2.COLOR_HSV2BGR)
    gains = [[1, 0, 0, abs(colour.hue)], [0, colour.saturation, 0, 0], [0, 0, colour.value, 0]]
    hsv = cv2.cvtColor(pixels.reshape(1, -1, 3), there)  # as one row, since the end of each row is not vectorised
    return cv2.cvtColor(cv2.transform(hsv, np.array(gains, np.float32)), back, hsv).reshape(pixels.shape)


class _OwnThreads:
    """OpenCV's thread pool competes with our workers. Its one switch is global, so it is off only while we load."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._loading = self._before = 0

    @contextmanager
    def __call__(self) -> Iterator[None]:
        if get_worker_info():  # the process is ours, and a fork may have copied the lock while it was held
            cv2.setNumThreads(0)
            yield
            return
        with self._lock:
            if not self._loading:
                self._before = cv2.getNumThreads()
                cv2.setNumThreads(0)
            self._loading += 1
        try:
            yield
        finally:
            with self._lock:
                self._loading -= 1
                if not self._loading:
                    cv2.setNumThreads(self._before)


own_threads = _OwnThreads()
