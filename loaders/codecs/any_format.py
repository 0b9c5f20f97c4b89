"""Any file to the upright RGB picture that a viewer shows. What counts as a bad file is decided here, for all paths."""

from __future__ import annotations

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

from PIL import ExifTags, Image

from ..errors import BadImageError, OutageError, UnknownRangeError, is_shortage
from . import jpeg_header, jpeg_scans, loading, png_chunks, tiff
from .options import Decode
from .rgb import to_rgb
from .stored_values import Stored, values_reader

MAX_PIXELS = 16_384 * 16_384  # above a 200-megapixel phone's photos
# Some formats can declare any size in a few bytes. Even a blank PNG or GIF takes more bytes than this allows.
LARGE, MAX_PIXELS_IN_A_BYTE = 8192 * 8192, 16_384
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


def decode(name: str, data: bytes, step: Decode = UPRIGHT, decoder: str = "pillow") -> Image.Image:
    """The first frame in RGB."""
    with as_bad_file(name, data):
        stored, turn = load(data, exif=step.exif, decoder=decoder)
        return turned(to_rgb(name, stored, step), turn)


@contextmanager
def as_bad_file(name: str, data: bytes) -> Iterator[None]:
    """Blame the file for what goes wrong in decoding it."""
    try:
        yield
    except (MemoryError, OutageError, UnknownRangeError, Warning):  # the user may have made a warning an error
        raise
    except Exception as error:  # Pillow's plugins raise many types for damaged data
        if is_shortage(error):
            raise
        raise BadImageError(name, _reason(error, data)) from error


def turned(image: Image.Image, turn: int) -> Image.Image:
    """Upright, and tagged as upright, so that a transform that reads the tag does not turn it again."""
    if turn not in _TURNS:
        return image
    image, tags = image.transpose(_TURNS[turn]), Image.Exif()
    tags[ExifTags.Base.Orientation] = 1
    own, image.info["exif"] = image.info.get("exif"), tags.tobytes()
    with suppress(Exception):  # Pillow raises many types for metadata that it cannot write back
        tags.load(own or b"")
        tags[ExifTags.Base.Orientation] = 1
        image.info["exif"] = tags.tobytes()
    return image


def orientation(data: bytes) -> int:
    """A JPEG's EXIF orientation from 1 to 8, without decoding it; 0 if Pillow cannot open the file."""
    try:
        return orientation_of(open_image(data))
    except Exception:
        return 0


def load(data: bytes, *, exif: bool, decoder: str = "pillow") -> tuple[Stored, int]:
    """The picture, and the orientation to apply to it."""
    if data.startswith(tiff.SIGNATURES):
        return tiff.load(data, partial(check_size, data))
    if data.startswith(jpeg_header.SIGNATURE):
        stored = Stored(_load_jpeg(data))
    elif data.startswith(png_chunks.SIGNATURE):
        stored = _load_png(data, decoder)
    else:
        stored = _load_whole(data, decoder)
    assert stored.image
    return stored, orientation_of(stored.image) if exif else 1


def _load_whole(data: bytes, decoder: str) -> Stored:
    image = open_image(data)
    check_size(data, *image.size)
    read_values = values_reader(image, data)
    if decoder == "native" and loading.load_bypassing(image, loading.bypass(image, data)):
        image.load()  # which gives it its palette
    else:
        loading.load(image, data)
    return Stored(image, read_values)


def _load_png(data: bytes, decoder: str) -> Stored:
    """Pillow refuses a whole picture for a large or damaged profile or text, so those go if it fails."""
    try:
        return _load_whole(data, decoder)
    except (ValueError, SyntaxError):
        with suppress(ValueError, SyntaxError):
            return _load_whole(png_chunks.without_metadata(data, keep_orientation_texts=True), decoder)
        return _load_whole(png_chunks.without_metadata(data, keep_orientation_texts=False), decoder)


def _load_jpeg(data: bytes) -> Image.Image:
    image = open_image(data)
    check_size(data, *image.size)
    if not loading.load_jpeg(image, data):
        image = open_image(whole := jpeg_scans.whole(data))
        image.decodermaxblock = len(whole)  # type: ignore[attr-defined]  # an arithmetic decoder cannot wait for more
        image.load()
    return image


def open_image(data: bytes) -> Image.Image:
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
        check_size(data, *heif.size)
        return heif.to_pillow()
    if data[8:12] in (b"avif", b"avis", b"WEBP"):
        raise ValueError(
            f"it is damaged, or this Pillow was built without {'WebP' if b'WEBP' in data[:12] else 'AVIF'}"
        )
    raise ValueError("it is not an image in a known format")


def check_size(data: bytes, width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise ValueError(f"its {width} x {height} pixels are over the limit of {MAX_PIXELS:,}")
    if width * height > max(LARGE, MAX_PIXELS_IN_A_BYTE * len(data)):
        raise ValueError(f"the file ends early: its {len(data):,} bytes are too few for {width} x {height} pixels")


def orientation_of(image: Image.Image) -> int:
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
