"""Run vendors' programs, which may be missing, slow or stuck, and end them all on request."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress

TIMEOUT = 10.0  # Seconds that a program may take to answer.
LONGEST_OUTPUT = 1 << 16


class Unavailable(Exception):
    """Why a device can't be read, in one line."""


class Tools:
    """The programs that one sampler has running. `close` may be called from any thread."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running: set[subprocess.Popen[str]] = set()
        self._closed = False

    def start(self, *command: str, environment: Mapping[str, str] | None = None) -> subprocess.Popen[str]:
        with self._lock:
            if self._closed:
                raise Unavailable("sampling has ended")
            # In a session of its own, so that Ctrl-C misses it and `end` reaches a wrapper script's children.
            process = subprocess.Popen(
                command,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
                start_new_session=True,
            )
            self._running.add(process)
            return process

    def run(self, *command: str) -> str:
        """All that a program prints. Its exit status is ignored, because vendors don't document theirs."""
        process = self.start(*command)
        assert process.stdout
        late = threading.Event()

        def give_up() -> None:
            late.set()
            self.end(process)

        watchdog = threading.Timer(TIMEOUT, give_up)
        watchdog.start()
        with process.stdout:
            output = process.stdout.read(LONGEST_OUTPUT)
        watchdog.cancel()
        watchdog.join()
        self.end(process)
        if late.is_set():
            raise Unavailable(f"{os.path.basename(command[0])} did not answer within {TIMEOUT:g} s")
        return output

    def end(self, process: subprocess.Popen[str]) -> None:
        with self._lock:
            if process not in self._running:
                return
            self._running.remove(process)
            # Ask first: xpu-smi 2 changes the card's standby mode, and puts it back only on an orderly exit.
            for force in (False, True):
                with suppress(OSError):
                    if sys.platform == "win32":
                        process.kill()
                    else:
                        os.killpg(process.pid, signal.SIGKILL if force else signal.SIGTERM)
                with suppress(subprocess.TimeoutExpired):  # A program stuck inside a driver can't even be killed.
                    process.wait(1)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            running = list(self._running)
        for process in running:
            self.end(process)


def require(program: str, fix: str) -> str:
    path = shutil.which(program)
    if path is None:
        raise Unavailable(f"{program} is not on PATH; {fix}")
    return path


def quoted_end(output: str) -> str:
    """The end of a program's output, fit to quote in a reason."""
    return repr(output.strip().splitlines()[-1].strip()[:160]) if output.strip() else "nothing"
