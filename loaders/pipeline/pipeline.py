"""The steps of each view of a compiled transform, and all that is known of them before they run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from random import Random
from typing import Any

import torch
import xxhash

from .. import native
from ..contracts import Output
from .image_type import PILLOW, ImageType
from .source_image import SourceImage
from .lazy_image import LazyImage, values
from .steps.base import StepInfo, ImageSpec
from .steps.groups import InOrder
from .steps.user_step import Group, UserStep

Steps = tuple[UserStep | Group, ...]
START = ImageSpec(frozenset([PILLOW]))
ARITHMETIC = 1  # part of every fingerprint. Raise it when a step comes to give other pixels
# A loader seeds Python's global generator with the sample's seed, and our draws must not be the same as the user's.
_SEED_OFFSET = 1 << 64


class Pipeline:
    """Safe to share between threads and to pickle."""

    def __init__(self, views: Sequence[Steps], start: ImageSpec = START) -> None:
        self.views = views
        self.start = start
        self.lines: list[list[StepInfo]] = [[] for _ in views]
        self.ends = [InOrder(steps).trace(start, lines) for steps, lines in zip(views, self.lines, strict=True)]
        every = [line for lines in self.lines for line in lines]
        self.is_read = not any(line.reason for line in every)  # none of it is the user's own code
        self.is_random = any(line.is_random for line in every)
        is_erased = any(form and form.is_erased for end in self.ends for form in end.forms)
        self.gives_only_levels = not is_erased and not any(line.may_pad_floats for line in every)

    @property
    def is_native(self) -> bool:
        return self.is_read and native.kernel is not None

    @property
    def fingerprint(self) -> str | None:
        if not self.is_read:
            return None
        steps = [
            [(line.depth, line.is_group and line.name, line.fingerprint) for line in lines] for lines in self.lines
        ]
        return xxhash.xxh3_128_hexdigest(repr((ARITHMETIC, steps, native.kernel is not None)).encode())

    @property
    def outputs(self) -> tuple[Output, ...]:
        """One for each view, if every picture is sure to give tensors of those shapes. Otherwise none."""
        known = [(end.form, end.size) for end in self.ends if end.form and end.form.is_tensor and end.size]
        if not self.is_native or len(known) < len(self.ends):
            return ()
        return tuple(Output((form.channels, *size), form.dtype) for form, size in known)

    def draw(self, origin: SourceImage, seed: int, mask: Any = None) -> list[LazyImage]:
        """Each view, with its operations. The user's own steps, and all before them, have run."""
        draw = Random(seed + _SEED_OFFSET).random if self.is_random else lambda: 0.0
        if len(self.views) > 1 and origin.jpeg and not self.is_read:
            origin.pixels()
        pictures = [LazyImage(origin, mask) for _ in self.views]
        for steps, picture in zip(self.views, pictures, strict=True):
            for step in steps:
                if native.kernel:
                    step.apply(picture, draw)
                else:
                    picture.call(step.original)
        return pictures

    def run(self, origin: SourceImage, seed: int, mask: Any = None) -> list[Any]:
        pictures = self.draw(origin, seed, mask)
        found = values(pictures)
        return found if mask is None else [(each, picture.mask) for each, picture in zip(found, pictures, strict=True)]

    def split(self) -> tuple[Pipeline, Pipeline]:
        """The leading steps that all views share, and that always give the same bytes; and the rest."""
        count, outline = 0, self.start
        for number, steps in enumerate(zip(*self.views, strict=False), 1):
            heads = [Pipeline([(step,)], outline) for step in steps]
            (end,), is_shared = heads[0].ends, len({head.fingerprint for head in heads}) == 1
            if not (is_shared and heads[0].is_read and not heads[0].is_random and _is_bytes(end.form)):
                break
            count, outline = number, end
        return Pipeline([self.views[0][:count]], self.start), Pipeline([steps[count:] for steps in self.views], outline)


def flattened(step: UserStep | Group) -> Iterator[UserStep | Group]:
    """What a Compose holds, at any depth, in its place."""
    if isinstance(step, Group) and isinstance(step.step, InOrder):
        for inner in step.step.steps:
            assert isinstance(inner, UserStep | Group)
            yield from flattened(inner)
    else:
        yield step


def _is_bytes(form: ImageType | None) -> bool:
    return form is not None and form.dtype == torch.uint8
