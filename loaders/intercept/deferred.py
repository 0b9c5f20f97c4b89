"""What stands in for the C object within a Pillow image, its *core*. It records calls, and our C runs them together.

Pillow's own Python still checks the arguments and keeps the metadata. Each method here takes the plain case, and
leaves any other to a real core.
"""

from __future__ import annotations

import threading
from typing import Any

import numpy as np
from PIL import Image, ImageFilter

from .. import native
from ..current_session import paused, thread
from ..pipeline.image_type import fits
from ..pipeline.levels import BYTES, Levels
from ..pipeline.operations import (
    ADJUSTMENTS,
    AS_PILLOW,
    NEAREST,
    TURNS,
    Adjust,
    Colour,
    Crop,
    LookUp,
    Operation,
    Paint,
    Program,
    Warp,
)
from ..pipeline.steps.colour import MAX_RADIUS
from ..pipeline.steps.resizing import resize_as_pillow
from ..pipeline.steps.warping import MAX_COEFFICIENT
from .files import PendingFile
from .session import OpenedFile, count_call

MODES = ("RGB", "L")
LEAST_PIXELS = 64 * 64  # Pillow is as quick on a smaller image that it already holds
MOST_OPERATIONS = 32
LACKING = "our C does not have this call"
OTHER_ARGUMENTS = "our C does not take these arguments, or this mode"
DIFFERS = "the installed Pillow gives other pixels than our C"
GREY = Adjust(ADJUSTMENTS["greyscale"], 0, AS_PILLOW)
SMOOTH = Adjust(ADJUSTMENTS["sharpness"], 0, AS_PILLOW)
_CONVERSIONS: dict[tuple[str, str], Program] = {
    ("L", "RGB"): (),
    ("RGB", "L"): (GREY,),
    ("RGB", "HSV"): (Adjust(ADJUSTMENTS["to_hsv"], 0, AS_PILLOW),),
    ("HSV", "RGB"): (Adjust(ADJUSTMENTS["from_hsv"], 0, AS_PILLOW),),
}
_TRANSPOSES = dict(zip(range(7), (TURNS[each] for each in (2, 4, 8, 3, 6, 5, 7)), strict=True))  # by Pillow's numbers
_ONE_PIXEL = np.zeros((1, 1, 3), np.uint8)

differing: set[str] = set()  # the methods that the installed Pillow runs otherwise


class Core:
    """It holds pixels, which are never written to, and operations on them; or else a real core."""

    __slots__ = ("_lock", "_mode", "_size", "_uses", "colour", "file", "operations", "pixels", "real")

    def __init__(
        self, mode: str, size: tuple[int, int], pixels: Any, operations: Program = (), file: OpenedFile | None = None
    ) -> None:
        """The size is Pillow's: width and height. `pixels` is a PendingFile, or [H, W, 3] bytes.

        A grey image has three equal channels.
        """
        self._mode, self._size, self.pixels, self.operations, self.file = mode, size, pixels, operations, file
        self.real: Any = None
        self.colour: Colour | None = None  # of an image that has only one
        self._uses = 0
        self._lock = threading.RLock()  # the user's code may hand an image to other threads

    @classmethod
    def around(cls, real: Any) -> Core:
        core = cls(real.mode, real.size, None)
        core.real = real
        return core

    @classmethod
    def filled(cls, mode: str, size: tuple[int, int], colour: Colour) -> Core:
        core = cls(mode, size, _ONE_PIXEL, (Crop(size[::-1], 1, 1, 0, colour),))
        core.colour = colour
        return core

    # ---- Running the operations ----

    def write(self, out: np.ndarray, levels: Levels = BYTES) -> None:
        """Into [1, 3, H, W]."""
        if type(self.pixels) is PendingFile:
            self.pixels.run(0, (self.operations,), ((out, levels),))
        else:
            native.kernel.run(((0, self.pixels, self.pixels.shape[:2], 1, (self.operations,)),), ((out, levels),))

    def settle(self, *, in_planes: bool = False) -> np.ndarray:
        """Run the operations. Returns Pillow's bytes of the image, or else its three planes."""
        (width, height), is_grey = self._size, self._mode == "L"
        shape = (height, width) if is_grey else (3, height, width) if in_planes else (height, width, 3)
        strides = (width, 1, 0) if is_grey else (width, 1, height * width) if in_planes else (3 * width, 3, 1)
        with self._lock:
            if type(self.pixels) is PendingFile and not (self.operations or is_grey or in_planes):
                return self.pixels.pixels()
            if self.operations or type(self.pixels) is PendingFile or self.pixels.strides != strides:
                pixels = np.ndarray((height, width, 3), np.uint8, np.empty(shape, np.uint8), 0, strides)
                self.write(pixels.transpose(2, 0, 1)[None])
                self.pixels, self.operations = pixels, ()
        return self.pixels[..., 0] if is_grey else self.pixels.transpose(2, 0, 1) if in_planes else self.pixels

    def realise(self, reason: str = "") -> Any:
        """The real core, which it holds from now on. With a reason, that is a fallback, unless the image is tiny."""
        with self._lock:
            if self.real is None:
                if reason and self.colour is None and len(self) >= LEAST_PIXELS and thread.session:
                    thread.session.fall_back(self.file, reason)
                self.real = self._real_copy()
                self.pixels, self.operations, self.colour = None, (), None
        return self.real

    def _real_copy(self) -> Any:
        with paused():
            if self.colour is not None:
                return Image.new(self._mode, self._size, self.colour[: len(self._mode)]).im
            return Image.frombytes(self._mode, self._size, self.settle().data).im

    # ---- Recording ----

    def branch(self) -> Core:
        """One with the same pixels, on which to record more. Work that several would repeat is done first."""
        with self._lock:
            if self.real is None:
                self._uses += 1
                is_costly = self._uses > 1 or len(self.operations) > MOST_OPERATIONS
                if self.operations and self.colour is None and is_costly:
                    self.settle()
                return Core(self._mode, self._size, self.pixels, self.operations, self.file)
        count_call()
        with paused():
            return Core(self.mode, self.size, as_pixels(Image.Image()._new(self.real).tobytes(), self.mode, self.size))

    def then(self, *operations: Operation, size: tuple[int, int] | None = None, mode: str | None = None) -> Core:
        core = self.branch()
        core.operations += operations
        core._size, core._mode = size or core._size, mode or core._mode
        return core

    def takes(self, name: str, *, is_slow: bool = False) -> bool:
        """Only a call that is slow in Pillow is worth the copy out of a real core."""
        if self.real is None:
            return self._mode != "HSV" and name not in differing
        (width, height), is_ours = self.real.size, is_slow and self.real.mode in MODES and name not in differing
        return is_ours and width * height >= LEAST_PIXELS and fits(height, width)

    def in_pillow(self, name: str, *arguments: Any) -> Any:
        reason = DIFFERS if name in differing else OTHER_ARGUMENTS
        return getattr(self.realise(reason), name)(*(real_of(each, reason) for each in arguments))

    def become(self, other: Core) -> None:
        self.pixels, self.operations, self.file, self.real, self.colour = (
            other.pixels,
            other.operations,
            other.file,
            None,
            None,
        )

    # ---- What Pillow asks of a core ----

    def __getattr__(self, name: str) -> Any:
        return getattr(self.realise(LACKING), name)

    @property
    def mode(self) -> str:
        return self._mode if self.real is None else self.real.mode

    @property
    def size(self) -> tuple[int, int]:
        return self._size if self.real is None else self.real.size

    @property
    def bands(self) -> int:
        return len(self._mode) if self.real is None else self.real.bands

    @property
    def readonly(self) -> int:
        return 0 if self.real is None else self.real.readonly

    def __len__(self) -> int:
        return self.size[0] * self.size[1]

    def pixel_access(self, is_read_only: int) -> Any:
        """Nearly every method of an image asks for one, and drops it."""
        return _PixelAccess(self, is_read_only) if self.real is None else self.real.pixel_access(is_read_only)

    def copy(self) -> Any:
        if self.colour is not None:
            return Core.filled(self._mode, self._size, self.colour)
        return self.branch() if self.real is None else self.real.copy()

    def crop(self, box: Any) -> Any:
        left, top, right, bottom = box
        if self.takes("crop") and _is_plain(box) and fits(*(size := (bottom - top, right - left))):
            return self.then(Crop(size, top, left), size=size[::-1])
        return self.in_pillow("crop", box)

    def transpose(self, method: Any) -> Any:
        if self.takes("transpose") and isinstance(method, int) and method in _TRANSPOSES:
            return self.then(*_TRANSPOSES[method], size=self._size if method in (0, 1, 3) else self._size[::-1])
        return self.in_pillow("transpose", method)

    def resize(self, size: Any, method: Any, box: Any) -> Any:
        was = self.size
        is_plain = isinstance(method, int) and 0 <= method <= 5 and _is_plain(size) and len(size) == 2 and fits(*size)
        if is_plain and type(box) is tuple and box == (0, 0, *was) and self.takes("resize", is_slow=method != NEAREST):
            size = int(size[0]), int(size[1])
            return self.then(resize_as_pillow(was[::-1], size[::-1], method), size=size)
        return self.in_pillow("resize", size, method, box)

    def convert(self, mode: Any, *dither: Any) -> Any:
        operations = _CONVERSIONS.get((self.mode, mode)) if type(mode) is str and _is_plain(dither) else None
        if (
            operations is None
            or "convert" in differing
            or not (self.real is None or self.takes("", is_slow=mode == "HSV"))
        ):
            return self.in_pillow("convert", mode, *dither)
        if self.colour is not None and not operations:
            return Core.filled(mode, self._size, self.colour)
        if mode == "L" and self.operations:  # ImageEnhance goes on to use both images
            self.settle()
        return self.then(*operations, mode=mode)

    def split(self) -> Any:
        if self.real is not None or "split" in differing:
            return self.in_pillow("split")
        return tuple(
            Core("L", self._size, as_pixels(plane, "L", self._size), (), self.file)
            for plane in self.settle(in_planes=True)
        )

    def point(self, table: Any, mode: Any) -> Any:
        if self.takes("point") and mode is None and type(table) is list and len(table) == 256 * self.bands:
            try:
                return self.then(LookUp(bytes(table) * (3 // self.bands)))
            except (TypeError, ValueError):  # Pillow clips what is no byte
                pass
        return self.in_pillow("point", table, mode)

    def histogram(self, *mask: Any) -> Any:
        return self.in_pillow("histogram", *mask) if mask or self.real is not None else self._real_copy().histogram()

    def gaussian_blur(self, radii: Any, *passes: Any) -> Any:
        is_plain = type(radii) is tuple and len(radii) == 2 and _is_plain(radii, (int, float)) and not passes
        if is_plain and 0 < radii[0] == radii[1] <= MAX_RADIUS and self.takes("gaussian_blur", is_slow=True):
            return self.then(Adjust(ADJUSTMENTS["box_blur"], radii[0], AS_PILLOW))
        return self.in_pillow("gaussian_blur", radii, *passes)

    def filter(self, *arguments: Any) -> Any:
        is_smooth = len(arguments) == 4 and arguments[3] is ImageFilter.SMOOTH.filterargs[3]
        if is_smooth and arguments[:3] == ((3, 3), 13, 0) and self.takes("filter", is_slow=True):
            return self.then(SMOOTH)
        return self.in_pillow("filter", *arguments)

    def paste(self, source: Any, box: Any, *mask: Any) -> None:
        if self.takes("paste") and not mask and _is_plain(box) and len(box) == 4:
            left, top, right, bottom = box
            if type(source) is not Core:
                if (colour := colour_of(self._mode, source)) and left < right and top < bottom:
                    return self.become(self.then(Paint(top, left, (bottom - top, right - left), colour)))
            elif (
                self.colour
                and source.takes("paste")
                and (source.mode, *source.size) == (self._mode, right - left, bottom - top)
            ):
                return self.become(source.then(Crop(self._size[::-1], -top, -left, 0, self.colour)))
        return self.in_pillow("paste", source, box, *mask)

    def transform(self, box: Any, source: Any, method: Any, matrix: Any, kind: Any, clears: Any) -> None:
        """Pillow calls it on a new image, which `clears` makes black."""
        colour = (0, 0, 0) if clears else self.colour
        is_plain = method == Image.Transform.AFFINE and _is_plain(matrix, (int, float)) and len(matrix) == 6
        is_whole = box == (0, 0, *self.size) and fits(*self.size) and type(source) is Core and source.mode == self.mode
        if colour and is_plain and is_whole and source.takes("transform", is_slow=kind != NEAREST):
            return self.become(source.then(Warp(self.size[::-1], int(kind), AS_PILLOW, tuple(matrix), colour)))
        return self.in_pillow("transform", box, source, method, matrix, kind, clears)


class _PixelAccess:
    """What `Image.load` returns. Its first use gives the image real pixels."""

    _real: Any

    def __init__(self, core: Core, is_read_only: int) -> None:
        self._made_from = core, is_read_only

    def __getattr__(self, name: str) -> Any:
        if name != "_real":
            return getattr(self._real, name)
        core, is_read_only = self._made_from
        self._real = core.realise(LACKING).pixel_access(is_read_only)
        return self._real

    def __getitem__(self, place: Any) -> Any:
        return self._real[place]

    def __setitem__(self, place: Any, colour: Any) -> None:
        self._real[place] = colour


def real_of(value: Any, reason: str) -> Any:
    return value.realise(reason) if type(value) is Core else value


def as_pixels(data: Any, mode: str, size: tuple[int, int]) -> np.ndarray:
    """Pillow's bytes of an image, as [H, W, 3] without a copy."""
    width, height = size
    return np.ndarray((height, width, 3), np.uint8, data, 0, (width, 1, 0) if mode == "L" else (3 * width, 3, 1))


def colour_of(mode: str, ink: Any) -> Colour | None:
    """None for all but the usual ways to give one."""
    if type(ink) is int and 0 <= ink <= 255:
        return (ink, ink, ink) if mode == "L" else (ink, 0, 0)
    if type(ink) is tuple and len(ink) == len(mode) and all(type(each) is int and 0 <= each <= 255 for each in ink):
        return ink * (3 // len(ink))
    return None


def _is_plain(numbers: Any, kinds: Any = int) -> bool:
    """Whole numbers, or also floats, that are small enough for our C."""
    if type(numbers) not in (tuple, list):
        return False
    return all(isinstance(each, kinds) and -MAX_COEFFICIENT < each < MAX_COEFFICIENT for each in numbers)
