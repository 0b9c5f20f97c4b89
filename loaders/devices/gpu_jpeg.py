"""Decode a list of JPEGs on a device: with nvJPEG on an NVIDIA GPU, and with libjpeg-turbo on the CPU."""

from __future__ import annotations

import io
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import simplejpeg
import torch
import torchvision.io
from PIL import Image
from torch.nn.functional import avg_pool2d, pad

from ..codecs import jpeg_header, jpeg_scans
from . import synchronize

_APP1, _COMMENT, _SCAN = 0xE1, 0xFE, 0xDA
# The rows and columns of pixels that share one sample of colour.
_CELLS = {"444": (1, 1), "Gray": (1, 1), "422": (1, 2), "420": (2, 2)}


class File(NamedTuple):
    data: torch.Tensor
    cell: tuple[int, int]


def prepare(data: bytes, header: jpeg_header.Header) -> File | None:
    """The file as `decode` takes it, or None if nvJPEG might be slow on it, refuse it or silently get it wrong."""
    # Up to 4 pixels wide, libjpeg does not interpolate colour.
    if not (header.baseline and header.width > 4 and data.endswith(jpeg_scans.END)):
        return None
    if not header.one_scan or jpeg_scans.may_be_padded(data):  # if these are cut, their last pixel does not show it
        return None
    try:
        _, _, colours, sampling = simplejpeg.decode_jpeg_header(data)
    except (ValueError, KeyError):
        return None
    if colours not in ("YCbCr", "Gray") or sampling not in _CELLS:
        return None
    # One library applies the EXIF orientation and the other does not, so neither is shown it.
    plain, at = bytearray(data), 2
    while plain[at + 1] != _SCAN:
        if plain[at + 1] == _APP1:
            plain[at + 1] = _COMMENT
        at += 2 + (plain[at + 2] << 8 | plain[at + 3])
    return File(torch.frombuffer(plain, dtype=torch.uint8), _CELLS[sampling])


def decode(files: list[File], device: torch.device) -> list[torch.Tensor | None]:
    """Each file's uint8 [3, H, W] pixels as they are stored, or None where the decoder refuses it."""
    try:
        return list(_decode_all([file.data for file in files], device))
    except (RuntimeError, ValueError):  # one bad file fails the whole call
        synchronize(device)  # the decoder's own stream may still be writing into the outputs that it gave up
    if len(files) == 1:
        return [None]
    return decode(files[: len(files) // 2], device) + decode(files[len(files) // 2 :], device)


def repeats_colour(device: torch.device) -> bool:
    """Whether the decoder repeats each sample of colour over its cell, as nvJPEG does, where Pillow interpolates.

    Raises if a sound file does not decode. Otherwise a broken decoder would pass for one that refuses every file.
    """
    file, noise = io.BytesIO(), np.random.default_rng(0).integers(64, 192, (32, 32, 3), np.uint8)
    Image.fromarray(noise.repeat(2, 0).repeat(2, 1)).save(file, "JPEG", quality=95, subsampling="4:2:0")
    try:
        [image] = _decode_all([torch.frombuffer(bytearray(file.getvalue()), dtype=torch.uint8)], device)
    except (RuntimeError, OSError) as error:
        cause = " ".join(str(error).split()).rstrip(".")
        raise OSError(
            f'nvjpeg cannot decode on {device} ({cause}). Use "threads", or reinstall torchvision.'
        ) from error
    plain, wanted = image[None].float(), np.asarray(Image.open(file)).transpose(2, 0, 1)
    as_it_is, mended = (abs(np.array(each.tolist()) - wanted).mean() for each in (plain, blend_colour(plain, (2, 2))))
    return bool(mended < as_it_is)


def blend_colour(image: torch.Tensor, cell: tuple[int, int]) -> torch.Tensor:
    """Give float [1, 3, H, W] pixels with repeated colour the blend of libjpeg: 3/4 their cell, 1/4 the next."""
    if cell == (1, 1):
        return image
    luma = (0.299 * image[:, :1]).add_(image[:, 1:2], alpha=0.587).add_(image[:, 2:], alpha=0.114)
    colour = pad(image - luma, (cell[1] - 1,) * 2 + (cell[0] - 1,) * 2, mode="replicate")
    return avg_pool2d(avg_pool2d(colour, cell, stride=1), cell, stride=1).add_(luma).clamp_(0, 255)


def _decode_all(files: list[torch.Tensor], device: torch.device) -> list[torch.Tensor]:
    decode_jpeg = _library()
    if device.type != "cpu":
        # Synchronise first: nvJPEG, on a stream of its own, may write into freed blocks that queued kernels still read.
        torch.get_device_module(device).current_stream(device).synchronize()
    return decode_jpeg(files, device=device)


def _library() -> Callable[..., Any]:
    if hasattr(torchvision.io, "decode_jpeg"):
        return partial(torchvision.io.decode_jpeg, mode=torchvision.io.ImageReadMode.RGB)
    try:
        from torchcodec.decoders import decode_jpeg
    except ImportError as error:
        raise ImportError("This torchvision has no JPEG decoder, so nvjpeg needs `pip install torchcodec`.") from error
    return decode_jpeg
