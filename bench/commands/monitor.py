"""`loaderbench monitor`: record power and utilisation around another command."""

from __future__ import annotations

import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from .. import monitoring
from ..system.command import Command, exit_status
from ..system.signals import handling

# Everything after the command's name is the command's own, with or without `--`.
SETTINGS = {"allow_interspersed_args": False}


def monitor(
    command: Annotated[list[str], typer.Argument(help="The job to run, after `--`.", metavar="COMMAND...")],
    device: Annotated[str, typer.Option(help="auto, cpu, cuda, xpu or npu, with an index as in cuda:1.")] = "auto",
    out: Annotated[Path | None, typer.Option(help="A .csv or .xlsx file.", show_default="monitor-TIME-PID.csv")] = None,
    interval: Annotated[float, typer.Option(help="Seconds between readings.")] = 1.0,
) -> None:
    """Record power and utilisation while a command runs, and exit with its status."""
    job = Command(command)
    out = out or Path(f"monitor-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}.csv")
    with handling(job.pass_on), monitoring.monitor(device, out, interval=interval) as recording:
        if job.signals:
            raise typer.Exit(128 + job.signals[0])
        returncode = job.start().wait()
    with suppress(OSError):  # The terminal may have gone.
        print(f"Saved {recording.out}\n{recording.summary()}", file=sys.stderr)
    raise typer.Exit(exit_status(returncode))
