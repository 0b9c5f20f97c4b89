"""What a compiled transform makes of the image and the mask that it is called with."""

from __future__ import annotations

import io
import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageFile
from torchvision import tv_tensors

from ..codecs import jpeg_header, jpeg_scans, loading, pictures
from ..codecs.options import Decode
from .readers import patches
from .source_image import SourceImage, pillow_opens, upright

_ENCODED = (bytes, bytearray, memoryview)
FILES = (str, os.PathLike, *_ENCODED)


def source_of(image: Any, decode: Decode, decoder: str) -> SourceImage:
    if not isinstance(image, FILES):
        return SourceImage.of_value(upright(image) if decode.exif and isinstance(image, Image.Image) else image)
    data = _read(image)

    def open_image() -> Image.Image:
        return upright(_open_in_rgb(data, image)) if decode.exif else _open_in_rgb(data, image)

    decoder = "pillow" if patches.is_patch(Image.open) else decoder
    found = pictures.inspect(data, decoder, exif=decode.exif, drops_alpha=True)
    if found and pillow_opens(found.size):
        return SourceImage.of_picture(found, open_image, may_reduce=decode.draft)
    return SourceImage.of_value(open_image())


def is_mask(second: Any) -> bool:
    """v2 takes a Pillow image for a second image. It would leave these where they are, unless they are a Mask."""
    is_array = isinstance(second, np.ndarray) or type(second) in (torch.Tensor, tv_tensors.Mask)
    return isinstance(second, FILES) or (is_array and second.ndim >= 2)


def mask_of(mask: Any, *, exif: bool) -> tv_tensors.Mask:
    """A palette's indices are kept."""
    if isinstance(mask, FILES):
        mask = _open(_read(mask), mask)
    if isinstance(mask, Image.Image):
        return tv_tensors.Mask(upright(mask) if exif else mask, device="cpu")
    return tv_tensors.Mask(torch.from_numpy(mask.copy()) if isinstance(mask, np.ndarray) else mask)


def _read(file: Any) -> bytes:
    return bytes(file) if isinstance(file, _ENCODED) else Path(file).read_bytes()


def _name(file: Any) -> str:
    return "the given bytes" if isinstance(file, _ENCODED) else os.fsdecode(file)


def _open(data: bytes, given: Any) -> Image.Image:
    """Pillow's errors, with the file's name. It raises for the cuts that Pillow overlooks too."""
    try:
        image = Image.open(io.BytesIO(data))
        if ImageFile.LOAD_TRUNCATED_IMAGES:
            image.load()
        elif not data.startswith(jpeg_header.SIGNATURE):
            loading.load(image, data)
        elif not loading.load_jpeg(image, data):
            image = Image.open(io.BytesIO(jpeg_scans.whole(data)))
            image.load()
    except OSError as error:
        cause = "image file is truncated" if str(error) == "truncated" else error
        if isinstance(error, Image.UnidentifiedImageError):
            cause = "it is not an image in a known format"
        raise type(error)(f"{_name(given)}: {cause}") from error
    return image


def _open_in_rgb(data: bytes, given: Any) -> Image.Image:
    image = _open(data, given)
    if image.mode.startswith(("I", "F")) and np.asarray(image).max() > 255:
        warnings.warn(
            'A compiled transform reads a file as Image.open(file).convert("RGB") does, which clips values over 255. '
            "Call it with Image.open(file) to keep them, or give it to an ImageDataset, which scales them.",
            stacklevel=2,
        )
    return image.convert("RGB")
