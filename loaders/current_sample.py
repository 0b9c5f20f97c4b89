"""What a loader tells our data sets and compiled transforms about the sample that it is loading.

It cannot be an argument, because a wrapper of the user's may stand in between, and passes on only an index.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from contextvars import ContextVar
from typing import NamedTuple

import torch

from .seeds import nth_seed


class Sample(NamedTuple):
    seed: int
    decoder: str


class Loading:
    """`is_seeded` says that the global generators were seeded for it, which threads that share them cannot do."""

    __slots__ = ("generator", "is_seeded", "sample", "views")

    def __init__(self, sample: Sample, *, is_seeded: bool) -> None:
        self.sample = sample
        self.is_seeded = is_seeded
        self.views: dict[Hashable, int] = {}  # how many random ones have been made, under each key that `get` was given
        self.generator: torch.Generator | None = None  # in the global one's place


current: ContextVar[Loading | None] = ContextVar("current_sample", default=None)
# In torch's global generator's place, while one of several threads asks a data set for a whole batch.
batch_generator: ContextVar[torch.Generator | None] = ContextVar("batch_generator", default=None)


def get(*, random: bool, keys: Sequence[Hashable] = (None,)) -> Sample:
    """Within one sample, a `random` call gets another seed than each earlier call with which it shares a key.

    Calls with no key in common get the same seeds, which keeps an image and its mask, from two data sets, aligned.
    Outside our loaders, a data set that is `random` draws its seed as torchvision's transforms do.
    """
    if (loading := current.get()) is None:
        return Sample(draw_seed() if random else 0, "pillow")
    sample, views = loading.sample, loading.views
    if not random:
        return sample
    view = max(views.get(key, 0) for key in keys) if views else 0
    views.update(dict.fromkeys(keys, view + 1))
    return Sample(nth_seed(sample.seed, view, "view"), sample.decoder) if view else sample


def draw_seed() -> int:
    """From torch's global generator. Where threads share that, from one that is seeded as it would have been."""
    generator = batch_generator.get()
    if (loading := current.get()) and not loading.is_seeded:
        generator = loading.generator = loading.generator or torch.Generator().manual_seed(loading.sample.seed)
    return int(torch.randint(2**62, (), generator=generator, device="cpu"))
