"""The stand-ins for a script that has imported OpenCV: its decoders, its tables, and the copies that follow them.

OpenCV's other kernels are as fast as ours would be.
"""

from __future__ import annotations

import io
import os
import sys
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from .. import native
from ..codecs import jpeg_header, png_chunks
from ..current_session import paused, thread
from ..pipeline.image_type import fits
from ..pipeline.levels import BYTES
from ..pipeline.operations import TURNS
from . import decoders
from .deferred import LEAST_PIXELS, differing
from .session import count_call
from .stand_ins import StandIn

UNCHANGED, GREY, COLOUR, IGNORE_ORIENTATION, IN_RGB = -1, 0, 1, 128, 256  # OpenCV's flags
_SIGNATURES = jpeg_header.SIGNATURE, png_chunks.SIGNATURE


def _decode(data: bytes, flags: Any) -> np.ndarray | None:
    kind = flags if flags == UNCHANGED else flags & ~IGNORE_ORIENTATION if type(flags) is int else None
    if kind == IN_RGB and not hasattr(sys.modules["cv2"], "IMREAD_COLOR_RGB"):
        return None
    if type(flags) is not int or kind not in (UNCHANGED, GREY, COLOUR, IN_RGB) or not (found := decoders.inspect(data)):
        return None
    picture, channels = found
    is_grey = channels == 1 and kind in (UNCHANGED, GREY)
    if kind in (UNCHANGED, GREY) and not (is_grey or (kind, channels) == (UNCHANGED, 3)):
        return None
    is_turnable = picture.can_reduce and not flags & IGNORE_ORIENTATION
    if not (turn := _orientation(jpeg_header.metadata(data)) if is_turnable else 1):
        return None
    if not (picture.is_native and fits(*picture.size) and (file := picture.for_kernel())):
        return None
    size = picture.size[::-1] if turn > 4 else picture.size
    out = np.empty(size if is_grey else (*size, 3), np.uint8)
    planes = np.ndarray((3, *size), np.uint8, out, 0, (0, *out.strides)) if is_grey else out.transpose(2, 0, 1)
    target = (planes if kind == IN_RGB else planes[::-1])[None]
    return out if native.kernel.run(((0, file, picture.size, 1, (TURNS[turn],)),), ((target, BYTES),))[0] else None


@lru_cache(maxsize=1)
def _orientation(metadata: bytes) -> int:
    """As this OpenCV reads it, which it shows by turning a tiny picture that has this metadata. 0 if that fails."""
    if not metadata:
        return 1
    file, turns = _tiny_jpeg()
    found = _decoded_by_opencv(file[:2] + metadata + file[2:])
    return 0 if found is None else turns.get((found.shape, found.tobytes()), 0)


@cache
def _tiny_jpeg() -> tuple[bytes, dict[object, int]]:
    """The file, and the orientation that gives each of its eight turns."""
    with paused():
        Image.frombytes("L", (3, 2), bytes(range(0, 256, 50))).save(file := io.BytesIO(), "JPEG", quality=100)
    plain = _decoded_by_opencv(file.getvalue())
    turns = [turn for each in (plain, plain.T) for turn in (each, each[:, ::-1], each[::-1, ::-1], each[::-1])]
    return file.getvalue(), {(each.shape, each.tobytes()): number for number, each in enumerate(turns, 1)}


def _decoded_by_opencv(file: bytes) -> Any:
    with paused():
        return sys.modules["cv2"].imdecode(np.frombuffer(file, np.uint8), GREY)


def _counted(pixels: np.ndarray | None, call: str) -> np.ndarray | None:
    if pixels is None:
        thread.session.tally.left_to_opencv += 1
        thread.session.fall_back(None, decoders.LACKING, call)
    else:
        thread.session.tally.decoded += 1
    return pixels


def _imread(theirs: Any) -> Any:
    def imread(*arguments: Any, **options: Any) -> Any:
        if thread.session and "opencv" not in differing and len(arguments) in (1, 2) and options.keys() <= {"flags"}:
            pixels = None
            if isinstance(arguments[0], str | Path) and os.path.isfile(arguments[0]):
                with suppress(OSError), open(arguments[0], "rb") as file:
                    if file.peek(8).startswith(_SIGNATURES):
                        pixels = _decode(file.read(), (*arguments[1:], *options.values(), COLOUR)[0])
                if _counted(pixels, "cv2.imread") is not None:
                    return pixels
        return theirs(*arguments, **options)

    return imread


def _imdecode(theirs: Any) -> Any:
    def imdecode(*arguments: Any, **options: Any) -> Any:
        given = (*arguments, *options.values())
        if thread.session and "opencv" not in differing and len(given) == 2 and options.keys() <= {"flags"}:
            is_bytes = type(given[0]) is np.ndarray and given[0].dtype == np.uint8 and given[0].ndim == 1
            pixels = _decode(given[0].tobytes(), given[1]) if is_bytes else None
            if _counted(pixels, "cv2.imdecode") is not None:
                return pixels
        return theirs(*arguments, **options)

    return imdecode


def _is_bytes(value: Any) -> bool:
    return type(value) is np.ndarray and value.dtype == np.uint8


def _look_up(theirs: Any) -> Any:
    def look_up(*arguments: Any, **options: Any) -> Any:
        if thread.session and len(arguments) == 2 and not options and all(map(_is_bytes, arguments)):
            image, table = arguments
            is_image = image.ndim == 2 or image.shape[2:] == (3,)
            if is_image and image.size >= LEAST_PIXELS and table.shape == (256,) and "opencv" not in differing:
                count_call()
                native.kernel.look_up(out := image.copy(), table.tobytes())
                return out
        return theirs(*arguments, **options)

    return look_up


def _as_contiguous(theirs: Any) -> Any:
    def ascontiguousarray(*arguments: Any, **options: Any) -> Any:
        if thread.session and len(arguments) == 1 and not options and _is_bytes(image := arguments[0]):
            is_large = image.ndim == 3 and image.size >= 3 * LEAST_PIXELS and not image.flags.c_contiguous
            if is_large and (copy := _copied(image)) is not None:
                count_call()
                return copy
        return theirs(*arguments, **options)

    return ascontiguousarray


def _copied(image: np.ndarray) -> np.ndarray | None:
    """Of pixels that are flipped, transposed, or have their channels first or reversed. NumPy copies byte by byte."""
    axis = next((each for each in (2, 0) if image.shape[each] == 3 and abs(image.strides[each]) == 1), None)
    if axis is None or (axis == 2 and image.strides[1:] == (3, 1)):
        return None
    out = np.empty(image.shape, np.uint8)
    order = (1, 2, 0) if axis == 0 else (0, 1, 2)
    forwards = tuple(slice(None, None, -1 if image.strides[each] < 0 else 1) for each in order)
    pixels, target = image.transpose(order)[forwards], out.transpose(order)[forwards]
    if not fits(*pixels.shape[:2]) or 3 not in pixels.strides[:2]:
        return None
    if pixels.strides[1] != 3:
        pixels = sys.modules["cv2"].transpose(pixels.transpose(1, 0, 2))
        if target.strides == pixels.strides and axis == 2:
            return pixels
    dense = pixels if pixels.flags.c_contiguous else pixels.copy()
    native.kernel.run(((0, dense, dense.shape[:2], 1, ((),)),), ((target.transpose(2, 0, 1)[None], BYTES),))
    return out


def stand_ins_for(cv2: Any) -> tuple[StandIn, ...]:
    return StandIn(cv2, "imread", _imread), StandIn(cv2, "imdecode", _imdecode), StandIn(cv2, "LUT", _look_up)


# Numba knows NumPy's functions by their identity, so this must not be in place where it may compile.
COPYING = StandIn(np, "ascontiguousarray", _as_contiguous)
