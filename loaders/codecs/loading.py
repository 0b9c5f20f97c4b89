"""Have Pillow load a picture only if the file holds all of it. Left alone, it fills in some that are cut."""

from __future__ import annotations

from typing import Any

from PIL import Image, ImageFile

from .. import native
from ..current_session import paused
from . import jpeg_header, jpeg_scans, png, png_chunks, webp

_CODESTREAM = b"\xff\x4f\xff\x51"
MOST_COPIED_PIXELS = 16 << 20  # of a picture that we decode for Pillow, which for a moment is held twice
_UNWRITTEN = 77  # any value would do. A pixel that really has it only costs a closer look


def _is_short_for(image: Image.Image, data: bytes) -> bool:
    """Whether to check the file first, since a decoder could fill gigabytes before it finds that data is missing."""
    return image.width * image.height > max(4 << 20, 32 * len(data))


def bypass(image: Any, data: bytes) -> png.Png | webp.WebP | None:
    """For a file that Pillow has opened and not loaded, if its pixels need not go through Pillow's decoder."""
    codec = {"PNG": png, "WEBP": webp}.get(image.format) if native.kernel else None
    return codec.inspect(image, data) if codec else None


def load_bypassing(image: Any, found: png.Png | webp.WebP | None) -> bool:
    """Whether the image now has its pixels, in its own mode. If not, it is as it was."""
    with paused():
        core = found.core(image) if found and image.width * image.height <= MOST_COPIED_PIXELS else None
    if found and core is not None:
        image.im, image.readonly = core, 0
        found.finish(image)
    return core is not None


def load(image: Any, data: bytes) -> None:
    """For any format but JPEG."""
    if image.format == "PNG":
        _load_png(image, data)
    elif image.format == "JPEG2000" and data.rfind(jpeg_scans.END, data.find(_CODESTREAM)) < 0:
        raise OSError("truncated")
    else:
        _load_strictly(image)


def load_jpeg(image: Any, data: bytes) -> bool:
    """Whether a usual JPEG has loaded with no sign of a cut. Any other needs `jpeg_scans.whole`, which costs more."""
    header = jpeg_header.read_header(data)
    if not (header and header.baseline and header.one_scan) or _is_short_for(image, data):
        return False
    if data.rfind(jpeg_scans.END, header.scan_at) < 0 or jpeg_scans.may_be_padded(data):
        return False
    try:
        _load_strictly(image)
    except OSError:  # that end marker may belong to data that follows the picture
        return False
    with paused():  # this call is not the user's, so it is no fallback of theirs
        corner = image.getpixel((image.width - 1, image.height - 1))  # what follows an early end marker is mid-grey
    return not all(value in (127, 128) for value in (corner if isinstance(corner, tuple) else [corner]))


def _load_png(image: Any, data: bytes) -> None:
    """Pillow stops without a word where the compressed data ends, so a pixel that it writes late is marked first."""
    if _is_short_for(image, data) or not png_chunks.has_right_checksums(data):
        png_chunks.check_rows(data)
        image.load()
        return
    late = image.width - 1, max(0, image.height - 1 - (image.height % 2 if image.info.get("interlace") else 0))
    ImageFile.ImageFile.load_prepare(image)
    image.im.putpixel(late, _UNWRITTEN)
    mark = image.im.getpixel(late)
    image.load()
    if image.getpixel(late) == mark:
        png_chunks.check_rows(data)


def _load_strictly(image: Any) -> None:
    """Any library in the program may have set Pillow's LOAD_TRUNCATED_IMAGES, which is global."""
    if not (ImageFile.LOAD_TRUNCATED_IMAGES and isinstance(image, ImageFile.ImageFile)):
        image.load()
        return

    def read(count: int) -> bytes:
        if not (found := image.fp and image.fp.read(count)):
            raise OSError("truncated")
        return found

    vars(image)["load_read"] = read
    try:
        image.load()
    finally:
        del vars(image)["load_read"]
