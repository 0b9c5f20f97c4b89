"""Random draws that depend only on the loader's seed, the epoch and the sample."""

from __future__ import annotations

import pickle
import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
import xxhash

GENERATOR_TYPES = (random.Random, np.random.RandomState, np.random.Generator, torch.Generator)
GLOBAL_GENERATORS = (random._inst, np.random.mtrand._rand, torch.default_generator)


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


def state_of(generator: Any) -> Any:
    """As plain values, which compare with `==` and may be stored as JSON."""
    if isinstance(generator, torch.Generator):
        return generator.get_state().numpy().tobytes().hex()
    if isinstance(generator, random.Random):
        version, words, spare = generator.getstate()
        return [version, list(words), spare]
    is_old = isinstance(generator, np.random.RandomState)
    state = generator.get_state(legacy=False) if is_old else generator.bit_generator.state
    return _with_lists(state)


def _with_lists(state: Any) -> Any:
    if isinstance(state, dict):
        return {name: _with_lists(value) for name, value in state.items()}
    return state.tolist() if isinstance(state, np.ndarray) else state


def set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, torch.Generator):
        generator.set_state(torch.frombuffer(bytearray.fromhex(state), dtype=torch.uint8))
    elif isinstance(generator, random.Random):
        generator.setstate((state[0], tuple(state[1]), state[2]))
    elif isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    else:
        generator.bit_generator.state = state


def global_states() -> list[Any]:
    """As plain values."""
    return as_plain(saved_globals())


def as_plain(saved: tuple[Any, ...]) -> list[Any]:
    """From `saved_globals` to `global_states`."""
    (version, words, spare), numpy, pytorch = saved
    return [[version, list(words), spare], _with_lists(pickle.loads(numpy)), pytorch.hex()]


def set_global_states(states: list[Any]) -> None:
    for generator, state in zip(GLOBAL_GENERATORS, states, strict=True):
        set_state(generator, state)


def saved_globals() -> tuple[Any, ...]:
    """For `restore_globals`. It is quicker to take than `global_states`, and compares with `==` too."""
    return random.getstate(), pickle.dumps(np.random.get_state(legacy=False)), torch.get_rng_state().numpy().tobytes()


def restore_globals(saved: tuple[Any, ...]) -> None:
    python, numpy, pytorch = saved
    random.setstate(python)
    np.random.set_state(pickle.loads(numpy))
    torch.set_rng_state(torch.frombuffer(bytearray(pytorch), dtype=torch.uint8))


@contextmanager
def globals_kept() -> Iterator[None]:
    """Put the global generators back afterwards, so that loading in the user's thread leaves no trace."""
    saved = saved_globals()
    try:
        yield
    finally:
        restore_globals(saved)
