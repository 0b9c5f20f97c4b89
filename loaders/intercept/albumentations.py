"""The stand-in for Albumentations' Normalize. Its Compose keeps the draws and the targets, and OpenCV the rest."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from ..current_session import thread
from ..pipeline.levels import Formula
from .first_call import RAMP, by_level, checked, layout_of, triple
from .stand_ins import StandIn


def _normalize(theirs: Any) -> Any:
    def normalize(*arguments: Any, **options: Any) -> Any:
        if not (thread.session and len(arguments) == 3 and not options):
            return theirs(*arguments, **options)
        image, mean, factor = arguments
        is_plain = all(isinstance(each, np.ndarray | np.generic) for each in (mean, factor))
        if not (is_plain and type(image) is np.ndarray and image.ndim == 3):
            return theirs(*arguments)
        if layout_of(image.transpose(2, 0, 1)) != "pixels":
            return theirs(*arguments)

        def make_ours() -> Any:
            ramp = theirs(RAMP.transpose(1, 2, 0).copy(), mean, factor).transpose(2, 0, 1)
            apply = by_level(ramp, Formula(mean=triple(mean), std=triple(1 / np.asarray(factor, np.float64))))
            return lambda image: apply(image.transpose(2, 0, 1)).transpose(1, 2, 0)

        key = "albumentations.Normalize", mean.dtype, mean.tobytes(), factor.dtype, factor.tobytes()
        return checked(key, lambda: theirs(*arguments), make_ours, image)

    return normalize


def stand_ins_for(albumentations: Any) -> tuple[StandIn, ...]:
    """A transform binds its methods when it is made, so this is for the function that they call."""
    return (StandIn(sys.modules[albumentations.Normalize.__module__], "normalize", _normalize, "albucore"),)
