"""A process of its own for each row, so that no loader sees another's imports, threads or crash.

    harness                                        the row's process
    RowProcess.window() --- method, arguments -->  RowRunner
      telemetry, CPU time, memory                  (the loader's workers are its children)
      watchdog     <-- waiting_since ------------  Stopwatch
                   <-- answer or error ----------

The watching is done from outside, so it takes no time under the measured process's GIL.
"""

from __future__ import annotations

import math
import os
import tempfile
import time
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from ..results.schema import Window
from ..system import processes
from ..system.outside_load import OutsideLoad
from ..telemetry import Sampler
from ..telemetry.cpu import ProcessTree
from .row_runner import Description, RowRunner, WarmUp
from .workload import Case, Workload

GRACE_SECONDS = 5.0


class RowError(RuntimeError):
    """The loader or encoder raised, hung or died. After the last two, `RowProcess.alive` is False."""


class RowProcess:
    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        self._folder = tempfile.TemporaryDirectory(prefix="loaderbench-", ignore_cleanup_errors=True)
        self._peak = 0
        context = processes.start_context()
        self._waiting_since = context.RawValue("d", math.inf)
        self._pipe, theirs = context.Pipe()
        arguments = theirs, workload, Path(self._folder.name), self._waiting_since
        self._process = context.Process(target=_serve, args=arguments, name="loaderbench-row")
        self._process.start()
        self._busy = False
        theirs.close()

    @property
    def alive(self) -> bool:
        return not self._pipe.closed

    @property
    def pid(self) -> int:
        return self._process.pid

    def describe(self) -> Description:
        """Builds the encoder."""
        return self._call("describe")

    def stages(self) -> dict[str, dict[str, float]]:
        return self._call("stages")

    def reference_features(self, batch_size: int) -> np.ndarray:
        return self._call("reference_features", batch_size)

    def encoder_window(self, batch_size: int, batches: int) -> Window:
        """The encoder alone, after `reference_features` for this batch size."""
        return self._observe("encoder_window", batch_size, batches)

    def pixel_distance(self, case: Case) -> float | None:
        """This and `feature_distance` close the prepared loader. With a random recipe they check only shapes."""
        return self._call("pixel_distance", case)

    def feature_distance(self, case: Case, reference: np.ndarray) -> float | None:
        return self._call("feature_distance", case, reference)

    def prepare(self, case: Case, images: int, distinct: int | None = None, *, fed: bool = False) -> WarmUp:
        """Replace the loader with one over `workload.epoch(images, distinct)`, and run one epoch of it alone.

        `fed` says that its windows will feed the encoder.
        """
        self._peak = 0
        return self._call("prepare", case, images, distinct, fed, weigh=True)

    def ready(self) -> None:
        """Empty what must be cold. `window` does this itself, unless it was just done."""
        self._call("ready")

    def window(self, *, fed: bool, ready: bool = False) -> Window:
        """One timed epoch of the prepared loader, alone or feeding the encoder."""
        if not ready:
            self.ready()
        window = self._observe("window", fed)
        self._weigh()
        window.memory_bytes = self._peak or None
        return window

    def kill(self) -> None:
        """From another thread. The call in progress finds the process dead, ends its workers and raises."""
        self._process.kill()

    def close(self) -> None:
        if not self.alive:
            return
        family = self._family()
        self._pipe.close()
        self._process.join(0 if self._busy else GRACE_SECONDS)
        for process in family:
            with suppress(psutil.Error):
                process.kill()
        processes.kill_group(self.pid)
        self._process.join()
        self._folder.cleanup()

    def __enter__(self) -> RowProcess:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _observe(self, method: str, *arguments: Any) -> Window:
        with Sampler(self.workload.device, pid=self.pid) as sampler:
            tree = ProcessTree(self.pid) if self._process.is_alive() else None
            if tree:
                tree.advance()
            outside = OutsideLoad(self.workload.cpus)
            with sampler.window() as observed:
                window: Window = self._call(method, *arguments)
            window.outside_cores, window.idle_cores = outside.cores()
            window.cpu_seconds, window.telemetry = tree.advance()[0] if tree else None, observed.trace
        return window

    def _call(self, method: str, *arguments: Any, weigh: bool = False) -> Any:
        if not self.alive:
            raise RowError("its process has ended")
        try:
            self._busy = True
            self._pipe.send((method, arguments))
            while not self._pipe.poll(processes.POLL_SECONDS):
                if not self._process.is_alive():  # its workers may hold the pipe open
                    raise EOFError
                if time.monotonic() - self._waiting_since.value > self.workload.patience:
                    self.close()
                    raise RowError(f"it hung: no batch came for {self.workload.patience:g} s")
                if weigh:
                    self._weigh()
            failure, answer = self._pipe.recv()
        except (EOFError, ConnectionError):
            self._process.join(GRACE_SECONDS)
            self.close()
            raise RowError(processes.cause_of_death(self._process.exitcode)) from None
        self._busy = False
        if failure:
            raise RowError(failure)
        return answer

    def _weigh(self) -> None:
        """Reading PSS stalls the process that is read, so it is done in warm-ups and between windows only."""
        total = 0
        for process in self._family():
            with suppress(psutil.Error):
                memory = process.memory_full_info()
                total += getattr(memory, "pss", memory.uss)
        self._peak = max(self._peak, total)

    def _family(self) -> list[psutil.Process]:
        with suppress(psutil.Error):
            if self._process.is_alive():
                root = psutil.Process(self.pid)
                return [root, *root.children(recursive=True)]
        return []


def _serve(pipe: Any, workload: Workload, folder: Path, waiting_since: Any) -> None:
    processes.become_ordinary(workload.cpus)
    runner = None
    with suppress(EOFError, ConnectionError):
        while True:
            method, arguments = pipe.recv()
            try:
                runner = runner or RowRunner(workload, folder, waiting_since)
                reply = None, getattr(runner, method)(*arguments)
            except Exception as error:
                if os.environ.get("LOADERBENCH_DEBUG"):
                    traceback.print_exc()
                reply = processes.one_line(error), None  # type: ignore[assignment]
            waiting_since.value = math.inf
            pipe.send(reply)
    if runner:
        runner.close()
