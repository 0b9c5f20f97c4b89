"""Random draws that depend only on the loader's seed, the epoch and the sample."""

from __future__ import annotations

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
import xxhash


def sample_seed(seed: int, epoch: int, index: object) -> int:
    return xxhash.xxh3_64_intdigest(f"{seed} {epoch} {index}".encode())


def nth_seed(seed: int, number: int, purpose: str) -> int:
    """The seed itself for number 0, and an unrelated one for every other number and purpose."""
    return xxhash.xxh3_64_intdigest(f"{seed} {purpose} {number}".encode()) if number else seed


def seed_globals(seed: int) -> None:
    """Seed the generators that users' transforms draw from. Only for a thread that has them to itself."""
    random.seed(seed)
    np.random.seed(seed >> 32)
    torch.default_generator.manual_seed(seed)


@contextmanager
def globals_kept() -> Iterator[None]:
    """Put the global generators back afterwards, so that loading in the user's thread leaves no trace."""
    python, numpy, pytorch = random.getstate(), np.random.get_state(), torch.get_rng_state()
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
        torch.set_rng_state(pytorch)
