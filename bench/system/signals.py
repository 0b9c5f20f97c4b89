"""Signals, for the commands that run another command and outlive it."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

# Schedulers warn a job of its end with USR1 or USR2, which would otherwise end us.
PASSED_ON = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")


@contextmanager
def handling(handler: Callable[[int, object], None]) -> Iterator[None]:
    """Signals that are ignored, as under nohup, stay so, and the job inherits that."""
    numbers = [getattr(signal, name) for name in PASSED_ON if hasattr(signal, name)]
    before = {n: signal.signal(n, handler) for n in numbers if signal.getsignal(n) != signal.SIG_IGN}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


def at_terminal() -> bool:
    """Whether we are in a terminal's foreground, where Ctrl-C goes to the job as well as to us."""
    if sys.platform == "win32":
        return True
    with suppress(OSError), open(os.ctermid(), "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
