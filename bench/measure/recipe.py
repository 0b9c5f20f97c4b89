"""`--recipe`: a preset or the user's own transform, and what the harness must know of it."""

from __future__ import annotations

import inspect
import io
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from importlib.util import find_spec
from typing import Any

import torch
from PIL import Image

import loaders
from loaders.internals import item_at

from .. import recipes
from ..encoders import EncoderSpec, user
from ..results.schema import RecipeFacts


def check(name: str) -> None:
    """Refuse what can be seen to be wrong without importing anything."""
    if user.is_reference(name):
        user.check(EncoderSpec(name))
    elif name not in recipes.PRESETS:
        raise ValueError(f"Unknown recipe {name!r}. Choose {', '.join(recipes.PRESETS)} or package.module:object.")
    elif name == "timm" and not find_spec("timm"):
        raise ImportError("The recipe timm needs timm: pip install timm.")


@dataclass
class Views:
    """What a user writes to get several views from a DataLoader."""

    transforms: Sequence[Callable[[Image.Image], Any]]

    def __call__(self, image: Image.Image) -> list[Any]:
        return [transform(image) for transform in self.transforms]


class TrainingRecipe:
    """`paths` are the images that it is tried on."""

    def __init__(self, name: str, paths: Sequence[str], value_range: Sequence[float] | None = None) -> None:
        self.name, self._paths, self._value_range = name, paths, value_range
        self._reference = f"{recipes.__name__}:{name}" if name in recipes.PRESETS else name
        try:
            found = user.resolve(self._reference)
        except (AttributeError, SyntaxError) as error:
            raise ImportError(f"{name}: {error}") from error
        self._is_called = _is_factory(found)
        given = found() if self._is_called else found
        self._is_list = isinstance(given, list | tuple)
        try:
            self.compiled = loaders.compile(given)
        except TypeError:
            raise ValueError(
                f"{name} must be a transform, a list of them for views, or a function without arguments that returns "
                f"either; it gave {type(given).__name__}."
            ) from None
        if any(isinstance(each, type(self.compiled)) for each in (given if self._is_list else [given])):
            raise ValueError(f"{name} is compiled already. Give the original, which the DataLoader rows need.")
        self.original = Views(given) if self._is_list else given
        self.shapes = [tuple(view.shape) for view in self.views(paths[0])]

    def views(self, path: str) -> list[torch.Tensor]:
        """What the original makes of a file."""
        return self._checked(loaders.ImageDataset([path], transform=self.original, value_range=self._value_range)[0][0])

    @cached_property
    def is_random(self) -> bool:
        """Found by trying, since a step may be the user's own code."""
        return any(not all(map(torch.equal, self.views(path), self.views(path))) for path in self._paths)

    @cached_property
    def levels(self) -> float:
        """Levels of 255 in one unit of the output, from how far apart it puts black and white."""
        with Image.open(io.BytesIO(item_at(self._paths[0]).read())) as image:
            black, white = (self._checked(self.original(Image.new("RGB", image.size, c))) for c in ("black", "white"))
        span = (white[0].float() - black[0].float()).abs().max().item()
        return 255 / (span or 1)

    def facts(self) -> RecipeFacts:
        module, _, attribute = self._reference.partition(":")
        return RecipeFacts(
            name=self.name,
            import_line=f"from {module} import {attribute.partition('.')[0]}",
            expression=attribute + "()" * self._is_called,
            is_list=self._is_list,
            random=self.is_random,
            native=self.compiled.native,
            fingerprint=self.compiled.fingerprint,
            shapes=self.shapes,
        )

    def _checked(self, output: Any) -> list[torch.Tensor]:
        views = list(output) if isinstance(output, list | tuple) else [output]
        if not views or not all(isinstance(view, torch.Tensor) and view.ndim == 3 for view in views):
            raise ValueError(
                f"{self.name} must give a tensor [C, H, W], or a list of them, not {type(output).__name__}. "
                "End it with ToTensor()."
            )
        return views


def _is_factory(found: Any) -> bool:
    """A function that takes an image is itself a transform."""
    if inspect.isroutine(found) or isinstance(found, type | partial):
        with suppress(TypeError, ValueError):
            inspect.signature(found).bind()
            return True
    return False
