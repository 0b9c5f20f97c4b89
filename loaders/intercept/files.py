"""A file that cannot fail to decode, so that its decoding can wait for the operations and skip what they leave out."""

from __future__ import annotations

import io
from typing import Any

import numpy as np
from PIL import Image

from .. import native
from ..codecs import png
from ..codecs.pictures import Picture
from ..current_session import paused, thread
from ..pipeline.image_type import ImageType
from ..pipeline.operations import Program
from ..pipeline.source_image import SourceImage, as_value
from .session import OpenedFile

IRREGULAR = "the file is damaged or unusual"
# Code that makes two views of a file would have it decoded twice. So after that, this many files are decoded whole.
WHOLE_AFTER_REUSE = 8


class PendingFile:
    _whole_ones_left = 0

    def __init__(self, picture: Picture, for_kernel: Any) -> None:
        self._picture, self._for_kernel, self.size = picture, for_kernel, picture.size
        self.nbytes = len(picture.data) + (len(for_kernel[0]) if type(for_kernel) is tuple else 0)
        self.counted_as: OpenedFile | None = None
        self._pixels: np.ndarray | None = None
        self._is_used, self._is_decoded_whole = False, PendingFile._whole_ones_left > 0
        PendingFile._whole_ones_left -= self._is_decoded_whole

    @classmethod
    def of(cls, picture: Picture) -> PendingFile | np.ndarray | None:
        """The pixels of a file that only decoding can vouch for, and None for an irregular one."""
        if isinstance(picture, png.Png):
            inflated = picture.for_kernel()
            return cls(picture, inflated) if inflated and png.has_known_filters(inflated) else None
        if picture.is_native and native.kernel.jpeg_cannot_fail(picture.data):
            return cls(picture, picture.data)
        return picture.decode(to_keep=True)

    def run(self, index: int, programs: tuple[Program, ...], outputs: tuple[Any, ...]) -> None:
        is_first = not (self._is_used or self._is_decoded_whole)
        if is_first and native.kernel.run(((index, self._for_kernel, self.size, 1, programs),), outputs)[0]:
            self._is_used = True
        else:
            native.kernel.run(((index, self.pixels(), self.size, 1, programs),), outputs)

    def pixels(self) -> np.ndarray:
        """[H, W, 3] bytes, which must never be written to."""
        if self._is_used:
            PendingFile._whole_ones_left = WHOLE_AFTER_REUSE
        self._is_used = True
        if self._pixels is None:
            pixels = np.empty((*self.size, 3), np.uint8)
            self._pixels = pixels if native.kernel.decode(self._for_kernel, 1, pixels) else self._from_pillow()
            if thread.session:
                thread.session.decoded_bytes += pixels.nbytes
        return self._pixels

    def _from_pillow(self) -> np.ndarray:
        if thread.session:
            thread.session.fall_back(self.counted_as, IRREGULAR, "decoding")
        with paused():
            return np.array(Image.OPEN["JPEG"][0](io.BytesIO(self._picture.data), "").convert("RGB"))


class PendingSource(SourceImage):
    """For the steps of a Compose."""

    __slots__ = ("_file",)

    def __init__(self, file: PendingFile, image_type: ImageType) -> None:
        super().__init__(image_type, file.size)
        self._file = file
        self._open = lambda: as_value(file.pixels().transpose(2, 0, 1)[: image_type.channels].copy(), image_type)

    def run(self, index: int, programs: tuple[Program, ...], outputs: tuple[Any, ...], **_: Any) -> None:
        self._file.run(index, programs, outputs)

    def pixels(self) -> np.ndarray:
        return self._file.pixels()
