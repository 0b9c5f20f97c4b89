"""Any file to the upright RGB picture that a viewer shows. What counts as a bad file is decided here, for all paths."""

from __future__ import annotations

import io
from contextlib import suppress

from PIL import ExifTags, Image

from ..errors import BadImageError
from ..transforms.steps import Decode
from . import jpeg_header, jpeg_scans, png_chunks, tiff
from .rgb import to_rgb
from .stored_values import Stored, values_reader

MAX_PIXELS = 16_384 * 16_384  # above a 200-megapixel phone's photos
UPRIGHT = Decode(exif=True, draft=False)
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "AVIF", "JPEG2000", "PPM")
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
    """The first frame in RGB."""
    try:
        if data.startswith(tiff.SIGNATURES):
            stored, turn = tiff.load(data, _check_size)
        else:
            stored, turn = _load(data, exif=step.exif)
        picture = to_rgb(name, stored, step)
        return picture.transpose(_TURNS[turn]) if turn in _TURNS else picture
    except (MemoryError, Warning):  # a warning that the user has made an error does not make the file bad
        raise
    except Exception as error:  # Pillow's plugins raise many types for damaged data
        raise BadImageError(name, _reason(error, data)) from error


def orientation(data: bytes) -> int:
    """A JPEG's EXIF orientation from 1 to 8, without decoding it; 0 if Pillow cannot open the file."""
    try:
        return _orientation(_open(data))
    except Exception:
        return 0


def _load(data: bytes, *, exif: bool) -> tuple[Stored, int]:
    """The picture, and the orientation to apply to it."""
    if data.startswith(jpeg_header.SIGNATURE):
        stored = Stored(_load_jpeg(data))
    elif data.startswith(png_chunks.SIGNATURE):
        stored = _load_png(data)
    else:
        stored = _load_whole(data)
    assert stored.image
    return stored, _orientation(stored.image) if exif else 1


def _load_whole(data: bytes) -> Stored:
    image = _open(data)
    _check_size(*image.size)
    read_values = values_reader(image, data)
    image.load()
    return Stored(image, read_values)


def _load_png(data: bytes) -> Stored:
    """Pillow refuses a whole picture for a large or damaged profile or text, so those go if it fails."""
    try:
        return _load_whole(data)
    except (ValueError, SyntaxError):
        with suppress(ValueError, SyntaxError):
            return _load_whole(png_chunks.without_metadata(data, keep_orientation_texts=True))
        return _load_whole(png_chunks.without_metadata(data, keep_orientation_texts=False))


def _load_jpeg(data: bytes) -> Image.Image:
    header = jpeg_header.read_header(data)
    if not (header and header.one_scan) and jpeg_scans.too_many(data):
        raise ValueError(f"the JPEG has more scans than the limit of {jpeg_scans.MAX_SCANS}")
    image = _open(data)
    _check_size(*image.size)
    if header and header.one_scan and data.rfind(jpeg_scans.END, header.scan_at) > 0:
        with suppress(OSError):  # that end marker may belong to data that follows the picture
            return _finish_jpeg(image, data)
    data = jpeg_scans.with_end_marker(data)
    return _finish_jpeg(_open(data), data)


def _finish_jpeg(image: Image.Image, data: bytes) -> Image.Image:
    """Pillow accepts half a JPEG with an end marker added, and leaves the rest mid-grey, or blurred if progressive."""
    image.load()
    corner = image.getpixel((image.width - 1, image.height - 1))
    grey = all(value in (127, 128) for value in (corner if isinstance(corner, tuple) else [corner]))
    blurred = image.info.get("progressive") and not jpeg_scans.has_final_scan(data)
    if (grey or blurred) and jpeg_scans.ends_early(data):
        raise OSError("truncated")
    return image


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


def _reason(error: Exception, data: bytes) -> str:
    if not data:
        return "the file is empty"
    if (header := jpeg_header.read_header(data)) and header.bits != 8:
        return f"it is a {header.bits}-bit JPEG, and only 8-bit ones can be decoded"
    if "truncated" in str(error).lower():
        return f"the {'JPEG' if data.startswith(jpeg_header.SIGNATURE) else 'image'} ends early"
    text = " ".join(str(error).split())
    return text.rstrip(".") if type(error) is ValueError else f"the image is damaged ({text})"
