"""From a picture of any depth and bands to 8-bit RGB, with a warning where the default is unlikely to be meant."""

from __future__ import annotations

import warnings

import numpy as np
from PIL import Image

from ..transforms.steps import Decode
from .stored_values import Stored, Values, grey_values

FEW_LEVELS = 20  # 12-bit data keeps 17 of the 256, and a few more with stray values
_WITH_ALPHA = {"LA": "L", "La": "L", "RGBA": "RGB", "RGBa": "RGB"}


def to_rgb(name: str, stored: Stored, step: Decode) -> Image.Image:
    image = _with_8_bits(name, stored, step)
    if image.mode in ("La", "RGBa"):
        image = image.convert(image.mode.upper())
    if step.alpha == "drop":
        image.info.pop("transparency", None)
    elif image.mode in ("RGBA", "LA", "PA") or "transparency" in image.info:
        image = image.convert("RGBA")
        least, most = image.getchannel("A").getextrema()
        if most != 255:
            cause = "no pixel is opaque, so the whole picture is blended with white"
            _warn_once(name, step, "alpha", f'{cause}. If its last band is not transparency, pass alpha="drop"')
        if least != 255:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    return image if image.mode == "RGB" else image.convert("RGB")


def _with_8_bits(name: str, stored: Stored, step: Decode) -> Image.Image:
    image, read_values = stored
    if read_values and (step.value_range or image is None):
        image = _scaled(read_values(), step)
    elif image and image.mode.startswith(("I", "F")):  # Pillow would clip these to white or black
        image = _scaled(grey_values(image), step)
    assert image
    if read_values and not step.value_range and "value_range" not in step.warned:
        _check_levels(name, image, stored, step)
    return image


def _scaled(values: Values, step: Decode) -> Image.Image:
    array, mode = values.array, values.mode
    colours = array[..., : len(_WITH_ALPHA.get(mode, mode))]
    white = values.white or (1 if array.dtype.kind == "f" else 255 if array.itemsize == 1 else 65535)
    if array.dtype == np.uint8:
        levels = colours
    elif step.value_range:
        levels = _stretched(colours, *step.value_range)
    elif array.dtype.kind == "u" and array.itemsize == 2 and mode != "L":
        levels = (colours >> 8).astype(np.uint8)  # as Pillow reads 16-bit colour
    elif 0 <= colours.min() <= colours.max() <= white:
        levels = np.rint(colours * np.float32(255 / white)).astype(np.uint8)
    else:
        raise ValueError(
            f"its pixel values lie outside 0 to {white}, so their brightness is unknown. "
            "Give Preprocess a value_range=(low, high)"
        )
    if values.inverted:
        levels = 255 - levels
    if mode in _WITH_ALPHA:
        alpha = array[..., -1:] >> 8 if array.dtype == np.uint16 else _stretched(array[..., -1:], 0, white)
        levels = np.concatenate([levels, alpha.astype(np.uint8)], axis=2)
    return Image.frombytes(mode, (array.shape[1], array.shape[0]), levels.tobytes())


def _stretched(array: np.ndarray, low: float, high: float) -> np.ndarray:
    levels = array.astype(np.float64)
    np.fmin(np.fmax(levels, low, out=levels), high, out=levels)  # unlike clip, this takes NaN to `low`
    levels -= low
    levels *= 255
    levels /= high - low
    return np.rint(levels, out=levels).astype(np.uint8)


def _check_levels(name: str, image: Image.Image, stored: Stored, step: Decode) -> None:
    """Few levels are no fault in a mask or a blank picture, so the file must also hold more values than are left."""
    bands = len(_WITH_ALPHA.get(image.mode, image.mode))
    levels = np.reshape(image.histogram(), (-1, 256))[:bands].any(axis=0).sum()
    if levels > FEW_LEVELS or not stored.read_values:
        return
    try:
        array, mode, *_ = stored.read_values()
    except ValueError:
        return
    colours = array[..., : len(_WITH_ALPHA.get(mode, mode))]
    if len(np.unique(colours[:: 1 + len(array) // 256, :: 1 + array.shape[1] // 256])) > levels:
        cause = f"its values, from {colours.min():g} to {colours.max():g}, keep only {levels} of 256 levels"
        _warn_once(name, step, "value_range", f"{cause}. Pass the range of your data as value_range=(low, high)")


def _warn_once(name: str, step: Decode, option: str, advice: str) -> None:
    message = f"{name}: {advice} to Preprocess. Other such files are not reported."
    if step.warned.setdefault(option, message) is message:  # one call, so that only one thread can be first
        warnings.warn(message, stacklevel=2)
