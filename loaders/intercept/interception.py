"""Load batches with the stand-ins in place."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, TypeVar

from .. import native
from ..current_session import thread
from ..pipeline.readers import patches
from . import albumentations, compose, decoders, kernels, opencv, pillow, processors, tensors, trials
from .session import Session
from .stand_ins import StandIns
from .tally import Tally

# Putting the stand-ins in place takes microseconds that a data set without images would notice. After so many batches
# that had no use for them, only one in every so many gets them.
IDLE_BATCHES, TRIED_EVERY = 16, 32

T = TypeVar("T")
_STAND_INS = StandIns(
    *pillow.STAND_INS, *tensors.STAND_INS, *kernels.STAND_INS, *decoders.STAND_INS, *compose.STAND_INS
)
# A script gets these only once it has imported the module. With each is an attribute that the module sets late.
_OPTIONAL = {
    "cv2": ("imdecode", opencv.stand_ins_for),
    "albumentations": ("Normalize", albumentations.stand_ins_for),
    "transformers.image_processing_utils": ("BaseImageProcessor", processors.stand_ins_for_functions),
    "transformers.image_processing_utils_fast": ("BaseImageProcessorFast", processors.stand_ins_for_fast_ones),
    "transformers.image_processing_backends": ("PilBackend", processors.stand_ins_for_backends),
}
_COPYING = StandIns(opencv.COPYING)


class Interception:
    """For one worker's batches."""

    def __init__(self, *, is_alone: bool = True, empty_floats: Any = None) -> None:
        """`is_alone` says that no other thread loads beside it. `empty_floats` takes a shape and strides."""
        self._empty_floats = empty_floats
        self._is_alone = is_alone
        self._plans: Any = None
        self._idle = 0

    def run(self, tally: Tally, load: Callable[..., T], *arguments: Any) -> T:
        tally.batches += 1
        self._idle += 1
        if thread.session or (self._idle > IDLE_BATCHES and self._idle % TRIED_EVERY) or _lacking():
            return _unwatched(tally, load, arguments)
        with _STAND_INS, _for_imported():
            if _doubt():
                return _unwatched(tally, load, arguments)
            if self._plans is None and self._is_alone:
                self._plans = weakref.WeakKeyDictionary()
            session = thread.session = Session(tally, self._plans, self._empty_floats)
            before = tally.images + tally.decoded + tally.other_calls
            try:
                return load(*arguments)
            finally:
                thread.session = None
                pillow.finish(session)
                self._idle = 0 if tally.images + tally.decoded + tally.other_calls > before else self._idle


def _unwatched(tally: Tally, load: Callable[..., T], arguments: tuple[Any, ...]) -> T:
    tally.unwatched += 1
    outer, thread.tally = thread.tally, tally
    try:
        return load(*arguments)
    finally:
        thread.tally = outer


@contextmanager
def reading_files(count: int) -> Iterator[None]:
    """Around code of ours that reads so many images. Those that it leaves to Pillow are counted there."""
    session = thread.session
    before = session.tally.images if session else 0
    yield
    if session:
        session.tally.images = max(session.tally.images, before + count)
    elif thread.tally and native.kernel:
        thread.tally.unwatched_images += count


def why_not() -> str:
    """Why the user's code runs without our stand-ins, or else nothing."""
    if reason := _lacking():
        return reason
    with _STAND_INS:
        return _doubt()


@contextmanager
def _for_imported() -> Iterator[None]:
    modules = {name: module for name in _OPTIONAL if (module := sys.modules.get(name))}
    found = {name: _made_for(name, each) for name, each in modules.items() if _OPTIONAL[name][0] in vars(each)}
    with ExitStack() as stack:
        for each in found.values():
            stack.enter_context(each)
        if "cv2" in found and "numba" not in sys.modules:
            stack.enter_context(_COPYING)
        yield


@cache
def _made_for(name: str, module: Any) -> StandIns:
    stand_ins = StandIns(*_OPTIONAL[name][1](module))
    if name == "cv2":
        with stand_ins:
            trials.try_opencv(module)
    return stand_ins


def _lacking() -> str:
    if not native.kernel:
        return "our C code is missing"
    if not native.has_vector_code():
        return "without vector code, some of our stand-ins would be slower than the libraries"
    return patches.function_mode() if pillow.HAS_CORE_PROPERTY else "our stand-ins need Pillow 11 or later"


def _doubt() -> str:
    return (
        trials.doubt() if all(each.is_in_place for each in pillow.NEEDED) else "the inside of Pillow has been patched"
    )
