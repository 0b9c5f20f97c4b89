"""A user's command, run as our child: signals pass on to it, and its status becomes ours."""

from __future__ import annotations

import errno
import os
import re
import shlex
import shutil
import signal
import subprocess
from collections.abc import Mapping

from .signals import at_terminal


class Command:
    def __init__(self, words: list[str]) -> None:
        if shutil.which(words[0]) is None:
            name = re.split("[ =:]", words[0].strip())[0]  # what follows may be a secret
            name = words[0] if os.path.isfile(words[0]) or name == words[0] else f"{name}..."
            raise FileNotFoundError(f"{name!r} is not a program on PATH or an executable file.{_fix(words[0])}")
        self.signals: list[int] = []
        self._words = words
        self._process: subprocess.Popen[bytes] | None = None

    def pass_on(self, number: int, frame: object) -> None:
        """A signal handler. Ctrl-C at a terminal has reached the command already, and a second would cut it short."""
        self.signals.append(number)
        if self._process and (number != signal.SIGINT or not at_terminal()):
            self._process.send_signal(number)

    def start(self, environment: Mapping[str, str] | None = None) -> subprocess.Popen[bytes]:
        try:
            process = subprocess.Popen(self._words, env=environment, close_fds=False)
        except OSError as error:
            if error.errno not in (errno.ENOEXEC, errno.ENOENT):
                raise
            raise OSError(
                f"{self._words[0]!r} can't be started. A script's first line must name an interpreter that exists, "
                "as #!/bin/sh does."
            ) from error
        early, self._process = list(self.signals), process
        for number in early:
            process.send_signal(number)
        return process


def exit_status(returncode: int) -> int:
    """As a shell gives it."""
    return returncode if returncode >= 0 else 128 - returncode


def _fix(program: str) -> str:
    if os.path.isfile(program):
        return f" Name its interpreter first: {'python' if program.endswith('.py') else 'sh'} {shlex.quote(program)}"
    if re.match(r"\w+=", program):
        return " Set the variable before `loaderbench`, or put `env` before it."
    return (
        " Give the command without quotes around it."
        if " " in program and shutil.which(program.strip().partition(" ")[0])
        else ""
    )
