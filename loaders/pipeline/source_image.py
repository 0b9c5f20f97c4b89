"""What a picture's operations start from: a JPEG that the C will decode, pixels, or whatever a user's step returned."""

from __future__ import annotations

import io
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image

from .. import native
from ..codecs import any_format, jpeg_header, turbo
from ..codecs.native import inspect
from ..codecs.options import Decode
from .image_type import PILLOW, ImageType, fits, form_of


class SourceImage:
    """`form` is None for a value that our steps cannot take. Pixels and images are made when they are needed."""

    __slots__ = ("_info", "_open", "_pixels", "_value", "form", "jpeg", "size")

    def __init__(self, form: ImageType | None, size: tuple[int, int]) -> None:
        self.form = form
        self.size = size
        self.jpeg: bytes | None = None
        self._pixels: np.ndarray | None = None
        self._value: Any = None
        self._open: Callable[[], Any] | None = None
        self._info: Callable[[], dict[Any, Any]] = dict

    @classmethod
    def of_value(cls, value: Any) -> SourceImage:
        form = form_of(value)
        origin = cls(form, (0, 0) if not form else tuple(value.shape[1:]) if form.is_tensor else value.size[::-1])
        origin._value = value
        if isinstance(value, Image.Image):
            origin._info = value.info.copy
        return origin

    @classmethod
    def of_pixels(cls, pixels: np.ndarray, form: ImageType) -> SourceImage:
        """From [H, W, 3] bytes, which are never written to."""
        origin = cls(form, (pixels.shape[0], pixels.shape[1]))
        origin._pixels, origin._open = pixels, lambda: as_value(pixels.transpose(2, 0, 1)[: form.channels].copy(), form)
        return origin

    @classmethod
    def _of_file(cls, data: bytes, open_image: Callable[[], Image.Image], *, exif: bool, limit: float) -> SourceImage:
        """`open_image` is the reference, which serves for all that the fast decoders leave alone.

        It turns the picture if `exif` is true, and takes up to `limit` pixels without a word.
        """
        stored = inspect(data, exif)
        if stored and stored[2] == 1 and stored[0] * stored[1] <= limit and fits(stored[0], stored[1]):
            origin = cls(PILLOW, stored[:2])
            origin.jpeg = data
        elif not stored and (pixels := _of_several_scans(data, exif, limit)) is not None:
            origin = cls.of_pixels(pixels, PILLOW)
        else:
            return cls.of_value(open_image())
        origin._open, origin._info = open_image, partial(_info_of, data)
        return origin

    @classmethod
    def of_decoded(cls, name: str, data: bytes, step: Decode) -> SourceImage:
        """A file as an ImageDataset reads it."""
        open_image = partial(any_format.decode, name, data, step)
        return cls._of_file(data, open_image, exif=step.exif, limit=any_format.MAX_PIXELS)

    @classmethod
    def of_converted(cls, data: bytes, open_image: Callable[[], Image.Image], *, exif: bool) -> SourceImage:
        """A file that `open_image` reads as `Image.open(file).convert("RGB")` does."""
        limit = Image.MAX_IMAGE_PIXELS or any_format.MAX_PIXELS
        return cls._of_file(data, lambda: upright(open_image()) if exif else open_image(), exif=exif, limit=limit)

    def value(self) -> Any:
        """As the original pipeline would have it."""
        if self._open:
            self._value, self._open = self._open(), None
        return self._value

    def info(self) -> dict[Any, Any]:
        """Pillow passes a file's EXIF and profile from each image to the next, and a user's step may read them."""
        return self._info()

    def for_kernel(self) -> bytes | np.ndarray:
        return self.jpeg or self.pixels()

    def pixels(self) -> np.ndarray:
        """[H, W, 3] bytes. After this, the JPEG is not decoded again."""
        if self._pixels is None:
            jpeg, self.jpeg = self.jpeg, None
            pixels = np.empty((*self.size, 3), np.uint8) if jpeg else None
            if not (jpeg and native.kernel.decode_jpeg(jpeg, 1, pixels)):
                value = self.value()
                if isinstance(value, torch.Tensor):
                    pixels = value.as_subclass(torch.Tensor).expand(3, -1, -1).permute(1, 2, 0).contiguous().numpy()
                else:
                    pixels = np.asarray(value if value.mode == "RGB" else value.convert("RGB"))
            self._pixels = pixels
        assert self._pixels is not None
        return self._pixels


def upright(image: Image.Image) -> Image.Image:
    image.load()  # which turns a TIFF
    return any_format.turned(image, any_format.orientation_of(image))


def as_value(planes: np.ndarray, form: ImageType) -> Any:
    """[C, H, W] bytes as a Pillow image or a tensor."""
    if form.is_tensor:
        return torch.from_numpy(planes).as_subclass(form.type)
    bands = [Image.fromarray(plane) for plane in planes]
    return Image.merge("RGB", bands) if form.channels == 3 else bands[0].copy()


def _of_several_scans(data: bytes, exif: bool, limit: float) -> np.ndarray | None:
    """Pillow does not say whether such a JPEG is whole, so going through it would take a second decode."""
    header = jpeg_header.read_header(data)
    if not header or header.one_scan or header.height * header.width > limit:
        return None
    pixels = turbo.decode_jpeg(data, header) if turbo.plain_orientation(header, data, exif=exif) == 1 else None
    return None if pixels is None else pixels.copy()


def _info_of(jpeg: bytes) -> dict[Any, Any]:
    with suppress(Exception):  # Pillow raises many types for damaged metadata
        return Image.open(io.BytesIO(jpeg)).info
    return {}
