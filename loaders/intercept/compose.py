"""The stand-in for a Compose. The steps that we can read skip torchvision's Python, and only list their operations."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from functools import lru_cache, reduce
from types import MappingProxyType
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision import transforms
from torchvision.transforms import v2

from .. import seeds
from ..codecs import any_format
from ..current_session import paused, thread
from ..draws import GLOBAL
from ..pipeline import readers
from ..pipeline.image_type import PILLOW, ImageType
from ..pipeline.lazy_image import LazyImage
from ..pipeline.operations import Crop
from ..pipeline.pipeline import Pipeline, flattened
from ..pipeline.readers.settings import library_of
from ..pipeline.source_image import SourceImage
from ..pipeline.steps.base import ImageSpec
from . import pillow
from .deferred import Core
from .files import PendingFile, PendingSource
from .session import Session
from .stand_ins import StandIn

CALLS_BEFORE_READING = 3  # reading takes milliseconds, and some code makes a Compose for each sample
# These leave a tensor's layout as it is. Other steps run as the original on a tensor.
_ON_TENSORS = ("Normalize", "ToDtype", "ConvertImageDtype", "ToPureTensor", "ToImage", "RandomErasing", "Identity")
# On a tensor, these have little to do, and in the second lot our C does the work if they are v2's and it is in bytes.
_QUICK = (
    "Compose",
    "Sanitize",
    "Clamp",
    "Convert",
    "To",
    "Lambda",
    "Flip",
    "Pad",
    "ZoomOut",
    "CenterCrop",
    "RandomCrop",
    "IoUCrop",
)
_IN_KERNELS = ("Resize", "ShortestSize", "ScaleJitter", "ColorJitter", "PhotometricDistort")
_TURNING = ("exif", "xmp", "XML:com.adobe.xmp", "Raw profile type exif")
_PILLOW_TYPES = {"RGB": ImageType(Image.Image, 3), "L": ImageType(Image.Image, 1)}


class _Part:
    """One transform of a Compose."""

    def __init__(self, step: Any) -> None:
        self.step = step
        self._gives: dict[ImageType, type | None] = {}

    def gives(self, image_type: ImageType) -> type | None:
        """Image or Tensor, where it is native for such an image."""
        if image_type not in self._gives:
            found = None
            if not image_type.is_tensor or self.step.name in _ON_TENSORS:
                with paused():
                    pipeline = Pipeline([(self.step,)], ImageSpec(frozenset([image_type])))
                kinds = {
                    torch.Tensor if each and each.is_tensor else Image.Image for each in pipeline.ends[0].image_types
                }
                is_single = len(pipeline.infos[0]) == 1  # a group could hold any step after its conversion
                found = kinds.pop() if pipeline.is_read and (kinds == {Image.Image} or is_single) else None
            self._gives[image_type] = found
        return self._gives[image_type]


class _Plan:
    """A Compose as it stood when it was read, with copies of all that could change in it."""

    def __init__(self) -> None:
        self.parts: list[_Part] | None = None
        self.steps: list[Any] | None = None  # where they all are ours, from an RGB image to a tensor
        self._checked_in: weakref.ref[Session] | None = None
        self._calls_to_wait = self._patience = CALLS_BEFORE_READING

    def update(self, compose: Any, session: Session) -> None:
        if self.parts is not None and not self._is_current(compose, session):
            self.parts, self._patience = None, 4 * self._patience
            self._calls_to_wait = self._patience
        self._calls_to_wait -= 1
        if self.parts is None and self._calls_to_wait < 0:
            with paused():
                self.parts = [_Part(step) for each in compose.transforms for step in flattened(readers.read(each))]
                self.steps = _native_steps(self.parts)
            held = list({id(each): each for each in _changeable(compose.transforms)}.values())
            self._transforms, self._installed = compose.transforms, (session.installed, torch.get_default_dtype())
            self._classes = [each for each in held if isinstance(each, MappingProxyType)]
            self._class_copies = [each.copy() for each in self._classes]
            self._containers = [each for each in held if isinstance(each, list | dict)]
            self._arrays = [each for each in held if isinstance(each, torch.Tensor | np.ndarray)]
            self._copies = [each.copy() for each in self._containers], [each.tolist() for each in self._arrays]

    def _is_current(self, compose: Any, session: Session) -> bool:
        try:
            if not (self._checked_in and self._checked_in() is session):  # as other patches are, once in a batch
                if self._classes != self._class_copies:
                    return False
                self._checked_in = weakref.ref(session)
            now = self._containers, [each.tolist() for each in self._arrays]
            return (
                compose.transforms is self._transforms
                and (session.installed, torch.get_default_dtype()) == self._installed
                and now == self._copies
            )
        except (RuntimeError, ValueError):  # from comparing an array that was replaced
            return False


def _native_steps(parts: list[_Part]) -> list[Any] | None:
    steps = [part.step for part in parts]
    pipeline = Pipeline([tuple(steps)], ImageSpec(frozenset([PILLOW])))
    is_first_tensor = [part.gives(PILLOW) is torch.Tensor for part in parts]
    if not (pipeline.is_read and any(is_first_tensor) and len(pipeline.infos[0]) == len(parts)):
        return None
    return steps if all(step.name in _ON_TENSORS for step in steps[is_first_tensor.index(True) :][1:]) else None


def _changeable(value: Any) -> Iterator[Any]:
    """The lists, dicts and arrays that a reader may look at, the attributes of the library's objects among them."""
    if isinstance(value, torch.Tensor | np.ndarray | list | dict):
        yield value
    if isinstance(value, list | tuple | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _changeable(each)
    elif library_of(type(value)) and hasattr(value, "__dict__"):
        yield from (vars(base) for base in type(value).__mro__ if library_of(base) not in ("", "torch"))
        yield from _changeable(vars(value))


def _lazy_image(core: Core) -> LazyImage:
    source = PendingSource if type(core.pixels) is PendingFile else SourceImage.of_pixels
    lazy = LazyImage(source(core.pixels, _PILLOW_TYPES[core.mode]))
    lazy.operations += core.operations
    lazy.width, lazy.height = core.size
    return lazy


class _Run:
    """Native steps that follow each other, from one Pillow image."""

    def __init__(self, image: Image.Image, core: Core, *, may_be_idle: bool) -> None:
        self._parts: list[_Part] = []
        self._generators = seeds.saved_globals() if may_be_idle else None
        self._image, self._core = image, core.branch()
        self.lazy = _lazy_image(self._core)
        self._source = self.lazy.source

    def apply(self, part: _Part) -> None:
        self._parts.append(part)
        part.step.apply(self.lazy, GLOBAL)

    def value(self) -> Any:
        lazy, before = self.lazy, self._core
        if lazy.source is not self._source or lazy.image_type.is_tensor:
            return lazy.value()
        mode = "RGB" if lazy.image_type.channels == 3 else "L"
        whole = Crop(before.size[::-1], 0, 0)
        if (
            self._generators
            and mode == before.mode
            and all(each[:3] == whole[:3] for each in lazy.operations[len(before.operations) :])
        ):
            # Nothing has changed. Only the originals know whether they give the image itself or a copy.
            seeds.restore_globals(self._generators)
            return reduce(lambda image, part: part.step.original(image), self._parts, self._image)
        return self._image._new(Core(mode, (lazy.width, lazy.height), before.pixels, lazy.program, before.file))  # type: ignore[arg-type]


def _apply(parts: list[_Part], value: Any, session: Session) -> Any:
    run = None
    for at, part in enumerate(parts):
        if run and not (run.lazy.image_type and part.gives(run.lazy.image_type)):
            value, run = run.value(), None
        elif not run and isinstance(value, Image.Image):
            run = _start(parts[at:], value, session)
        if run:
            run.apply(part)
        else:
            _note(part.step.original, value, session)
            value = part.step.original(value)
    return run.value() if run else value


def _start(parts: list[_Part], image: Image.Image, session: Session) -> _Run | None:
    image_type = _PILLOW_TYPES.get(image.mode)
    if not (image_type and parts[0].gives(image_type)):
        return None
    gives_image = next((kind for part in parts if (kind := part.gives(image_type)) is not Image.Image), None) is None
    # Some steps drop an image's info and ours keep it, so it must hold nothing that could change pixels later.
    held = gives_image and tuple((key, image.info[key]) for key in _TURNING if key in image.info)
    if (gives_image and "transparency" in image.info) or (held and _is_turned(held)):
        return None
    # A bad file must raise within the first step, after whatever that draws.
    core = None if pillow.try_loading(image, session) else pillow.core_of(image)
    return _Run(image, core, may_be_idle=gives_image and "ResizedCrop" not in parts[0].step.name) if core else None


@lru_cache(maxsize=4)
def _is_turned(info: tuple[tuple[str, Any], ...]) -> bool:
    image = Image.new("L", (1, 1))
    image.info.update(info)
    return any_format.orientation_of(image) != 1


def _note(transform: Any, value: Any, session: Session) -> None:
    if isinstance(value, torch.Tensor) and _is_slow_on(transform.__class__, value.dtype):
        reason = f"it is given a tensor of {'floats' if value.is_floating_point() else 'integers'}, and runs in torch"
        session.fall_back(session.latest, reason, type(transform).__name__)


@lru_cache(maxsize=256)
def _is_slow_on(kind: Any, dtype: torch.dtype) -> bool:
    library = library_of(kind)
    fast = (*_ON_TENSORS, *_QUICK, *_IN_KERNELS * (library == "v2" and dtype == torch.uint8))
    return library in ("v1", "v2", "timm") and not any(part in kind.__name__ for part in fast)


def _call(theirs: Any) -> Any:
    def call(compose: Any, *inputs: Any, **options: Any) -> Any:
        session = thread.session
        if (
            not session
            or options
            or type(compose) not in (transforms.Compose, v2.Compose)
            or type(compose.transforms) is not list
        ):
            return theirs(compose, *inputs, **options)
        if len(inputs) == 1 and session.plans is not None:
            plan = session.plans.get(compose) or session.plans.setdefault(compose, _Plan())
            plan.update(compose, session)
            if plan.parts and plan.steps and (core := pillow.deferred_rgb(inputs[0])):  # the usual case, in few calls
                lazy = _lazy_image(core.branch())
                for step in plan.steps:
                    step.apply(lazy, GLOBAL)
                return lazy.value()
            if plan.parts:
                return _apply(plan.parts, inputs[0], session)
        has_several = len(inputs) > 1 and type(compose) is v2.Compose
        if not (compose.transforms and (has_several or len(inputs) == 1)):
            return theirs(compose, *inputs)
        for transform in compose.transforms:
            _note(transform, inputs[0] if isinstance(inputs, tuple) and inputs else None, session)
            outputs = transform(*inputs)
            inputs = outputs if has_several else (outputs,)
        return outputs

    return call


STAND_INS = (StandIn(transforms.Compose, "__call__", _call), StandIn(v2.Compose, "forward", _call))
