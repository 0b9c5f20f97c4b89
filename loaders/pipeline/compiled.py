"""`compile`, and what it returns."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision import transforms

from .. import current_sample, native
from ..checks import one_of
from ..codecs.options import Decode
from . import arguments, readers
from .albumentations import CompiledAlbumentations, is_from_albumentations
from .explanation import explain
from .lazy_image import values
from .pipeline import START, Pipeline, flattened
from .readers import comparison
from .readers.settings import library_of
from .renderer import PillowRenderer, Renderer
from .source_image import SourceImage, upright

Transform = Callable[..., Any]
_DEFAULTS: dict[str, Any] = {"exif": None, "draft": False, "memory_format": torch.contiguous_format}


def compile(
    transform: Transform | Sequence[Transform],
    *,
    exif: bool | None = None,
    draft: bool = False,
    memory_format: torch.memory_format = torch.contiguous_format,
) -> CompiledTransform:
    """A transform that gives what yours gives from the same seed, with each step that we know run in C.

    Args:
        transform: a torchvision (v1 or v2) or timm pipeline, or any other callable on a Pillow image. A list of them
            gives a list of views from one decode. Its settings are read now, and later changes to it do not count.
            Albumentations' Compose is taken too, and is then called as before.
        exif: whether to turn each image upright first, as its EXIF orientation says. Without it, an ImageDataset
            decides, and an image that you pass yourself stays as it is stored.
        draft: allow large JPEGs to be decoded at 1/2, 1/4 or 1/8 size before a resize. Faster, and no longer exact.
        memory_format: `torch.channels_last` has our loaders write their batches so, where the images' size is fixed.
    """
    native.warn_if_slow()
    given = {
        "exif": one_of("exif", exif, (True, False, None)),
        "draft": one_of("draft", draft, (True, False)),
        "memory_format": one_of("memory_format", memory_format, (torch.contiguous_format, torch.channels_last)),
    }
    options = {name: value for name, value in given.items() if value != _DEFAULTS[name]}
    if isinstance(transform, CompiledAlbumentations) or is_from_albumentations(transform):
        return _compile_albumentations(transform, options)
    if isinstance(transform, CompiledTransform):
        return CompiledTransform(transform._original, transform._options | options) if options else transform
    if isinstance(transform, list | tuple):
        transform = [_compile_albumentations(each, {}) if is_from_albumentations(each) else each for each in transform]
    return CompiledTransform(transform, options)


def _exact_decoder() -> str:
    return "native" if native.kernel and comparison.decodes_as_pillow() else "pillow"


def is_usual_pillow() -> bool:
    """Whether it decodes and resizes as a Preprocess does in our C. Pillow-SIMD rounds otherwise."""
    resize = transforms.Compose([transforms.Resize((19, 17)), transforms.CenterCrop(9)])
    return _exact_decoder() == "native" and CompiledTransform(resize, {}).native


def _compile_albumentations(transform: Any, options: dict[str, Any]) -> Any:
    if lacking := options.keys() - {"exif"}:
        raise ValueError(f"Albumentations runs its own steps, so {min(lacking)}= cannot apply to them. Leave it out.")
    if isinstance(transform, CompiledAlbumentations):
        return _compile_albumentations(transform.original, options) if options else transform
    decode = Decode(options.get("exif", False), draft=False)
    decoder = _exact_decoder()

    def read(image: Any) -> np.ndarray:
        source = arguments.source_of(image, decode, decoder)
        return source.pixels() if source.picture else np.array(source.value())

    return CompiledAlbumentations(transform, read, arguments.FILES, partial(compile, **options) if options else compile)


class CompiledTransform:
    """Made by `compile`. Call it with a path, encoded bytes or a Pillow image, or give it to an ImageDataset."""

    def __init__(self, transform: Transform | Sequence[Transform], options: dict[str, Any]) -> None:
        self._calls = self._calls_as_original = 0
        self._options = options  # those that are not at their defaults
        self._decode = Decode(options.get("exif", False), options.get("draft", False))
        self._decoder = _exact_decoder()
        self._has_views = isinstance(transform, list | tuple)
        given: list[Any] = list(transform) if isinstance(transform, list | tuple) else [transform]
        if not given or not all(callable(each) and not isinstance(each, type) for each in given):
            raise TypeError(
                f"compile takes a transform, such as a Compose, or a list of them for views, not {transform!r}."
            )
        given = [
            each._original
            if isinstance(each, CompiledTransform) and not each._has_views and each._options.items() <= options.items()
            else each
            for each in given
        ]
        given = list(map(readers.forwarded, given))
        copies = {id(each): readers.snapshot(each) for each in given}
        steps = {key: tuple(flattened(readers.read(copy))) for key, copy in copies.items()}
        self._originals = [copies[id(each)] for each in given]
        self._pipeline = Pipeline([steps[id(each)] for each in given], START, (_DEFAULTS | options)["memory_format"])
        # Steps that were meant for a Compose: those before ToTensor give Pillow images, and ToTensor itself does not.
        if {end.image_type.is_tensor for end in self._pipeline.ends if end.image_type} == {True, False}:
            warnings.warn(
                f"compile got a list, so it makes {len(given)} views of each image, of which only some are tensors. "
                "To run these transforms one after another, put them in a Compose.",
                stacklevel=3,
            )

    @property
    def native(self) -> bool:
        """Whether every step runs in our C."""
        return self._pipeline.is_native

    @property
    def fingerprint(self) -> str | None:
        """It changes with any setting that changes the images. None if a step runs as the original."""
        steps = self._pipeline.fingerprint
        return steps and steps + self._options_text

    def explain(self) -> str:
        """Which steps are native, which run as the original, and why."""
        text = explain(self._pipeline, self._decoder, has_views=self._has_views)
        if self._calls_as_original:
            return (
                f"In {self._calls_as_original:,} of {self._calls:,} calls, the whole transform ran as the original: it "
                f"was given boxes, a second image, or an image that is not RGB or grey. For a single image:\n{text}"
            )
        return text

    def __call__(self, image: Any, *others: Any, mask: Any = None) -> Any:
        """With a mask, a v2 pipeline gives the image and the mask. A second file or array is one too."""
        exif = self._decode.exif
        source = arguments.source_of(image, self._decode, self._decoder)
        if mask is None and len(others) == 1:
            if arguments.is_mask(others[0]):
                mask, others = others[0], ()
            elif isinstance(image, arguments.FILES) and _has_one_band(others[0]):
                warnings.warn(
                    "The second argument, a Pillow image, is taken for a second image, as your own transform takes it. "
                    "Pass a mask as mask=, or say that it is an image with tv_tensors.Image(...).",
                    stacklevel=2,
                )
        if mask is not None:
            self._check_mask(source, mask := arguments.mask_of(mask, exif=exif))
        self._calls += 1
        if others or not source.image_type:  # boxes, a second image, or an image that our steps cannot take
            self._calls_as_original += 1
            others = tuple(upright(each) if exif and isinstance(each, Image.Image) else each for each in others)
            rest = others if mask is None else (mask, *others)
            return self._result([each(source.value(), *rest) for each in self._originals])
        images = self._pipeline.record(source, current_sample.draws(), mask)
        pairs = zip(values(images), images, strict=True)
        return self._result([value if mask is None else (value, image.mask) for value, image in pairs])

    def __reduce__(self) -> tuple[Any, ...]:
        """Only the user's own objects are kept, so a pickle holds nothing that a later release may change."""
        return partial(compile, **self._options) if self._options else compile, (self._original,)

    def __repr__(self) -> str:
        return f"loaders.compile({self._original!r}{self._options_text})"

    def _renderer_for(self, decode: Decode | None) -> Renderer:
        """For an ImageDataset that decodes so, or with None for a data set that opens its files with Pillow."""
        if decode is None:
            return PillowRenderer(self._pipeline, self._decode, self._decoder, has_views=self._has_views)
        decode = replace(decode, exif=self._options.get("exif", decode.exif), draft=self._decode.draft)
        return Renderer(self._pipeline, decode, self._decoder, has_views=self._has_views)

    @property
    def _options_text(self) -> str:
        return "".join(f", {name}={value}" for name, value in self._options.items())

    @property
    def _original(self) -> Any:
        return self._result(self._originals)

    def _result(self, views: list[Any]) -> Any:
        return views if self._has_views else views[0]

    def _check_mask(self, source: SourceImage, mask: torch.Tensor) -> None:
        for each in (*self._originals, *(step.original for steps in self._pipeline.views for step in steps)):
            if library_of(type(each)) in ("v1", "timm", "torch"):
                raise TypeError(
                    f"{type(each).__name__} from {type(each).__module__} takes no mask. Use torchvision.transforms.v2."
                )
        if source.image_type and tuple(mask.shape[-2:]) != source.size:
            sizes = "The mask is {} x {}, and its image {} x {}.".format(*mask.shape[-2:], *source.size)
            raise ValueError(f"{sizes} They must have the same height and width. Put any other array in a dict.")


def _has_one_band(value: Any) -> bool:
    return isinstance(value, Image.Image) and len(value.getbands()) == 1


compile.__module__ = "loaders"  # where pickles look for it
