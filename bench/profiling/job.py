"""Run the user's command with the hooks in it, sample its devices, and end it at a limit."""

from __future__ import annotations

import os
import subprocess
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from datetime import datetime, timezone
from pathlib import Path

import psutil

from ..system.command import Command, exit_status
from ..system.signals import handling
from ..telemetry import Sampler
from ..telemetry.window import Window
from . import hooks
from .copies import Copies
from .hooks.log import DEVICE, ENOUGH
from .hooks.snapshot import PARTIAL

POLL_SECONDS = 0.1
SAMPLE_SECONDS = 0.5
GRACE_SECONDS = 20  # between SIGTERM and SIGKILL


@dataclass(frozen=True)
class Settings:
    command: list[str]
    steps: int | None = None
    seconds: float | None = None
    advice: bool = True


@dataclass
class Run:
    """Times are `perf_counter`'s, which all processes share."""

    started: datetime
    start: float
    end: float = 0.0
    status: int = 0
    limited: bool = False  # we ended it
    signals: list[int] = field(default_factory=list)
    windows: dict[str, Window] = field(default_factory=dict)


def run(command: Command, settings: Settings, logs: Path, copies: Copies) -> Run:
    result = Run(datetime.now(timezone.utc), time.perf_counter(), signals=command.signals)
    with handling(command.pass_on), ExitStack() as samplers:
        job = command.start(_environment(settings, logs))
        while job.poll() is None:
            copies.receive()
            told = [name for name in _names(logs) if name.startswith(DEVICE)]
            for device in ("cpu", *(name.removeprefix(DEVICE).replace("-", ":") for name in told)):
                if device not in result.windows:
                    sampler = samplers.enter_context(Sampler(device, interval=SAMPLE_SECONDS, pid=job.pid))
                    result.windows[device] = samplers.enter_context(sampler.window())
            late = settings.seconds is not None and time.perf_counter() - result.start >= settings.seconds
            if (late or (logs / ENOUGH).exists()) and job.poll() is None:
                result.limited, result.end = True, time.perf_counter()
                _stop(job, logs)
            else:
                time.sleep(POLL_SECONDS)
        result.end = result.end or time.perf_counter()
        copies.receive()
    result.status = 0 if result.limited else exit_status(job.returncode)
    return result


def _names(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:  # The job may clear out the temporary folder.
        return []


def _environment(settings: Settings, logs: Path) -> dict[str, str]:
    path = [str(Path(__file__).resolve().with_name("startup")), os.environ.get("PYTHONPATH")]
    return os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, path)),
        hooks.FOLDER: str(logs),
        hooks.STEPS: str(settings.steps or ""),
        hooks.ADVICE: "1" if settings.advice else "",
    }


def _stop(job: subprocess.Popen[bytes], logs: Path) -> None:
    """The command and the processes with loaders go first: one that loses its workers would report a crash."""
    family: list[psutil.Process] = []
    with suppress(psutil.Error):
        family = psutil.Process(job.pid).children(recursive=True)
    loading = {name.partition("-")[0] for name in _names(logs) if name.endswith(".calls")}
    first = [process for process in family if str(process.pid) in loading]
    job.terminate()
    _terminate(first)
    deadline = time.perf_counter() + GRACE_SECONDS
    while (job.poll() is None or _living(first)) and time.perf_counter() < deadline:
        time.sleep(POLL_SECONDS)
    job.kill()
    job.wait()
    rest = [process for process in _living(family) if not _is_copying(process, logs)]
    _terminate(rest)
    while _living(rest) and time.perf_counter() < deadline:
        time.sleep(POLL_SECONDS)
    for process in _living(rest):
        with suppress(psutil.Error):
            process.kill()


def _terminate(processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.terminate()


def _living(processes: list[psutil.Process]) -> list[psutil.Process]:
    living = []
    for process in processes:
        with suppress(psutil.Error):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                living.append(process)
    return living


def _is_copying(process: psutil.Process, logs: Path) -> bool:
    """Whether it is the child that saves a data set for the advice, which ends by itself."""
    with suppress(psutil.Error):
        return any(Path(file.path).match(f"{logs.name}/*{PARTIAL}") for file in process.open_files())
    return False
