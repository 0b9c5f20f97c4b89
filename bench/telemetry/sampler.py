"""Sample one device in the background.

    user's thread                      sampler's thread
    with Sampler(...)                  open the source
        with sampler.window()   --->   read the counters, then a sample each interval
            (the work)          --->   read the counters again, then sleep until the next window
    (end the vendor's programs) --->   close the source

Only the sampler's thread touches the device, and each wait for it has a limit, so a stuck driver can't stop the work.
"""

from __future__ import annotations

import os
import queue
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from . import tools
from .ascend import Ascend
from .cpu import Cpu
from .intel import Intel
from .nvidia import Nvidia
from .source import Source
from .trace import METRICS
from .window import Listener, Window, describe

# In the order that "auto" tries them.
VENDORS: dict[str, type[Source]] = {"cuda": Nvidia, "npu": Ascend, "xpu": Intel, "cpu": Cpu}
EDGE_TIMEOUT = 2.0


class Sampler:
    """Utilisation, power and memory of `device`; on a CPU, of the process tree under `pid`.

    A tool that is missing, stuck or unreadable never raises: it becomes a reason in the trace.
    """

    def __init__(self, device: str, *, interval: float = 0.25, pid: int | None = None) -> None:
        device = str(device).strip().lower()
        if device == "auto":
            device = next(kind for kind, vendor in VENDORS.items() if vendor.present())
        named = re.fullmatch(rf"({'|'.join(VENDORS)})(?::([0-9]{{1,4}}))?", device)
        if not named:
            raise ValueError(f"device must be auto, cpu, cuda[:k], xpu[:k] or npu[:k], not {device!r}.")
        if not 0.01 <= interval <= 3600:
            raise ValueError(f"interval must be from 0.01 to 3600 seconds, not {interval!r}.")
        self.device, self.interval = device, interval
        self._tools = tools.Tools()
        self._source = VENDORS[named[1]](int(named[2] or 0), os.getpid() if pid is None else pid, self._tools)
        self._windows: queue.SimpleQueue[Window | None] = queue.SimpleQueue()
        self._opened, self._one_window = threading.Event(), threading.Lock()
        self._failure: str | None = None
        self._thread = threading.Thread(target=self._serve, name="telemetry", daemon=True)

    def __enter__(self) -> Sampler:
        self._open_by = time.perf_counter() + tools.TIMEOUT + EDGE_TIMEOUT
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._windows.put(None)
        self._tools.close()
        self._thread.join(EDGE_TIMEOUT)

    @contextmanager
    def window(self, listener: Listener | None = None) -> Iterator[Window]:
        """Sample while the block runs. `listener` is given each reading, and the reasons for its gaps, as it comes."""
        if not self._thread.is_alive() or not self._one_window.acquire(blocking=False):
            raise RuntimeError("Open one window at a time, inside `with Sampler(...)`.")
        try:
            prompt = self._opened.wait(self._open_by - time.perf_counter())
            window = Window(self.interval, listener)
            self._windows.put(window)
            if prompt and (self._failure or not self._source.slow):
                prompt = window.began.wait(EDGE_TIMEOUT)
            window.began.set()
            try:
                yield window
            finally:
                window.end = time.perf_counter()
                window.closing.set()
                if prompt and not self._source.slow:
                    prompt = window.ended.wait(EDGE_TIMEOUT)
                overdue = window.end - window.start > self.interval + tools.TIMEOUT
                if (overdue or not prompt) and not window.sampled.is_set():
                    window.fail(self._failure or f"the driver or tool for {self.device} did not answer in time")
                window.finish(self._source.origins)
        finally:
            self._one_window.release()

    def _serve(self) -> None:
        try:
            self._source.open()
        except Exception as error:
            self._failure = describe(error)
        self._opened.set()
        while window := self._windows.get():
            if self._failure:
                window.fail(self._failure)
                window.began.set()
                window.ended.set()
            else:
                window.record(self._source)
        with suppress(Exception):
            self._source.close()


def probe(device: str) -> dict[str, str | None]:
    """For each metric, None if it can be read on `device`, or else the reason, with the fix where one is known."""
    with Sampler(device) as sampler, sampler.window() as window:
        window.sampled.wait(tools.TIMEOUT + EDGE_TIMEOUT)
    return {metric: window.trace.missing.get(metric) for metric in METRICS}
