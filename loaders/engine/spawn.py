"""What `prefetch` and `pipeline` both need to start worker processes safely."""

from __future__ import annotations

import io
import multiprocessing
import os
import pickle
import sys
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.reduction import ForkingPickler
from types import FunctionType
from typing import Any

import numpy as np

from ..checks import one_of
from ..datasets.jobs import Job
from ..options import Options
from ..sources.paths import Paths
from .buffers import Memory

FIX = 'Define it at the top level of an importable module, or use the "threads" loader, which sends nothing.'


def context_for(job: Job, options: Options) -> Any:
    """The multiprocessing context to use, once it is known that the user's code can reach its workers."""
    context: Any = options.multiprocessing_context
    if context is None or isinstance(context, str):
        methods = multiprocessing.get_all_start_methods()
        # Asking for the default context would fix it, and break the user's later set_start_method().
        method = context or multiprocessing.get_start_method(allow_none=True) or methods[0]
        context = multiprocessing.get_context(one_of("multiprocessing_context", method, methods))
    if (method := context.get_start_method()) != "fork":
        try:
            # Locks and shared values raise RuntimeError here, although they can be sent to a starting process.
            with open(os.devnull, "wb") as nowhere, suppress(RuntimeError):
                _CheckingPickler(nowhere).dump((job, options.worker_init_fn))
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise ValueError(
                f"The dataset, a transform or a function of yours cannot be pickled for {method} workers: "
                f"{error}. {FIX}"
            ) from error
    return context


class PipedArgument:
    """An argument of a new process that follows it through a pipe. A forked process simply inherits it.

    `Process.start` waits for ever to hand a large argument to a child that has died, as one does whose script lacks
    the `__main__` guard. The value is still pickled during the start, the only time when a lock may be.
    """

    def __init__(self, value: Any = None) -> None:
        self._value = value
        self._pickles: list[io.BytesIO] = []  # one for each process that has been started
        self._shared: dict[int, Memory] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        self._pickles.append(io.BytesIO())
        pickler: Any = ForkingPickler(self._pickles[-1])
        pickler.dispatch_table[Paths] = self._share
        pickler.dump(self._value)
        return PipedArgument, ()

    def send(self, pipe: Connection) -> None:
        """To the processes in the order of their starts."""
        if self._pickles:
            pipe.send_bytes(self._pickles.pop(0).getvalue())

    def claim(self, pipe: Connection) -> Any:
        return pipe.recv() if self._value is None else self._value

    def _share(self, paths: Paths) -> tuple[Any, ...]:
        """All workers read one copy of the paths, as forked ones do."""
        if id(paths) not in self._shared:
            self._shared[id(paths)] = Memory(1, len(paths.text), shared=True)
            self._shared[id(paths)].slot(0)[: len(paths.text)] = np.frombuffer(paths.text, np.uint8)
        return _shared_paths, (self._shared[id(paths)], paths.edges)


def _shared_paths(memory: Memory, edges: np.ndarray) -> Paths:
    paths = Paths([])
    paths.text, paths.edges = memory.slot(0).data, edges
    return paths


class _CheckingPickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        in_main = isinstance(value, type | FunctionType) and value.__module__ == "__main__"
        if in_main and not os.path.exists(getattr(sys.modules["__main__"], "__file__", "")):
            raise pickle.PicklingError(f"{value.__name__} is defined in a notebook or a prompt")
        return NotImplemented
