"""`loaderbench profile`: find out whether an unedited job waits for its data."""

from __future__ import annotations

import math
import os
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from ..output.addresses import refuse_as_output
from ..system.command import Command
from ..system.signals import handling

# Everything after the command's name is the command's own, with or without `--`.
SETTINGS = {"allow_interspersed_args": False}


def profile(
    command: Annotated[list[str], typer.Argument(help="The job to run, after `--`.", metavar="COMMAND...")],
    out: Annotated[Path | None, typer.Option(help="The reports' folder.", show_default="profile-TIME-PID")] = None,
    steps: Annotated[
        int | None, typer.Option(min=1, help="End the job once a loader has given so many batches.")
    ] = None,
    seconds: Annotated[float | None, typer.Option(help="End the job so long after its start.")] = None,
    advice: Annotated[bool, typer.Option(help="After the job, time its data set and try changes on it.")] = True,
) -> None:
    """Run a training job, and say how long it waits for data and what to change. Exits with the job's status."""
    child = Command(command)
    if seconds is not None and not 0 < seconds < math.inf:
        raise ValueError(f"--seconds must be a number above 0, not {seconds:g}.")
    folder = out or Path(f"profile-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}")
    refuse_as_output(folder)
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"{folder} is a file. Give a folder for the reports.")
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        raise PermissionError(f"{folder} can't be written. Choose another place.")
    from ..profiling import job
    from ..profiling.copies import Copies

    settings, signals = job.Settings(command, steps, seconds, advice), []
    # After the job, a signal waits until the reports are saved.
    with (
        handling(lambda number, frame: signals.append(number)),
        tempfile.TemporaryDirectory("-profile", ignore_cleanup_errors=True) as logs,
        closing(Copies(Path(logs))) as copies,
    ):
        try:
            run = job.run(child, settings, Path(logs), copies)
        except OSError:
            if is_new and not any(folder.iterdir()):
                folder.rmdir()
            raise
        from ..profiling.saving import report_on  # only now, since the job would wait a second for matplotlib

        report_on(settings, run, Path(logs), copies, folder, signals)
    raise typer.Exit(run.status)
