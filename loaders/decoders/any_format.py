"""Any file to the upright RGB picture that a viewer shows. What counts as a bad file is decided here, for all paths."""

from __future__ import annotations

import io

import numpy as np
from PIL import ExifTags, Image

from ..errors import BadImageError
from ..transforms.steps import Decode
from . import jpeg_header

MAX_PIXELS = 16_384 * 16_384  # above a 200-megapixel phone's photos
UPRIGHT = Decode(exif=True, draft=False)
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "JPEG2000", "PPM")
HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")

_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

Image.init()


def decode(name: str, data: bytes, step: Decode = UPRIGHT) -> Image.Image:
    """The first frame in RGB, with any transparency laid over white."""
    try:
        image = _open(data)
        _check_size(*image.size)
        image.load()
        if image.format in ("JPEG", "MPO") and _looks_unfinished(image, data) and jpeg_header.ends_early(data):
            raise ValueError("truncated")
        # Pillow turns a TIFF while loading it, and its older releases leave the tag behind.
        turn = _TURNS.get(_orientation(image)) if step.exif and image.format != "TIFF" else None
        picture = _to_rgb(image)
        return picture if turn is None else picture.transpose(turn)
    except MemoryError:
        raise
    except Exception as error:  # Pillow's plugins raise many types for damaged data
        raise BadImageError(name, _reason(error, data)) from error


def orientation(data: bytes) -> int:
    """A JPEG's EXIF orientation from 1 to 8, without decoding it; 0 if Pillow cannot open the file."""
    try:
        return _orientation(_open(data))
    except Exception:
        return 0


def _open(data: bytes) -> Image.Image:
    # Image.open has a pixel limit of its own, below some cameras' photos, and only a global setting lifts it.
    for name in FORMATS:
        factory, accept = Image.OPEN.get(name, (None, None))
        if factory and accept and accept(data[:16]) is True:
            try:
                return factory(io.BytesIO(data), "")
            except SyntaxError:
                if name != "AVIF":  # AVIF and HEIF share a signature
                    raise
    if data[4:8] == b"ftyp" and data[8:12] in HEIF_BRANDS:
        try:
            from pi_heif import open_heif  # its Pillow plugin would change the user's Image.open
        except ImportError:
            raise ValueError("HEIC files need the `heic` extra (pip install pi-heif)") from None
        heif = open_heif(io.BytesIO(data))
        _check_size(*heif.size)
        return heif.to_pillow()
    if data[8:12] in (b"avif", b"avis", b"WEBP"):
        raise ValueError(
            f"it is damaged, or this Pillow was built without {'WebP' if b'WEBP' in data[:12] else 'AVIF'}"
        )
    raise ValueError("it is not an image in a known format")


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise ValueError(f"its {width} x {height} pixels are over the limit of {MAX_PIXELS:,}")


def _orientation(image: Image.Image) -> int:
    try:
        value = image.getexif().get(ExifTags.Base.Orientation, 1)
    except Exception:  # viewers show a photo with damaged metadata as it is stored
        return 1
    return int(value) if value in _TURNS else 1


def _looks_unfinished(image: Image.Image, data: bytes) -> bool:
    """Pillow accepts half a JPEG with an end marker added, and leaves the rest mid-grey, or blurred if progressive."""
    if image.info.get("progressive") and not jpeg_header.has_final_scan(data):
        return True
    corner = image.getpixel((image.width - 1, image.height - 1))
    return all(value in (127, 128) for value in (corner if isinstance(corner, tuple) else [corner]))


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow would clip these to white or black
        white = 1 if image.mode == "F" else 65535
        values = np.asarray(image)
        if not 0 <= values.min() <= values.max() <= white:
            raise ValueError(f"its pixel values lie outside 0 to {white}, so their brightness is unknown")
        image = Image.fromarray(np.rint(values * np.float32(255 / white)).astype(np.uint8))
    if image.mode in ("RGBA", "LA", "PA") or "transparency" in image.info:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _reason(error: Exception, data: bytes) -> str:
    if not data:
        return "the file is empty"
    if (header := jpeg_header.read_header(data)) and header.bits != 8:
        return f"it is a {header.bits}-bit JPEG, and only 8-bit ones can be decoded"
    if "truncated" in str(error).lower():
        return f"the {'JPEG' if data.startswith(jpeg_header.SIGNATURE) else 'image'} ends early"
    text = " ".join(str(error).split())
    return text.rstrip(".") if type(error) is ValueError else f"the image is damaged ({text})"
