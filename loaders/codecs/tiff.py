"""A TIFF gives its picture, or a refusal that names its layout. Pillow gets only the layouts that it reads rightly."""

from __future__ import annotations

import io
from collections.abc import Callable

from PIL import Image, TiffImagePlugin

from . import loading, tiff_bands
from .stored_values import Stored, Values, grey_values, values_reader
from .tiff_layout import (
    BYTE_COMPRESSIONS,
    CMYK,
    GREY,
    PALETTE,
    RGB,
    UNCOMPRESSED,
    UNSIGNED,
    WHITE_IS_ZERO,
    TiffLayout,
    read_layout,
)

SIGNATURES = tuple(TiffImagePlugin.PREFIXES)
_MODES = {WHITE_IS_ZERO: "L", GREY: "L", RGB: "RGB", CMYK: "CMYK"}
_ALPHAS = {1: "a", 2: "A", 999: "A"}  # CorelDRAW writes the last


def load(data: bytes, check_size: Callable[[int, int], None]) -> tuple[Stored, int]:
    """The first picture, and the orientation that is still to be applied to it."""
    layout = read_layout(data)
    check_size(layout.width, layout.height)
    if layout.is_sparse or (_MODES.get(layout.colours) == "L" and layout.bands > 2 and not _is_old_jpeg(layout)):
        raise _refusal(layout)
    if not _is_old_jpeg(layout) and layout.is_too_short(len(data)):
        raise OSError("truncated")
    try:
        if (mode := _mode(layout)) and tiff_bands.can_read(layout) and not _is_ordinary(data, layout, mode):
            array = tiff_bands.read(data, layout, len(mode))
            values = Values(array, mode, inverted=layout.colours == WHITE_IS_ZERO)
            return Stored(None, lambda: values), layout.orientation
        return _with_pillow(data, layout), 1  # Pillow turns a TIFF while loading it
    except OSError as error:
        if any(start + length > len(data) for start, length in zip(layout.offsets, layout.lengths, strict=False)):
            raise OSError("truncated") from error
        if layout.compression not in BYTE_COMPRESSIONS:  # libtiff does not say whether it lacks the codec
            raise ValueError(f"it is a TIFF with {layout}, which this Pillow failed to decompress") from error
        raise


def _mode(layout: TiffLayout) -> str | None:
    """Pillow's name for the bands that make the picture. Any others come after them."""
    mode = _MODES.get(layout.colours)
    if mode is None or layout.bands < len(mode):
        return None
    if layout.bands == len(mode) or mode == "CMYK":
        return mode
    return mode + _ALPHAS.get(layout.extra_bands[0] if layout.extra_bands else 2, "")


def _is_ordinary(data: bytes, layout: TiffLayout, mode: str) -> bool:
    """Whether every release of Pillow gives all the bits of this layout, and sooner than `tiff_bands`."""
    plain = layout.numbers == (UNSIGNED,) and not layout.planar and layout.bands == len(mode)
    grey_16 = layout.bits == (16,) and layout.colours == GREY and mode == "L"
    eight = layout.bits == (8,) and mode != "La" and (layout.colours != WHITE_IS_ZERO or mode == "L")
    return plain and (eight or grey_16) and not data.startswith(b"MM\0\x2b")  # a big-endian BigTIFF


def _with_pillow(data: bytes, layout: TiffLayout) -> Stored:
    if _pillow_misreads(layout):
        raise _refusal(layout)
    try:
        image = TiffImagePlugin.TiffImageFile(io.BytesIO(data))
    except SyntaxError as error:
        raise _refusal(layout) from error
    # This lifts Pillow's pixel limit, which is below ours.
    image.im = Image.new(image.mode, (layout.width, layout.height), None).im
    loading.load(image, data)
    if layout.bits == (12,):
        return Stored(None, lambda: grey_values(image, white=4095))
    return Stored(image, values_reader(image, data))


def _pillow_misreads(layout: TiffLayout) -> bool:
    if layout.numbers != (UNSIGNED,) or (max(layout.bits) > 8 and (layout.bands, layout.colours) != (1, GREY)):
        return True
    if layout.compression != UNCOMPRESSED:
        return False
    # Without libtiff, which it uses only to decompress, it takes a plane for plain bytes or bits.
    plain_plane = layout.bands == 1 and (layout.colours, layout.bits) in ((PALETTE, (8,)), (GREY, (1,)))
    return layout.subsampled or (layout.planar and (layout.reversed_bits or not plain_plane))


def _is_old_jpeg(layout: TiffLayout) -> bool:
    """Such a file is in colour, whatever its tags say."""
    return layout.compression == 6


def _refusal(layout: TiffLayout) -> ValueError:
    return ValueError(f"it is a TIFF with {layout}, which cannot be read as a picture. Save it as grey or RGB")
