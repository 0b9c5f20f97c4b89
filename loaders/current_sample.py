"""What a loader from `create` tells our data sets and compiled transforms about the sample that it is loading.

It cannot be an argument, because a wrapper of the user's may stand in between, and passes on only an index.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from contextvars import ContextVar

import torch

from .draws import GLOBAL, Draws, SeededDraws
from .seeds import nth_seed


class Loading:
    """One sample, or one batch of a data set with `__getitems__`."""

    __slots__ = ("decoder", "draws", "is_direct", "seed", "views")

    def __init__(self, seed: int, decoder: str, *, is_seeded: bool, is_direct: bool) -> None:
        """`is_seeded` says that the global generators were seeded for it, which threads that share them cannot do."""
        self.seed = seed
        self.decoder = decoder
        self.draws = GLOBAL if is_seeded else SeededDraws(seed)
        self.is_direct = is_direct  # no data set of the user's stands between the loader and ours
        self.views: dict[Hashable, int] = {}  # how many have been made, under each key that `seed_for` was given


current: ContextVar[Loading | None] = ContextVar("current_sample", default=None)


def decoder() -> str:
    return loading.decoder if (loading := current.get()) else "pillow"


def draws() -> Draws:
    """The global generators, or what stands for them."""
    return loading.draws if (loading := current.get()) else GLOBAL


def draws_for(keys: Sequence[Hashable]) -> Draws:
    """For one of our data sets. Behind the user's code, which may draw too, it gets numbers of its own."""
    loading = current.get()
    return SeededDraws(nth_seed(seed_for(keys), 1, "data set")) if loading and not loading.is_direct else draws()


def seed_for(keys: Sequence[Hashable]) -> int:
    """Within one sample, a call gets another seed than each earlier call with which it shares a key.

    Calls with no key in common get the same seeds, which keeps an image and its mask, from two data sets, aligned.
    """
    if (loading := current.get()) is None:
        return int(torch.randint(2**62, (), device="cpu"))
    view = max(loading.views.get(key, 0) for key in keys)
    loading.views.update(dict.fromkeys(keys, view + 1))
    return nth_seed(loading.seed, view, "view")
