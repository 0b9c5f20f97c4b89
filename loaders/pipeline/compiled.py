"""`compile`, and what it returns."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from PIL import Image

from .. import current_sample, native
from ..checks import one_of
from ..codecs.options import Decode
from . import arguments, readers
from .explanation import explain
from .image_type import PILLOW, ImageType
from .source_image import SourceImage, upright
from .pipeline import Pipeline, flattened
from .readers.settings import library_of
from .renderer import PillowRenderer, Renderer
from .steps.base import ImageSpec

Transform = Callable[..., Any]


def compile(transform: Transform | Sequence[Transform], *, exif: bool | None = None) -> CompiledTransform:
    """A transform that gives what yours gives, with each step that we know run in C.

    Args:
        transform: a torchvision (v1 or v2) or timm pipeline, or any other callable on a Pillow image. A list of them
            gives a list of views from one decode. Its settings are read now, and later changes to it do not count.
        exif: whether to turn each picture upright first, as its EXIF orientation says. Without it, an ImageDataset
            decides, and a picture that you pass yourself stays as it is stored.
    """
    native.warn_if_missing()
    exif = one_of("exif", exif, (True, False, None))
    if isinstance(transform, CompiledTransform):
        return transform if exif is None else CompiledTransform(transform._original, exif)
    return CompiledTransform(transform, exif)


class CompiledTransform:
    """Made by `compile`. Call it with a path, encoded bytes or a Pillow image, or give it to an ImageDataset."""

    def __init__(self, transform: Transform | Sequence[Transform], exif: bool | None = None) -> None:
        self._exif = exif
        self._has_views = isinstance(transform, list | tuple)
        given: list[Any] = list(transform) if isinstance(transform, list | tuple) else [transform]
        if not given or not all(callable(each) and not isinstance(each, type) for each in given):
            raise TypeError(
                f"compile takes a transform, such as a Compose, or a list of them for views, not {transform!r}."
            )
        given = [
            each._original
            if isinstance(each, CompiledTransform) and not each._has_views and each._exif in (None, exif)
            else each
            for each in given
        ]
        given = list(map(readers.forwarded, given))
        copies = {id(each): readers.snapshot(each) for each in given}
        steps = {key: tuple(flattened(readers.read(copy))) for key, copy in copies.items()}
        self._originals = [copies[id(each)] for each in given]
        self._pipeline = Pipeline([steps[id(each)] for each in given])
        self._pipelines = {PILLOW: self._pipeline}
        # Steps that were meant for a Compose: those before ToTensor give Pillow images, and ToTensor itself does not.
        if {end.form.is_tensor for end in self._pipeline.ends if end.form} == {True, False}:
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
        return steps if steps is None or self._exif is None else f"{steps}, exif={self._exif}"

    def explain(self) -> str:
        """Which steps are native, which run as the original, and why."""
        return explain(self._pipeline, has_views=self._has_views)

    def __call__(self, image: Any, *others: Any, mask: Any = None) -> Any:
        """With a mask, a v2 pipeline gives the image and the mask. A second file or array is one too."""
        exif = bool(self._exif)
        origin = arguments.origin_of(image, exif=exif)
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
            self._check_mask(origin, mask := arguments.mask_of(mask, exif=exif))
        if others or not origin.form:  # boxes, a second image, or an image that our steps cannot take
            others = tuple(upright(each) if exif and isinstance(each, Image.Image) else each for each in others)
            rest = others if mask is None else (mask, *others)
            return self._result([each(origin.value(), *rest) for each in self._originals])
        pipeline = self._pipeline_from(origin.form)
        seed = current_sample.draw_seed() if pipeline.is_random and native.kernel else 0
        return self._result(pipeline.run(origin, seed, mask))

    def __reduce__(self) -> tuple[Any, ...]:
        """Only the user's own objects are kept, so a pickle holds nothing that a later release may change."""
        return compile if self._exif is None else partial(compile, exif=self._exif), (self._original,)

    def __repr__(self) -> str:
        return f"loaders.compile({self._original!r}{'' if self._exif is None else f', exif={self._exif}'})"

    def _renderer_for(self, decode: Decode | None) -> Renderer:
        """For an ImageDataset that decodes so, or with None for a data set that opens its files with Pillow."""
        if decode is None:
            return PillowRenderer(self._pipeline, Decode(bool(self._exif), False), has_views=self._has_views)
        decode = decode if self._exif is None else replace(decode, exif=self._exif)
        return Renderer(self._pipeline, decode, has_views=self._has_views)

    def _pipeline_from(self, form: ImageType) -> Pipeline:
        """Which steps are ours, and so whether we draw at all, depends on what the first one is given."""
        if form not in self._pipelines:
            self._pipelines[form] = Pipeline(self._pipeline.views, ImageSpec(frozenset([form])))
        return self._pipelines[form]

    @property
    def _original(self) -> Any:
        return self._result(self._originals)

    def _result(self, views: list[Any]) -> Any:
        return views if self._has_views else views[0]

    def _check_mask(self, origin: SourceImage, mask: torch.Tensor) -> None:
        for each in (*self._originals, *(step.original for steps in self._pipeline.views for step in steps)):
            if library_of(type(each)) in ("v1", "timm", "torch"):
                raise TypeError(
                    f"{type(each).__name__} from {type(each).__module__} takes no mask. Use torchvision.transforms.v2."
                )
        if origin.form and tuple(mask.shape[-2:]) != origin.size:
            sizes = "The mask is {} x {}, and its image {} x {}.".format(*mask.shape[-2:], *origin.size)
            raise ValueError(f"{sizes} They must have the same height and width. Put any other array in a dict.")


def _has_one_band(value: Any) -> bool:
    return isinstance(value, Image.Image) and len(value.getbands()) == 1


compile.__module__ = "loaders"  # where pickles look for it
