"""Notice a dataset that seeds or rewinds a generator which several threads share.

That is how an image and its mask get the same crop, and it fails as soon as another thread draws in between. NumPy's
and torch's methods are not Python's, so no hook reports their calls; the lines that call them are traced instead.
"""

from __future__ import annotations

import dis
import inspect
import random
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any

import numpy as np
import torch

from ..seeds import GLOBAL_GENERATORS

SETTERS = {"seed", "manual_seed", "set_state", "setstate", "set_rng_state", "set_random_seed"}
MODULES = (random, np.random, torch, torch.random)
FUNCTIONS = (random.seed, random.setstate, np.random.seed, np.random.set_state)  # as `from ... import` leaves them
USE_PROCESSES = 'Use the "pipeline" strategy, whose workers each have their own generators, or num_workers=0.'


@contextmanager
def refused(generators: Iterable[object]) -> Iterator[None]:
    """Raises afterwards if this thread has set a global generator, or one of `generators`."""
    shared = {id(each) for each in (*MODULES, *FUNCTIONS, *GLOBAL_GENERATORS, *generators)}
    found: list[str] = []

    def on_call(frame: FrameType, event: str, argument: object) -> Any:
        return on_line if not found and _setters_in(frame.f_code) else None

    def on_line(frame: FrameType, event: str, argument: object) -> Any:
        for names in _setters_in(frame.f_code).get(frame.f_lineno, ()) if event == "line" else ():
            if id(_looked_up(frame, names[:-1] or names)) in shared:
                found.append(f"{'.'.join(names)} ({frame.f_code.co_filename}, line {frame.f_lineno})")
        return on_line

    theirs = sys.gettrace()
    sys.settrace(on_call)
    try:
        yield
    finally:
        sys.settrace(theirs)
    if found:
        raise ValueError(
            f"The dataset calls {found[0]}. Threads share that generator, so draws that are meant to agree, such as an "
            f"image's and its mask's, would not. {USE_PROCESSES}"
        )


@lru_cache(maxsize=4096)
def _setters_in(code: CodeType) -> dict[int, list[tuple[str, ...]]]:
    """Dotted names such as `np.random.seed`, by their line."""
    found: dict[int, list[tuple[str, ...]]] = {}
    if SETTERS.isdisjoint(code.co_names):
        return found
    starts, line = dict(dis.findlinestarts(code)), 0
    names: tuple[str, ...] = ()
    for instruction in dis.get_instructions(code):
        line, name = starts.get(instruction.offset) or line, instruction.argval
        if instruction.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            names = names and (*names, name)
        elif any(each in instruction.opname for each in ("LOAD_GLOBAL", "LOAD_FAST", "LOAD_DEREF")):
            names = (name[-1] if isinstance(name, tuple) else name,)  # from 3.13 on, one may load two variables
        elif instruction.opname != "EXTENDED_ARG":
            names = ()
        if names and names[-1] in SETTERS:
            found.setdefault(line, []).append(names)
    return found


def _looked_up(frame: FrameType, names: tuple[str, ...]) -> object:
    """Without running any property."""
    value = frame.f_locals.get(names[0], frame.f_globals.get(names[0]))
    for name in names[1:]:
        value = inspect.getattr_static(value, name, None)
    return value
