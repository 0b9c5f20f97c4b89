"""Keep threads from deadlocking on the state of a torch generator.

`Generator.get_state` makes its tensor while it holds the generator's mutex. Before Python 3.12, that may start a
garbage collection, in which the thread may give up the GIL. Another thread that then reads, sets or seeds the generator
waits for the mutex with the GIL in hand, and the whole process stops, deaf even to Ctrl-C.

The reader may be our code, a data set on our threads, or a training loop beside them, as with `fork_rng` and activation
checkpointing. So the methods themselves are changed, to give the same result from a copy. Making a copy starts no
collection, and no other thread can want its mutex.
"""

from __future__ import annotations

import ctypes
import gc
import sys
from collections.abc import Callable
from functools import wraps
from typing import Any

import torch

READERS = ("get_state", "__reduce__")  # the second serves pickle and deepcopy


def read_from_copies() -> None:
    if sys.version_info < (3, 12):
        (methods,) = gc.get_referents(vars(torch.Generator))  # a type that is written in C refuses setattr
        methods.update({name: _from_a_copy(methods[name]) for name in READERS})
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(torch.Generator))


def _from_a_copy(read: Callable[[torch.Generator], Any]) -> Callable[[torch.Generator], Any]:
    @wraps(read)
    def read_copy(generator: torch.Generator) -> Any:
        # CUDA's can't be copied while a graph is being captured, and loading does not use them.
        return read(generator.clone_state() if generator.device.type == "cpu" else generator)

    read_copy.__module__ = torch.Generator.__module__  # where a pickle looks for it
    return read_copy
