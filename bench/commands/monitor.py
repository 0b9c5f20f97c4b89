"""`loaderbench monitor`: record power and utilisation around another command."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from .. import monitoring
from ..system.signals import at_terminal, handling

# Everything after the command's name is the command's own, with or without `--`.
SETTINGS = {"allow_interspersed_args": False}


def monitor(
    command: Annotated[list[str], typer.Argument(help="The job to run, after `--`.", metavar="COMMAND...")],
    device: Annotated[str, typer.Option(help="auto, cpu, cuda, xpu or npu, with an index as in cuda:1.")] = "auto",
    out: Annotated[Path | None, typer.Option(help="A .csv or .xlsx file.", show_default="monitor-TIME-PID.csv")] = None,
    interval: Annotated[float, typer.Option(help="Seconds between readings.")] = 1.0,
) -> None:
    """Record power and utilisation while a command runs, and exit with its status."""
    if shutil.which(command[0]) is None:
        raise FileNotFoundError(f"{command[0]!r} is not a program on PATH or an executable file.")
    out = out or Path(f"monitor-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}.csv")
    job: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def pass_on(number: int, frame: object) -> None:
        if job is None:
            early.append(number)
        elif number != signal.SIGINT or not at_terminal():  # Ctrl-C has reached the job; a second would cut it short.
            job.send_signal(number)

    with handling(pass_on), monitoring.monitor(device, out, interval=interval) as recording:
        if early:
            raise typer.Exit(128 + early[0])
        job = subprocess.Popen(command, close_fds=False)
        for number in early:
            job.send_signal(number)
        status = job.wait()
    with suppress(OSError):  # The terminal may have gone.
        print(f"Saved {recording.out}\n{recording.summary()}", file=sys.stderr)
    raise typer.Exit(status if status >= 0 else 128 - status)
