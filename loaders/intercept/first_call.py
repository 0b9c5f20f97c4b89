"""For libraries that change often: our result stands in for theirs only once it has been the same on a real call."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import torch

from .. import native
from ..current_session import paused, thread
from ..pipeline.image_type import fits
from ..pipeline.levels import Formula, Levels
from .deferred import LEAST_PIXELS
from .session import count_call

MOST_KEYS = 256  # code that changes its settings for each sample is left alone after this
DIFFERS = "the installed release gives other values than our C"
RAMP = np.arange(256, dtype=np.uint8).reshape(1, 16, 16).repeat(3, axis=0)  # every level, in each of three planes

verdicts: dict[Hashable, Callable[..., Any] | None] = {}


def checked(key: tuple[Any, ...], theirs: Callable[[], Any], make_ours: Callable[[], Any], *arguments: Any) -> Any:
    """`make_ours` gives a function of `arguments` for every call with this key. The key begins with a name."""
    if key in verdicts:
        if ours := verdicts[key]:
            count_call()
            return ours(*arguments)
        thread.session.fall_back(thread.session.latest, DIFFERS, key[0])
    elif len(verdicts) < MOST_KEYS:
        with paused():
            expected = theirs()
            try:
                ours = make_ours()
                verdicts[key] = ours if _described(ours(*arguments)) == _described(expected) else None
            except (TypeError, ValueError, RuntimeError, AttributeError):  # later calls are counted as fallbacks
                verdicts[key] = None
        return expected
    return theirs()


def _described(value: Any) -> object:
    array = value.numpy() if isinstance(value, torch.Tensor) else value
    strides = [stride for stride, side in zip(array.strides, array.shape, strict=True) if side > 1]
    return type(value), array.dtype, array.shape, strides, array.tobytes()


def layout_of(planes: np.ndarray, dtype: type = np.uint8) -> str:
    """Of a [3, H, W] image that is worth our C: "pixels" or "planes", by what lies together. Otherwise nothing."""
    if planes.dtype != dtype or planes.ndim != 3 or len(planes) != 3:
        return ""
    (channel, row, column), (height, width) = (each // planes.itemsize for each in planes.strides), planes.shape[1:]
    if min(height, width) < 5 or height * width < LEAST_PIXELS or not fits(height, width):
        return ""
    if (channel, column) == (1, 3) and row >= 3 * width:
        return "pixels"
    return "planes" if column == 1 and channel >= height * row >= height * width else ""


def empty_like(planes: np.ndarray, dtype: type) -> np.ndarray:
    if planes.strides[0] > planes.strides[2]:
        return np.empty(planes.shape, dtype)
    return np.empty((*planes.shape[1:], 3), dtype).transpose(2, 0, 1)


def by_level(ramp: np.ndarray, formula: Formula) -> Callable[[np.ndarray], np.ndarray]:
    """From what the library made of RAMP, a function that does the same to any planes. `formula` may be quicker."""
    if ramp.dtype != np.float32 or ramp.shape != RAMP.shape:
        raise ValueError("It does not give floats.")
    levels = Levels(ramp.tobytes(), formula)

    def apply(planes: np.ndarray) -> np.ndarray:
        out = empty_like(planes, np.float32)
        dense = (
            planes if planes.transpose(1, 2, 0).flags.c_contiguous or planes.flags.c_contiguous else planes.copy("K")
        )
        native.kernel.run(((0, dense.transpose(1, 2, 0), planes.shape[1:], 1, ((),)),), ((out[None], levels),))
        return out

    return apply


def triple(numbers: Any) -> tuple[float, float, float]:
    first, second, third = numbers if type(numbers) in (tuple, list) else np.broadcast_to(numbers, 3)
    return float(first), float(second), float(third)


def is_plain(numbers: Any) -> bool:
    """One number or three, which `triple` takes."""
    kinds = (float, int)
    return type(numbers) in kinds or (
        type(numbers) in (tuple, list) and len(numbers) == 3 and all(type(each) in kinds for each in numbers)
    )
