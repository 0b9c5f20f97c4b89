"""Run a function in processes of its own, one for each device, so that a timeout or a crash ends only them.

experiment <-- what rank 0 passes to `send`, or any rank's error --- function(send, *arguments)
"""

from __future__ import annotations

import os
import socket
import time
import traceback
from collections.abc import Callable, Generator
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

from loaders.internals import devices

from ..search.deadline import OUT_OF_TIME
from ..search.trial import TrialFailed
from ..system import processes
from .allocation import Allocation


def run_in_processes(
    function: Callable[..., None], arguments: tuple[Any, ...], allocation: Allocation, log: Path, deadline: float
) -> Generator[Any]:
    """Closing the generator kills the processes, with their children. What they print goes to `log`."""
    context = processes.start_context()
    log.parent.mkdir(parents=True, exist_ok=True)
    started: dict[Any, Any] = {}
    try:
        for rank, environment in enumerate(_environments(allocation)):
            ours, theirs = context.Pipe(duplex=False)
            process = context.Process(
                target=_serve, args=(function, arguments, theirs, rank, environment, allocation, log)
            )
            process.start()
            theirs.close()
            started[ours] = process
            processes.die_first(process.pid)
        working = dict(started)
        while working:
            if time.monotonic() > deadline:
                raise TrialFailed(OUT_OF_TIME)
            wait(list(working), processes.POLL_SECONDS)
            for pipe, process in list(working.items()):
                if message := _receive(pipe, process):
                    kind, content = message
                    if kind == "failed":
                        raise TrialFailed(content)
                    if kind == "sent":
                        yield content
                    else:
                        del working[pipe]
    finally:
        for pipe, process in started.items():
            process.kill()
            processes.kill_group(process.pid)
            process.join()
            pipe.close()


def _receive(pipe: Any, process: Any) -> tuple[str, Any] | None:
    alive = process.is_alive()  # its workers may hold the pipe open
    try:
        if pipe.poll():
            return pipe.recv()
    except (EOFError, OSError):
        process.join()
        alive = False
    return None if alive else ("failed", processes.cause_of_death(process.exitcode))


def _environments(allocation: Allocation) -> list[dict[str, str]]:
    """What torchrun would set. LOCAL_RANK is the device that a rank takes."""
    if len(allocation.indices) == 1:
        return [{}]
    with socket.create_server(("127.0.0.1", 0)) as free:
        port, count = str(free.getsockname()[1]), str(len(allocation.indices))
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "WORLD_SIZE": count, "LOCAL_WORLD_SIZE": count}
    return [{**shared, "RANK": str(rank), "LOCAL_RANK": str(index)} for rank, index in enumerate(allocation.indices)]


def _serve(
    function: Callable[..., None],
    arguments: tuple[Any, ...],
    pipe: Any,
    rank: int,
    environment: dict[str, str],
    allocation: Allocation,
    log: Path,
) -> None:
    os.environ.update(environment)
    processes.become_ordinary(allocation.cpus)
    with log.open("ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    try:
        devices.make_current(devices.resolve(f"{allocation.kind}:{allocation.indices[rank]}"))
        function(lambda content: rank or pipe.send(("sent", content)), *arguments)
        reply = "done", ""
    except Exception as error:
        traceback.print_exc()
        reply = "failed", processes.one_line(error)
    pipe.send(reply)
