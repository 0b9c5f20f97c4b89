"""The stand-ins for OpenCV's and torchvision's decoders. They take regular JPEGs that need no turning."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..codecs import jpeg, jpeg_header
from ..current_session import thread
from .deferred import differing
from .session import Session
from .stand_ins import StandIn

COLOUR, UNCHANGED, IGNORE_ORIENTATION, IN_RGB = 1, -1, 128, 256  # OpenCV's flags
TORCHS_UNCHANGED, TORCHS_RGB = 0, 3


def _decode(data: bytes, *, exif: bool, keeps_grey: bool) -> np.ndarray | None:
    found = jpeg.inspect(data, "native", exif=exif)
    if not found or found.orientation != 1:
        return None
    header = jpeg_header.read_header(data) if keeps_grey else None
    return None if keeps_grey and not (header and header.components == 3) else found.decode(to_keep=True)


def _count(session: Session, pixels: np.ndarray | None, call: str) -> None:
    if pixels is not None and call.startswith("cv2"):
        session.tally.decoded += 1
    elif (file := session.open_file()) and pixels is None:
        session.fall_back(file, "our C takes only regular, upright JPEGs, in colour", call)


def _as_opencv(data: bytes, flags: Any) -> np.ndarray | None:
    if type(flags) is not int or (flags != UNCHANGED and flags & ~IGNORE_ORIENTATION not in (COLOUR, IN_RGB)):
        return None
    pixels = _decode(data, exif=not flags & IGNORE_ORIENTATION, keeps_grey=flags == UNCHANGED)
    if pixels is None or (flags > 0 and flags & IN_RGB):
        return pixels
    cv2 = sys.modules["cv2"]
    return cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR, pixels)


def _imread(theirs: Any) -> Any:
    def imread(*arguments: Any, **options: Any) -> Any:
        if (
            (session := thread.session)
            and "opencv" not in differing
            and len(arguments) in (1, 2)
            and options.keys() <= {"flags"}
        ):
            pixels = None
            if isinstance(arguments[0], str | Path) and os.path.isfile(arguments[0]):
                with suppress(OSError), open(arguments[0], "rb") as file:
                    if file.peek(3).startswith(jpeg_header.SIGNATURE):
                        pixels = _as_opencv(file.read(), (*arguments[1:], *options.values(), COLOUR)[0])
            _count(session, pixels, "cv2.imread")
            if pixels is not None:
                return pixels
        return theirs(*arguments, **options)

    return imread


def _imdecode(theirs: Any) -> Any:
    def imdecode(*arguments: Any, **options: Any) -> Any:
        given = (*arguments, *options.values())
        if (
            (session := thread.session)
            and "opencv" not in differing
            and len(given) == 2
            and options.keys() <= {"flags"}
        ):
            is_bytes = type(given[0]) is np.ndarray and given[0].dtype == np.uint8 and given[0].ndim == 1
            pixels = _as_opencv(given[0].tobytes(), given[1]) if is_bytes else None
            _count(session, pixels, "cv2.imdecode")
            if pixels is not None:
                return pixels
        return theirs(*arguments, **options)

    return imdecode


def _torchs(theirs: Any) -> Any:
    def decode(data: Any, *rest: Any) -> Any:
        if (session := thread.session) and "decode_image" not in differing and len(rest) == 2:
            (mode, exif), pixels = rest, None
            is_bytes = type(data) is torch.Tensor and data.dtype == torch.uint8 and data.ndim == 1 and data.is_cpu
            if is_bytes and data.is_contiguous() and mode in (TORCHS_UNCHANGED, TORCHS_RGB):
                pixels = _decode(data.numpy().tobytes(), exif=bool(exif), keeps_grey=mode == TORCHS_UNCHANGED)
            _count(session, pixels, "torchvision.io")
            if pixels is not None:
                return torch.from_numpy(pixels).permute(2, 0, 1)
        return theirs(data, *rest)

    return decode


def for_opencv(cv2: Any) -> tuple[StandIn, ...]:
    """Only a script that has imported OpenCV gets them."""
    return StandIn(cv2, "imread", _imread), StandIn(cv2, "imdecode", _imdecode)


# torchvision's functions look these up at each call, so they serve a script that imported a function by name too.
STAND_INS = tuple(
    StandIn(torch.ops.image, name, _torchs)
    for name in ("decode_image", "decode_jpeg")
    if hasattr(torch.ops.image, name)
)
