"""`compile`, and what it returns."""

from __future__ import annotations

import io
import os
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision import tv_tensors

from .. import current_sample, native
from . import readers
from .explanation import explain
from .origin import Origin
from .pipeline import Pipeline, flattened
from .readers.settings import library_of
from .renderer import Renderer

Transform = Callable[..., Any]
_ENCODED = (bytes, bytearray, memoryview)
_FILES = (str, os.PathLike, *_ENCODED)


def compile(transform: Transform | Sequence[Transform]) -> CompiledTransform:
    """A transform that gives what yours gives, with each step that we know run in C.

    Args:
        transform: a torchvision (v1 or v2) or timm pipeline, or any other callable on a Pillow image. A list of them
            gives a list of views from one decode. Its settings are read now, and later changes to it do not count.
    """
    native.warn_if_missing()
    return transform if isinstance(transform, CompiledTransform) else CompiledTransform(transform)


class CompiledTransform:
    """Made by `compile`. Call it with a path, encoded bytes or a Pillow image, or give it to an ImageDataset."""

    def __init__(self, transform: Transform | Sequence[Transform]) -> None:
        self._has_views = isinstance(transform, list | tuple)
        given: list[Any] = list(transform) if isinstance(transform, list | tuple) else [transform]
        if not given or not all(callable(each) and not isinstance(each, type) for each in given):
            raise TypeError(
                f"compile takes a transform, such as a Compose, or a list of them for views, not {transform!r}."
            )
        given = [
            each._original if isinstance(each, CompiledTransform) and not each._has_views else each for each in given
        ]
        given = list(map(readers.forwarded, given))
        copies = {id(each): readers.snapshot(each) for each in given}
        steps = {key: tuple(flattened(readers.read(copy))) for key, copy in copies.items()}
        self._originals = [copies[id(each)] for each in given]
        self._pipeline = Pipeline([steps[id(each)] for each in given])
        self._renderer = Renderer(self._pipeline, has_views=self._has_views)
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
        return self._pipeline.fingerprint

    def explain(self) -> str:
        """Which steps are native, which run as the original, and why."""
        return explain(self._pipeline, has_views=self._has_views)

    def __call__(self, image: Any, mask: Any = None, *more: Any) -> Any:
        """With a mask as the second argument, a v2 pipeline gives the image and the mask."""
        origin, given = _origin_of(image), mask
        mask = None if more else _mask_of(given)
        if mask is None and (more or given is not None):  # boxes, labels and the like
            return self._result([each(origin.value(), given, *more) for each in self._originals])
        if mask is not None:
            self._check_mask(origin, mask)
        seed = current_sample.draw_seed() if self._pipeline.is_random and native.kernel else 0
        return self._result(self._pipeline.run(origin, seed, mask))

    def __reduce__(self) -> tuple[Any, ...]:
        """Only the user's own objects are kept, so a pickle holds nothing that a later release may change."""
        return compile, (self._original,)

    def __repr__(self) -> str:
        return f"loaders.compile({self._original!r})"

    @property
    def _original(self) -> Any:
        return self._result(self._originals)

    def _result(self, views: list[Any]) -> Any:
        return views if self._has_views else views[0]

    def _check_mask(self, origin: Origin, mask: torch.Tensor) -> None:
        for each in (*self._originals, *(step.original for steps in self._pipeline.views for step in steps)):
            if library_of(type(each)) in ("v1", "timm", "torch"):
                raise TypeError(
                    f"{type(each).__name__} from {type(each).__module__} takes no mask. Use torchvision.transforms.v2."
                )
        if origin.form and tuple(mask.shape[-2:]) != origin.size:
            sizes = "The mask is {} x {}, and its image {} x {}.".format(*mask.shape[-2:], *origin.size)
            raise ValueError(f"{sizes} They must have the same height and width.")


compile.__module__ = "loaders"  # where pickles look for it


def _origin_of(image: Any) -> Origin:
    if isinstance(image, _FILES):
        data = bytes(image) if isinstance(image, _ENCODED) else Path(image).read_bytes()
        return Origin.of_file(data, partial(_open_in_rgb, data, image), upright=False)
    if isinstance(image, Image.Image):
        if image.mode != "RGB":
            warnings.warn(
                f"A compiled transform starts from RGB, so it has converted an image of mode {image.mode}. "
                "To get one channel, begin the pipeline with Grayscale().",
                stacklevel=3,
            )
        return Origin.of_value(image if image.mode == "RGB" else image.convert("RGB"))
    return Origin.of_value(image)


def _open(data: bytes, given: Any) -> Image.Image:
    """Pillow's errors, with the file's name."""
    try:
        image = Image.open(io.BytesIO(data))
        image.load()
    except OSError as error:
        name = "the given bytes" if isinstance(given, _ENCODED) else os.fsdecode(given)
        cause = "it is not an image in a known format" if isinstance(error, Image.UnidentifiedImageError) else error
        raise type(error)(f"{name}: {cause}") from error
    return image


def _open_in_rgb(data: bytes, given: Any) -> Image.Image:
    return _open(data, given).convert("RGB")


def _mask_of(mask: Any) -> tv_tensors.Mask | None:
    """A palette's indices are kept. None for what cannot be a mask."""
    if isinstance(mask, _FILES):
        mask = _open(bytes(mask) if isinstance(mask, _ENCODED) else Path(mask).read_bytes(), mask)
    if isinstance(mask, Image.Image) and len(mask.getbands()) > 1:
        warnings.warn(
            f"The second argument, an image of mode {mask.mode}, is taken for a mask: it is moved with nearest pixels, "
            "and its values stay. Say which it is with tv_tensors.Mask(...) or tv_tensors.Image(...).",
            stacklevel=3,
        )
    if isinstance(mask, np.ndarray) and mask.ndim >= 2:
        mask = torch.from_numpy(mask.copy())
    if isinstance(mask, Image.Image) or (type(mask) in (torch.Tensor, tv_tensors.Mask) and mask.ndim >= 2):
        return tv_tensors.Mask(mask, device="cpu" if isinstance(mask, Image.Image) else None)
    return None
