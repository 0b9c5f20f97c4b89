"""Which files earlier releases read otherwise than we do, so that what they stored from those is not served."""

from __future__ import annotations

import io

import numpy as np
from PIL import Image, TiffImagePlugin

from .. import native
from ..codecs import any_format, jpeg_header, jpeg_scans, rgb, tiff

_RESTART_INTERVAL = b"\xff\xdd"


def may_have_been_misread(name: str, data: bytes) -> bool:
    """Whether 41fe4f8 or 40d63e6 may have given other pixels under default options, or loaded what we refuse.

    An ordinary JPEG costs a look at its markers. Any other file costs about a decode, and a TIFF two.
    """
    try:
        if data.startswith(jpeg_header.SIGNATURE):
            if not _is_regular_jpeg(data):
                jpeg_scans.whole(data)
            return False
        stored, turn = any_format.load(data, exif=True)
        image = rgb.with_8_bits(name, stored, any_format.UPRIGHT)
        if rgb.has_alpha(image) and rgb.hides_colours(image.convert("RGBA")):
            return True
        earlier = _tiff_as_41fe4f8_read_it(data) if data.startswith(tiff.SIGNATURES) else None
        return earlier is not None and not _are_equal(earlier, any_format.turned(_over_white(image), turn))
    except MemoryError:
        raise
    except Exception:  # we refuse it, for whichever reason
        return True


def _are_equal(first: Image.Image, second: Image.Image) -> bool:
    return first.size == second.size and first.tobytes() == second.tobytes()


def _is_regular_jpeg(data: bytes) -> bool:
    """With nothing for libjpeg to warn of first, both releases noticed a cut, and so stored nothing."""
    header = jpeg_header.read_header(data)
    return bool(
        header
        and native.kernel
        and native.kernel.jpeg_header(data)
        and data.find(_RESTART_INTERVAL, 0, header.scan_at) < 0
        and data.endswith(jpeg_scans.END)
        and not jpeg_scans.may_be_padded(data)
    )


def _tiff_as_41fe4f8_read_it(data: bytes) -> Image.Image | None:
    """It left every layout to Pillow. None for a file that it refused."""
    try:
        image: Image.Image = TiffImagePlugin.TiffImageFile(io.BytesIO(data))
        image.load()
    except (OSError, SyntaxError, ValueError):
        return None
    if image.mode.startswith(("I", "F")):
        values, white = np.asarray(image), 1 if image.mode == "F" else 65535
        if not 0 <= values.min() <= values.max() <= white:
            return None
        image = Image.fromarray(np.rint(values * np.float32(255 / white)).astype(np.uint8))
    return _over_white(image)


def _over_white(image: Image.Image) -> Image.Image:
    return (rgb.over_white(image.convert("RGBA")) if rgb.has_alpha(image) else image).convert("RGB")
