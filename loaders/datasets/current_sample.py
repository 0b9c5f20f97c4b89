"""What a loader tells our data sets about the sample that it is loading.

It cannot be an argument, because a wrapper of the user's may stand in between, and passes on only an index.
"""

from __future__ import annotations

from contextvars import ContextVar
from typing import NamedTuple

import torch


class Sample(NamedTuple):
    seed: int
    decoder: str


current: ContextVar[Sample | None] = ContextVar("current_sample", default=None)


def get(*, random: bool) -> Sample:
    """Outside our loaders, a data set that is `random` draws its seed as torchvision's transforms do."""
    return current.get() or Sample(int(torch.randint(2**62, ())) if random else 0, "pillow")
