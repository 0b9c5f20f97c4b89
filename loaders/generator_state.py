"""Read the state of a torch generator that other threads may be using, without a deadlock.

`Generator.get_state` makes its tensor while it holds the generator's mutex. Before Python 3.12, that may start a
garbage collection, in which the thread may give up the GIL. Another thread that then reads, sets or seeds the generator
waits for the mutex with the GIL in hand, and the whole process stops, deaf even to Ctrl-C. Making a copy of a generator
starts no collection, and no other thread can want the copy's mutex.
"""

from __future__ import annotations

import sys
from collections.abc import Callable

import torch
from torch import default_generator

CAN_DEADLOCK = sys.version_info < (3, 12)


def torch_state(generator: torch.Generator) -> torch.Tensor:
    return generator.clone_state().get_state()


def read_from_a_copy(get_rng_state: Callable[[], torch.Tensor]) -> None:
    """Users' code calls torch's function beside our threads: `fork_rng` and activation checkpointing both do.

    Only its body is replaced, so that it stays the function that they have imported and that `torch.compile` knows.
    """

    def body() -> torch.Tensor:
        return default_generator.clone_state().get_state()

    if getattr(getattr(get_rng_state, "__code__", None), "co_names", None) == ("default_generator", "get_state"):
        get_rng_state.__code__ = body.__code__


if CAN_DEADLOCK:
    read_from_a_copy(torch.random.get_rng_state)
