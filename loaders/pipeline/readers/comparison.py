"""Compare our steps with the installed libraries on small images. Another build may round or draw otherwise."""

from __future__ import annotations

import copy
import io
import random
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from PIL import Image

from ... import seeds
from ...codecs import any_format, jpeg
from ...current_session import paused
from ...draws import GLOBAL
from ..image_type import PILLOW, ImageType
from ..lazy_image import LazyImage
from ..levels import BYTES
from ..source_image import SourceImage
from ..steps.base import Step
from ..steps.policies import AutoAugment, RandAugment
from ..steps.user_step import UserStep
from . import patches

DIFFERS = "the installed library gives other pixels or draws than our C"
SIZES = ((31, 44), (53, 29))  # Pillow resizes a wide image and a tall one in different orders
TRIES, TRIES_OF_A_POLICY = 4, 40
_SMALL = {"size": (19, 17), "max_size": None, "crop_size": [17], "resize_size": [20]}
_CHANCES = ("p", "prob", "probability")


def difference(transform: Any, image_type: ImageType, read: Callable[[Any], Step]) -> str:
    """Why our step cannot stand for the transform, or else nothing. It is tried small, and mostly with p=1."""
    given = vars(transform)
    small = _changed(transform, {name: value for name, value in _SMALL.items() if name in given})
    sure = _changed(small, {name: 1.0 for name in _CHANCES if name in given})
    trials = [(each, read(each)) for each in (sure, small)]
    tries = TRIES_OF_A_POLICY if isinstance(trials[0][1], RandAugment | AutoAugment) else TRIES
    return _verdict(
        (type(transform), repr(trials[1][1]), image_type), [trials[0]] * tries + [trials[1]] * 2, image_type
    )


def difference_of_group(group: Any, read: Callable[[Any, Callable[[Any], Step]], tuple[Step, object]]) -> str:
    """It is tried around steps whose order shows, since those that it holds may be the user's own code."""
    held = {}
    for name in ("transforms", "ops", "policy"):
        if hasattr(group, name):
            marks = [partial(_mark, number) for number in range(len(getattr(group, name)))]
            held[name] = [[mark] for mark in marks] if name == "policy" else marks
    trial = _changed(group, held)
    step, settings = read(trial, lambda mark: UserStep("mark", mark, "it is a mark"))
    return _verdict((type(group), repr(settings), *map(len, held.values())), [(trial, step)] * TRIES, PILLOW)


@cache
@paused()
def decodes_as_pillow() -> bool:
    """A Pillow that was built on another library than libjpeg-turbo gives other bytes."""
    Image.fromarray(_picture(*SIZES[0])).save(file := io.BytesIO(), "JPEG")
    found = jpeg.inspect(file.getvalue(), "native", exif=False)
    pixels = found.decode() if found else None
    return pixels is not None and pixels.tobytes() == any_format.decode("a test image", file.getvalue()).tobytes()


@cache
@paused()
def rounds_as_pillow() -> bool:
    """Pillow-SIMD rounds otherwise, and its grey in so few pixels that a small trial misses it."""
    colours = np.random.RandomState(0).randint(0, 256, (256, 256, 3), np.uint8)
    expected = (colours @ np.array([19595, 38470, 7471]) + 0x8000) >> 16
    return bytes(Image.fromarray(colours).im.convert("L", 0)) == expected.astype(np.uint8).tobytes()


def _changed(transform: Any, attributes: dict[str, Any]) -> Any:
    twin = copy.copy(transform)
    vars(twin).update(attributes)
    return twin


def _mark(number: int, image: Image.Image) -> Image.Image:
    return Image.fromarray(np.asarray(image) * np.uint8(3) + np.uint8(number % 256))


def _verdict(key: tuple[object, ...], trials: list[tuple[Any, Step]], image_type: ImageType) -> str:
    verdicts, key = patches.current().verdicts, (*key, torch.get_default_dtype())
    if key not in verdicts:
        with seeds.globals_kept(), paused():
            agrees = all(_agrees(*trial, image_type, seed) for seed, trial in enumerate(trials))
        verdicts[key] = "" if agrees and rounds_as_pillow() else DIFFERS
    return verdicts[key]


def _agrees(transform: Any, step: Step, image_type: ImageType, seed: int) -> bool:
    pixels = _picture(*SIZES[seed % 2])
    pixels = pixels if image_type.channels == 3 else pixels[..., :1].repeat(3, 2)

    def outcome(run: Callable[[LazyImage], None]) -> object:
        image = LazyImage(
            SourceImage.of_pixels(pixels, image_type._replace(dtype=torch.uint8, levels=BYTES, is_erased=False))
        )
        image.image_type = image_type
        seeds.seed_globals(seeds.nth_seed(0, seed + 1, "comparison"))
        try:
            run(image)
            value = image.value()
            levels = np.asarray(value.float() if isinstance(value, torch.Tensor) else value)
        except Exception as error:  # some settings do not suit a small image. We then leave it to the original
            return type(error)
        return type(value), levels.shape, levels.tobytes(), random.random(), np.random.rand(), GLOBAL.uniform()

    ours = UserStep("trial", transform, lambda *_: step)
    return outcome(partial(ours.apply, draws=GLOBAL)) == outcome(partial(LazyImage.call, transform=transform))


@cache
def _picture(height: int, width: int) -> np.ndarray:
    """Noise that leaves some levels unused, or autocontrast would do nothing."""
    return np.random.RandomState(0).randint(9, 240, (height, width, 3), np.uint8)
