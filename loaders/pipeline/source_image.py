"""What an image's operations start from: a file, pixels, or whatever a user's step returned."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image

from .. import native
from ..codecs import any_format, loading
from ..codecs.pictures import Picture
from .image_type import PILLOW, ImageType, type_of
from .levels import BYTES
from .operations import TURNS, Program, Size, reduction


class SourceImage:
    """`image_type` is None for a value that our steps cannot take. Pixels and images are made when they are needed."""

    __slots__ = ("_open", "_pixels", "_value", "image_type", "in_pillow", "info", "may_reduce", "picture", "size")

    def __init__(self, image_type: ImageType | None, size: Size) -> None:
        self.image_type = image_type
        self.size = size  # upright
        self.picture: Picture | None = None
        self.may_reduce = False
        self.in_pillow = False  # whether Pillow runs the operations, in place of our C
        # Pillow passes a file's EXIF and profile from each image to the next, and a user's step may read them.
        self.info: Callable[[], dict[Any, Any]] = dict
        self._pixels: np.ndarray | None = None
        self._value: Any = None
        self._open: Callable[[], Any] | None = None

    @classmethod
    def of_value(cls, value: Any, image_type: ImageType | None = None) -> SourceImage:
        """With `image_type`, it may be of any size."""
        image_type = image_type or type_of(value)
        source = cls(
            image_type,
            (0, 0) if not image_type else tuple(value.shape[1:]) if image_type.is_tensor else value.size[::-1],
        )
        source._value = value
        if isinstance(value, Image.Image):
            source.info = value.info.copy
        return source

    @classmethod
    def of_pixels(cls, pixels: np.ndarray, image_type: ImageType, size: Size | None = None) -> SourceImage:
        """From [H, W, 3] bytes, which are never written to. With `size`, they are a stretched copy of the image."""
        source = cls(image_type, size or pixels.shape[:2])
        source._pixels, source._open = (
            pixels,
            lambda: as_value(pixels.transpose(2, 0, 1)[: image_type.channels].copy(), image_type),
        )
        return source

    @classmethod
    def of_picture(cls, picture: Picture, open_image: Callable[[], Image.Image], *, may_reduce: bool) -> SourceImage:
        """`open_image` gives it upright, through Pillow, which judges a file that turns out to be irregular."""
        source = cls(PILLOW, picture.size[::-1] if picture.orientation > 4 else picture.size)
        source.picture, source.may_reduce = picture, may_reduce and picture.can_reduce
        source._open, source.info = open_image, partial(_info_of, picture)
        return source

    @property
    def can_wait(self) -> bool:
        """Whether it may go to the C together with others. libjpeg-turbo's pixels last only until its next call."""
        return not self.in_pillow and (self.picture is None or self.picture.is_native)

    @property
    def is_interleaved(self) -> bool:
        return isinstance(self._value, torch.Tensor) and self._value.stride()[0] < self._value.stride()[2]

    def value(self) -> Any:
        """As the original pipeline would have it."""
        if self._open:
            self._value, self._open = self._open(), None
        return self._value

    def request(self, index: int, programs: tuple[Program, ...]) -> tuple[Any, ...]:
        """For `kernel.run`."""
        if picture := self.picture:
            factor = reduction(self.size, programs) if self.may_reduce else 1
            if (file := picture.for_kernel(factor)) is not None:
                turn = TURNS[picture.orientation]
                return index, file, picture.size, factor, tuple(turn + each for each in programs) if turn else programs
            self.picture = None
        return index, self.pixels(), self.size, 1, programs

    def run(
        self, index: int, programs: tuple[Program, ...], outputs: tuple[Any, ...], *, was_declined: bool = False
    ) -> None:
        """By itself, with each decoder in turn until one takes it."""
        if was_declined or not native.kernel.run((self.request(index, programs),), outputs)[0]:
            assert self.picture
            self.picture = self.picture.fallback()
            native.kernel.run((self.request(index, programs),), outputs)

    def pixels(self) -> np.ndarray:
        """Upright, as [H, W, 3] bytes. After this, the file is not decoded again."""
        if self.picture:
            pixels = np.empty((1, *self.size, 3), np.uint8)
            self.run(0, ((),), ((pixels.transpose(0, 3, 1, 2), BYTES),))
            self._pixels, self.picture = pixels[0], None
        elif self._pixels is None:
            value = self.value()
            if isinstance(value, torch.Tensor):
                planes = value.as_subclass(torch.Tensor).expand(3, -1, -1).permute(1, 2, 0)
                self._pixels = (planes if value.is_contiguous() else planes.contiguous()).numpy()
            else:
                self._pixels = np.asarray(value if value.mode == "RGB" else value.convert("RGB"))
        assert self._pixels is not None
        return self._pixels


def pillow_opens(size: Size) -> bool:
    """Whether `Image.open` takes an image of this size without a word."""
    return size[0] * size[1] <= (Image.MAX_IMAGE_PIXELS or any_format.MAX_PIXELS)


def upright(image: Image.Image) -> Image.Image:
    image.load()  # which turns a TIFF
    return any_format.turned(image, any_format.orientation_of(image))


def as_value(planes: np.ndarray, image_type: ImageType) -> Any:
    """[C, H, W] bytes as a Pillow image or a tensor."""
    if image_type.is_tensor:
        return torch.from_numpy(planes).as_subclass(image_type.type)
    bands = [Image.fromarray(plane) for plane in planes]
    return Image.merge("RGB", bands) if image_type.channels == 3 else bands[0].copy()


def _info_of(picture: Picture) -> dict[Any, Any]:
    with suppress(Exception):  # Pillow raises many types for damaged metadata
        pixel, image = Image.new("RGB", (1, 1)), any_format.open_image(picture.data)
        if found := loading.bypass(image, picture.data):
            found.finish(image)
        pixel.info = image.info
        return any_format.turned(pixel, picture.orientation).info
    return {}
