"""Signals around worker processes: Ctrl-C while one starts, and whatever ended one."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

EXIT_SECONDS = 2.0


@contextmanager
def ctrl_c_delayed(context: Any) -> Iterator[None]:
    """Python discards an exception raised in one of a fork's hooks, so a Ctrl-C must wait until they have run.

    Blocking the signal would not do: another thread would take it, and Python would still run its handler here.
    """
    handler = signal.getsignal(signal.SIGINT)
    in_main = threading.current_thread() is threading.main_thread()
    if context.get_start_method() != "fork" or not in_main or not callable(handler):
        yield
        return
    caught: list[tuple[Any, ...]] = []
    signal.signal(signal.SIGINT, lambda *arguments: caught.append(arguments))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if caught:
            handler(*caught[0])


def cause_of_death(process: Any) -> str:
    process.join(EXIT_SECONDS)
    if process.exitcode is None or process.exitcode >= 0:
        return f"exited with status {process.exitcode}"
    name = signal.Signals(-process.exitcode).name
    return f"was killed by {name}" + (", which often means that memory ran out" if name == "SIGKILL" else "")
