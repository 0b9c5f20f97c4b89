"""Compare the stand-ins with the installed libraries on small images, once in each process."""

from __future__ import annotations

import io
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageEnhance, ImageFilter, ImageOps, features
from torchvision.transforms import functional as v1
from torchvision.transforms.v2 import functional as v2

from ..current_session import paused, thread
from ..pipeline.readers import comparison
from . import decoders, pillow
from .deferred import differing
from .session import Session
from .tally import Tally

SIZES = ((83, 57), (52, 90))  # Pillow resizes a wide image and a tall one in different orders
_FORMATS = {"PNG": ("RGB", "P"), "WEBP": ("RGB", "RGBA") * bool(features.check("webp"))}
_MATRIX = (0.9, 0.3, -4.5, -0.2, 1.1, 3)
_ENHANCERS = (ImageEnhance.Brightness, ImageEnhance.Color, ImageEnhance.Contrast, ImageEnhance.Sharpness)
_ADJUSTERS = (v2.adjust_brightness, v2.adjust_contrast, v2.adjust_saturation, v2.adjust_hue)
_NORMAL = [0.4, 0.5, 0.6], [0.2, 0.3, 0.7]
_ROUNDING = ("resize", "convert", "gaussian_blur", "filter", "blend", "transform")
# In this order, so that each needs only those before it.
TRIALS: dict[str, Callable[[Any], list[Any]]] = {
    "load": lambda image: [image],
    "fill": lambda image: [Image.new("RGB", image.size, 9).copy()],
    "fromarray": lambda image: [each := Image.fromarray(np.asarray(image)), np.array(repr(sorted(vars(each))))],
    "crop": lambda image: [image.crop((-3, 2, 40, 99))],
    "transpose": lambda image: [image.transpose(method) for method in Image.Transpose],
    "resize": lambda image: [image.resize((41, 33), method) for method in range(6)],
    "convert": lambda image: [image.convert("L").convert("RGB"), image.convert("HSV").convert("RGB")],
    "split": lambda image: list(image.split()),
    "merge": lambda image: [Image.merge("RGB", image.split()[::-1])],
    "point": lambda image: [ImageOps.equalize(image)],
    "gaussian_blur": lambda image: [image.filter(ImageFilter.GaussianBlur(radius)) for radius in (0.7, 2)],
    "filter": lambda image: [image.filter(ImageFilter.SMOOTH)],
    "blend": lambda image: [kind(image).enhance(factor) for kind in _ENHANCERS for factor in (0.3, 1.7)],
    "paste": lambda image: [ImageOps.expand(image, 3, (1, 2, 3))],
    "transform": lambda image: [image.transform((70, 60), 0, _MATRIX, method) for method in (0, 2, 3)],
    "to_tensor": lambda image: [v1.to_tensor(image)],
    "to_dtype": lambda image: [v1.convert_image_dtype(each := v1.pil_to_tensor(image)), v2.to_dtype(each, scale=True)],
    "normalize": lambda image: [each.normalize(v1.to_tensor(image), *_NORMAL) for each in (v1, v2)],
    "tensor resize": lambda image: [v2.resize(v2.to_image(image), [41, 99], method) for method in (2, 3)],
    "tensor colour": lambda image: [adjust(v2.to_image(image), 0.3) for adjust in _ADJUSTERS],
    "decode_image": lambda image: (
        [torch.ops.image.decode_image(torch.frombuffer(bytearray(image.fp.getvalue()), dtype=torch.uint8), 3, False)]
        if decoders.STAND_INS
        else []
    ),
}


@cache
def doubt() -> str:
    """Why nothing can be intercepted, or else nothing. It fills `differing`. The stand-ins must be in place."""
    with paused():
        files = list(map(_file, SIZES))
    differing.update(() if comparison.rounds_as_pillow() else _ROUNDING)
    for name, trial in TRIALS.items():
        try:
            ours = _outcomes(trial, files, Session(Tally()))
        except Exception as error:
            return f"our stand-ins fail with the installed Pillow or torchvision ({type(error).__name__}: {error})"
        if ours != _outcomes(trial, files, None):
            differing.add(name)
    for kind, modes in _FORMATS.items():
        with paused():
            files = [_file(SIZES[0], kind, mode) for mode in modes]
        try:
            is_same = _outcomes(_loaded, files, Session(Tally())) == _outcomes(_loaded, files, None)
        except (AttributeError, TypeError, ValueError, OSError):
            is_same = False
        differing.update(() if is_same else [f"load {kind}"])
    return ""


def _loaded(image: Any) -> list[Any]:
    return [image, image.convert("RGB"), np.array(repr(sorted(image.info.items())))]


def try_opencv(cv2: Any) -> None:
    """Its stand-ins must be in place."""

    def trial(image: Any) -> list[Any]:
        pixels = cv2.imdecode(np.frombuffer(image.fp.getvalue(), np.uint8), cv2.IMREAD_COLOR)
        return [pixels, cv2.LUT(pixels, np.arange(256, dtype=np.uint8)[::-1].copy())]

    with paused():
        files = [*map(_file, SIZES), _file(SIZES[0], "PNG")]
    if _outcomes(trial, files, Session(Tally())) != _outcomes(trial, files, None):
        differing.add("opencv")


def _outcomes(trial: Callable[[Any], list[Any]], files: list[bytes], session: Session | None) -> list[object]:
    with paused():
        thread.session = session
        try:
            values = (value for file in files for value in trial(Image.open(io.BytesIO(file))))
            return [
                (each.stride(), each.numpy().tobytes()) if torch.is_tensor(each) else each.tobytes() for each in values
            ]
        finally:
            if session:
                pillow.finish(session)


def _file(size: tuple[int, int], kind: str = "JPEG", mode: str = "RGB") -> bytes:
    noise = np.random.RandomState(0).randint(9, 240, (*size[::-1], 3), np.uint8)
    Image.fromarray(noise).convert(mode).save(file := io.BytesIO(), kind, quality=95)
    return file.getvalue()
