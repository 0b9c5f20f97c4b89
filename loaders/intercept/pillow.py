"""The stand-ins within Pillow: decoding gives a deferred core, and any code that cannot take one gets a real one."""

from __future__ import annotations

import sys
import weakref
from functools import partial
from types import CodeType, FunctionType
from typing import Any

import numpy as np
from PIL import Image, ImageFile, JpegImagePlugin, PngImagePlugin, TiffImagePlugin, WebPImagePlugin

from ..codecs import jpeg, loading
from ..current_session import thread
from ..pipeline.image_type import fits
from ..pipeline.operations import ADJUSTMENTS, AS_PILLOW, Adjust, LookUp
from ..pipeline.readers import patches
from . import deferred
from .deferred import DIFFERS, GREY, LACKING, LEAST_PIXELS, MODES, OTHER_ARGUMENTS, SMOOTH, Core, real_of
from .files import IRREGULAR, PendingFile
from .session import Session, count_call
from .stand_ins import StandIn

# Deferred work keeps the whole of its decoded file. After decoding this much, all that is still waiting is done.
MOST_WAITING_BYTES = 16 << 20
MOST_UNREAD_WEBPS = 64  # whose bytes are kept
HAS_CORE_PROPERTY = isinstance(vars(Image.Image).get("im"), property)  # from Pillow 11 on

_BYTE = np.dtype(np.uint8)
_LOADING_AS_FILES = {JpegImagePlugin.JpegImageFile: "JPEG", PngImagePlugin.PngImageFile: "PNG"}
_FORMATS = _LOADING_AS_FILES | {WebPImagePlugin.WebPImageFile: "WEBP"}

# Pillow's functions that only call a core's methods, or hand it to those or to our stand-ins.
_PASSING = {"Image.load", "Image.copy", "Image.crop", "Image.transpose", "Image.point", "Image.split", "blend", "merge"}
# These get a real core wrapped too, to defer their work on it or because another image's core may be deferred.
_WRAPPING = {"Image.resize", "Image.convert", "Image.filter", "Image.paste", "Image.histogram", "Image.__transformer"}


def _code_ids(names: set[str]) -> frozenset[int]:
    """A function that the user has replaced is left out, and so gets real cores."""
    found = (each for each in (*vars(Image).values(), *vars(Image.Image).values()) if type(each) is FunctionType)
    codes = [each.__code__ for each in found if each.__qualname__ in names and each.__globals__ is vars(Image)]
    codes += [inner for code in codes for inner in code.co_consts if isinstance(inner, CodeType)]  # comprehensions
    _CODES.extend(codes)
    return frozenset(map(id, codes))


_CODES: list[CodeType] = []  # kept, so that their ids stay theirs
_WRAPS = _code_ids(_WRAPPING)
_RECORDS = _code_ids(_PASSING) | _WRAPS


def _core(theirs: property) -> property:
    get, put = theirs.fget, theirs.fset
    assert get and put

    def get_core(image: Any) -> Any:
        core, session = image._im, thread.session
        if type(core) is Core:
            if session and id(sys._getframe(1).f_code) in _RECORDS:
                return core
            image._im = core.realise(LACKING)
        elif session and id(sys._getframe(1).f_code) in _WRAPS:
            set_core(image, core := Core.around(get(image)))
            return core
        return get(image)

    def set_core(image: Any, core: Any) -> None:
        if type(core) is Core:
            if thread.session:
                thread.session.images.append(weakref.ref(image))
            else:
                core = core.realise()
        put(image, core)

    return property(get_core, set_core)


def finish(session: Session) -> None:
    """Each image that outlives the batch gets real pixels."""
    for image in _deferred_images(session):
        image._im = image._im.realise()


def _deferred_images(session: Session) -> list[Any]:
    alive = (each() for each in session.images)
    images = list({id(image): image for image in alive if image is not None and type(image._im) is Core}.values())
    session.images = list(map(weakref.ref, images))
    return images


def core_of(image: Any) -> Core | None:
    """Of an RGB or grey image of one of Pillow's own classes, which it loads. None for any other value."""
    if not (isinstance(image, Image.Image) and type(image).__module__.startswith("PIL.") and TO_BYTES.is_in_place):
        return None
    image.load()
    core = image._im if type(image._im) is Core else Core.around(image.im)
    return (
        core if core.mode in MODES and (core.mode, core.size) == (image.mode, image.size) and fits(*core.size) else None
    )


def deferred_rgb(image: Any) -> Core | None:
    """The core of a plain image that is known to have nothing to load."""
    if type(image) is Image.Image and type(core := image._im) is Core and core.real is None and not image.palette:
        return core if (core.mode, core.size) == ("RGB", image._size) == (image._mode, image._size) else None
    return None


def _load(theirs: Any, *, has_own_load: bool = False) -> Any:
    """A WebP is decoded before its class calls the `load` of all files, and a compressed TIFF's never calls that."""

    def load(image: Any) -> Any:
        session = thread.session
        if session and (has_own_load or image.format != "WEBP") and (reason := try_loading(image, session)):
            session.fall_back(session.open_file(), reason, "decoding")
        return theirs(image)

    return load


def _open_webp(theirs: Any) -> Any:
    """Pillow reads all of a WebP as it opens it, so the user may close or reuse the file before the image is loaded."""

    def decoder_for(*arguments: Any) -> Any:
        decoder = theirs(*arguments)
        if (session := thread.session) and type(arguments[0]) is bytes:
            session.webp_files[id(decoder)] = decoder, arguments[0]
            if len(session.webp_files) > MOST_UNREAD_WEBPS:
                del session.webp_files[next(iter(session.webp_files))]
        return decoder

    return decoder_for


def try_loading(image: Any, session: Session) -> str:
    """Why the image's file is left to Pillow, or else nothing. If it is, the image stays as it was.

    A bad file must raise here, so Pillow is the judge of any that is at all irregular.
    """
    is_unread_webp = type(image) is WebPImagePlugin.WebPImageFile and image._im is None
    if not ((is_unread_webp or getattr(image, "tile", None)) and image.fp is not None):
        return ""
    if type(image) not in _FORMATS and type(image).__module__ != "PIL.MpoImagePlugin":
        return f"Pillow decodes {image.format} files"
    kind = _FORMATS.get(type(image), "JPEG")
    is_own = LOAD_WEBP.is_in_place if is_unread_webp else not any("load" in vars(each) for each in _LOADING_AS_FILES)
    if deferred.differing & {"load", f"load {kind}"} or not (is_own and LOAD.is_in_place):
        return DIFFERS
    if image._im is not None or "load_read" in vars(image) or patches.is_patch(getattr(type(image), "load_read", len)):
        return IRREGULAR
    if session.decoded_bytes > MOST_WAITING_BYTES:
        session.decoded_bytes = 0
        for core in (each._im for each in _deferred_images(session) if each._im.operations and not each._im.colour):
            core.settle()
    if reason := (_load_jpeg if kind == "JPEG" else _load_other)(image, session):
        return reason
    image.readonly, image.map = 0, None
    if image._exclusive_fp and image._close_exclusive_fp_after_loading:
        image.fp.close()
    image.fp = None
    return ""


def _load_jpeg(image: Any, session: Session) -> str:
    (_, _, offset, modes), *more = image.tile
    if more or offset or modes != (image.mode, "") or image.mode not in MODES or image.layers != len(image.mode):
        return f"Pillow decodes this kind of JPEG, in mode {image.mode}"
    factor = image.decoderconfig[0] if image.decoderconfig else 1
    found = jpeg.inspect(_whole_file(image), "native", exif=False)
    if not (
        found and _defer(image, found.decode(factor, to_keep=True) if factor > 1 else PendingFile.of(found), session)
    ):
        return IRREGULAR
    image.tile = []
    image.load_end()
    return ""


def _load_other(image: Any, session: Session) -> str:
    data = session.webp_files.pop(id(image._decoder), (0, b""))[1] if image.format == "WEBP" else _whole_file(image)
    if not (found := data and loading.bypass(image, data)):
        return f"Pillow decodes this kind of {image.format}"
    if image.mode not in MODES or getattr(found, "palette", None):
        if not loading.load_bypassing(image, found):
            return IRREGULAR
        session.open_file()
    elif _defer(image, PendingFile.of(found), session):
        image.readonly = 0
        found.finish(image)
    else:
        return IRREGULAR
    return ""


def _whole_file(image: Any) -> bytes:
    image.fp.seek(0)
    return bytes(image.fp.read())


def _defer(image: Any, pixels: Any, session: Session) -> bool:
    is_pending = type(pixels) is PendingFile
    if pixels is None or (pixels.size if is_pending else pixels.shape[:2]) != image.size[::-1] or not fits(*image.size):
        return False
    session.decoded_bytes += pixels.nbytes
    image.im = Core(image.mode, image.size, pixels, file=session.open_file())
    if is_pending:
        pixels.counted_as = session.latest
    return True


def _to_bytes(theirs: Any) -> Any:
    def tobytes(image: Any, *arguments: Any, **options: Any) -> bytes:
        if thread.session and not (arguments or options):
            image.load()
            if (
                type(core := image._im) is Core
                and core.real is None
                and (core.mode, core.size) == (image.mode, image.size)
            ):
                return core.settle().tobytes()
        return theirs(image, *arguments, **options)

    return tobytes


def _from_bytes(theirs: Any) -> Any:
    def frombytes(image: Any, data: Any, *arguments: Any, **options: Any) -> None:
        """`fromarray` ends here, with a new image."""
        core, mode = image._im, image.mode
        if thread.session and type(core) is Core and core.colour and not options and type(data) in (bytes, np.ndarray):
            is_raw = arguments in ((), ("raw", (mode, 0, 1)), ("raw", mode, 0, 1), ("raw", mode), ("raw", (mode,)))
            is_packed = type(data) is bytes or data.flags.c_contiguous
            if is_raw and is_packed and memoryview(data).nbytes == len(mode) * image.width * image.height:
                count_call()
                return core.become(
                    Core(mode, image.size, deferred.as_pixels(bytes(memoryview(data)), mode, image.size))
                )
        return theirs(image, data, *arguments, **options)

    return frombytes


def _from_array(theirs: Any) -> Any:
    def fromarray(obj: Any, *arguments: Any, **options: Any) -> Any:
        """For a small image, Pillow's own way here takes as long as a whole recipe in our C."""
        is_pixels = type(obj) is np.ndarray and obj.dtype == _BYTE and obj.shape[2:] == (3,)
        is_taken = thread.session and is_pixels and not (arguments or options) and fits(*obj.shape[:2])
        if is_taken and "fromarray" not in deferred.differing and thread.session.installed.is_untouched:
            count_call()
            image = Image.Image()
            image._mode, image._size = "RGB", obj.shape[1::-1]
            image.im = Core("RGB", image._size, obj.copy())  # type: ignore[assignment]
            return image
        return theirs(obj, *arguments, **options)

    return fromarray


def _fill(theirs: Any) -> Any:
    def fill(*arguments: Any) -> Any:
        if thread.session and len(arguments) == 3 and sys._getframe(1).f_globals is vars(Image):
            mode, (width, height), ink = arguments
            is_large = type(width) is type(height) is int and width * height >= LEAST_PIXELS and fits(height, width)
            if (
                is_large
                and mode in MODES
                and "fill" not in deferred.differing
                and (colour := deferred.colour_of(mode, ink))
            ):
                return Core.filled(mode, (width, height), colour)
        return theirs(*arguments)

    return fill


def _blend(theirs: Any) -> Any:
    def blend(base: Any, image: Any, factor: Any) -> Any:
        """ImageEnhance blends an image with one colour, with its grey or with a smoothed copy."""
        is_deferred = type(base) is type(image) is Core and base.takes("blend") and image.takes("blend")
        if (
            is_deferred
            and (base.mode, base.size) == (image.mode, image.size)
            and type(factor) in (int, float)
            and abs(factor) < 1e6
        ):
            if base.colour is not None:
                return image.then(LookUp(_blended_levels(theirs, base.colour, factor)))
            if base.pixels is image.pixels and base.operations[:-1] == image.operations and base.operations:
                last = base.operations[-1]
                if last is GREY or last is SMOOTH:
                    return image.then(
                        Adjust(ADJUSTMENTS["saturation" if last is GREY else "sharpness"], factor, AS_PILLOW)
                    )
        return theirs(real_of(base, OTHER_ARGUMENTS), real_of(image, OTHER_ARGUMENTS), factor)

    return blend


def _blended_levels(blend: Any, colour: tuple[int, ...], factor: float) -> bytes:
    """From Pillow itself."""
    tables = {level: bytes(blend(Image.core.fill("L", (256, 1), level), _RAMP, factor)) for level in set(colour)}
    return b"".join(tables[level] for level in colour)


_RAMP = Image.frombytes("L", (256, 1), bytes(range(256))).im


def _merge(theirs: Any) -> Any:
    def merge(mode: Any, *bands: Any) -> Any:
        if mode in ("RGB", "HSV") and len(bands) == 3 and "merge" not in deferred.differing:
            waiting = [each for each in bands if type(each) is Core and each.real is None]
            if waiting and all((each.mode, each.size) == ("L", waiting[0].size) for each in bands):
                planes = np.stack(
                    [(each if type(each) is Core else Core.around(each)).branch().settle() for each in bands]
                )
                return Core(mode, waiting[0].size, planes.transpose(1, 2, 0), (), waiting[0].file)
        return theirs(mode, *(real_of(each, OTHER_ARGUMENTS) for each in bands))

    return merge


LOAD = StandIn(ImageFile.ImageFile, "load", _load)
LOAD_WEBP = StandIn(WebPImagePlugin.WebPImageFile, "load", partial(_load, has_own_load=True))
TO_BYTES = StandIn(Image.Image, "tobytes", _to_bytes)
# Without all of these, a deferred core could reach Pillow's C.
NEEDED = (StandIn(Image.Image, "im", _core), StandIn(Image.core, "blend", _blend), StandIn(Image.core, "merge", _merge))
STAND_INS = (
    StandIn(TiffImagePlugin.TiffImageFile, "_load_libtiff", _load),
    *NEEDED,
    TO_BYTES,
    LOAD,
    LOAD_WEBP,
    StandIn(getattr(WebPImagePlugin, "_webp", {}), "WebPAnimDecoder", _open_webp),
    StandIn(Image.Image, "frombytes", _from_bytes),
    StandIn(Image, "fromarray", _from_array),
    StandIn(Image.core, "fill", _fill),
)
