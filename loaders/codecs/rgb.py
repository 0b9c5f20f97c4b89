"""From a picture of any depth and bands to 8-bit RGB, or an error where that would lose the picture."""

from __future__ import annotations

import warnings
from collections.abc import Callable

import numpy as np
from PIL import Image

from ..errors import UnknownRangeError
from .options import Decode
from .stored_values import Stored, Values, grey_values

FEW_LEVELS = 20  # 12-bit data keeps 17 of the 256, and a few more with stray values
_WITH_ALPHA = {"LA": "L", "La": "L", "RGBA": "RGB", "RGBa": "RGB"}
_WHERE = "to Preprocess, or to ImageDataset beside transform="


def to_rgb(name: str, stored: Stored, step: Decode) -> Image.Image:
    image = with_8_bits(name, stored, step)
    if step.alpha == "drop":
        image.info.pop("transparency", None)
    elif has_alpha(image):
        image = image.convert("RGBA")
        least, most = np.array(image.getchannel("A").getextrema())
        is_hidden = most <= FEW_LEVELS and hides_colours(image)
        if 0 < most < 255:
            _warn_of_alpha(name, step, "its last band is ignored" if is_hidden else "it is all blended with white")
        if least != 255 and not is_hidden:
            image = over_white(image)
    return image if image.mode == "RGB" else image.convert("RGB")


def has_alpha(image: Image.Image) -> bool:
    return image.mode in ("RGBA", "LA", "PA") or "transparency" in image.info


def hides_colours(rgba: Image.Image) -> bool:
    """Whether its alpha would leave next to nothing of a picture. An empty canvas, which is all black, has none."""
    *colours, (_, most) = np.array(rgba.getextrema())
    return bool(most <= FEW_LEVELS and np.any(colours))


def over_white(rgba: Image.Image) -> Image.Image:
    return Image.alpha_composite(Image.new("RGBA", rgba.size, "white"), rgba)


def with_8_bits(name: str, stored: Stored, step: Decode) -> Image.Image:
    image, read_values = stored
    if read_values and (step.value_range or image is None):
        image = _scaled(name, read_values(), step)
    elif image and image.mode.startswith(("I", "F")):  # Pillow would clip these to white or black
        image = _scaled(name, grey_values(image), step)
    assert image
    if read_values and not step.value_range:
        loss = _loss(image, read_values)
        if loss and not (step.survey and step.survey()):
            raise UnknownRangeError(name, loss)
    return image.convert(image.mode.upper()) if image.mode in ("La", "RGBa") else image


def levels_in(image: Image.Image) -> int:
    return len(_levels(image))


def _scaled(name: str, values: Values, step: Decode) -> Image.Image:
    array, mode = values.array, values.mode
    colours = array[..., : len(_WITH_ALPHA.get(mode, mode))]
    white = values.white or _usual_white(array)
    if array.dtype == np.uint8:
        levels = colours
    elif step.value_range:
        levels = _stretched(colours, *step.value_range)
    elif array.dtype.kind == "u" and array.itemsize == 2 and mode != "L":
        levels = (colours >> 8).astype(np.uint8)  # as Pillow reads 16-bit colour
    elif 0 <= colours.min() <= colours.max() <= white:
        levels = np.rint(colours * np.float32(255 / white)).astype(np.uint8)
    else:
        raise UnknownRangeError(
            name,
            f"its pixel values lie outside 0 to {white}, so their brightness is unknown. "
            f"Pass the range of your data as value_range=(low, high) {_WHERE}",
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


def _levels(image: Image.Image) -> np.ndarray:
    bands = len(_WITH_ALPHA.get(image.mode, image.mode))
    return np.flatnonzero(np.reshape(image.histogram(), (-1, 256))[:bands].any(axis=0))


def _loss(image: Image.Image, read_values: Callable[[], Values]) -> str:
    """Few levels are no fault in a mask or a blank picture, so the file must also hold more values than are left."""
    if len(levels := _levels(image)) > FEW_LEVELS:
        return ""
    kept = f"keep only {len(levels)} of 256 levels"
    try:
        array, mode, white, _ = read_values()
    except ValueError:
        is_narrow = 0 < levels[-1] - levels[0] < FEW_LEVELS
        return f"its values {kept}, and value_range= cannot read them. Save it as PNG or TIFF" if is_narrow else ""
    values = np.unique(array[..., : len(_WITH_ALPHA.get(mode, mode))])
    if len(values) <= len(levels):
        return ""
    return (
        f"its values, from {values[0]:g} to {values[-1]:g}, {kept}. Pass the range of your data as "
        f"value_range=(low, high) {_WHERE}. If it is meant to be so flat, pass (0, {white or _usual_white(array)})"
    )


def _usual_white(array: np.ndarray) -> int:
    return 1 if array.dtype.kind == "f" else 255 if array.itemsize == 1 else 65535


def _warn_of_alpha(name: str, step: Decode, taken: str) -> None:
    message = (
        f'{name}: no pixel is opaque, and {taken}. If that band is not transparency, pass alpha="drop" {_WHERE}. '
        "Other such files are not reported."
    )
    if step.warned.setdefault("alpha", message) is message:  # one call, so that only one thread can be first
        warnings.warn(message, stacklevel=2)
