"""Follow a program that prints samples for as long as it runs."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping

from . import tools
from .source import Sample
from .tools import Tools, Unavailable, quoted_end

Parser = Callable[[Iterable[str]], Iterator[Sample]]


class Stream:
    """Starts the program and waits for its `first` sample. After that a thread keeps the newest one for `take`."""

    def __init__(
        self, runner: Tools, command: list[str], parse: Parser, environment: Mapping[str, str] | None = None
    ) -> None:
        self.first: Sample | None = None
        self._name, self._runner = os.path.basename(command[0]), runner
        self._process = runner.start(*command, environment=environment)
        self._last_line, self._ended = "", False
        self._last_sample_at = time.perf_counter()
        self._newest: tuple[float, Sample] | None = None
        self._answered = threading.Event()
        self._thread = threading.Thread(target=self._follow, args=(parse,), name="telemetry-stream", daemon=True)
        self._thread.start()
        in_time = self._answered.wait(tools.TIMEOUT)
        if self.first is None:
            self.close()
            within = "" if in_time else f" within {tools.TIMEOUT:g} s"
            raise Unavailable(f"{self._name} gave no sample{within}; it said {quoted_end(self._last_line)}")

    def take(self, since: float) -> Sample | None:
        """The newest sample, if it wasn't taken before and covers no time before `since`."""
        newest, self._newest = self._newest, None
        if newest and newest[0] >= since:
            return newest[1]
        if self._ended:
            raise Unavailable(f"{self._name} stopped; it last said {quoted_end(self._last_line)}")
        if time.perf_counter() - self._last_sample_at > tools.TIMEOUT:
            raise Unavailable(f"{self._name} has given no sample for over {tools.TIMEOUT:g} s")
        return None

    def close(self) -> None:
        self._runner.end(self._process)
        self._thread.join(1)

    def _follow(self, parse: Parser) -> None:
        try:
            for sample in parse(self._lines()):
                if self.first is None:  # Never recorded: it spans a few milliseconds, and spikes.
                    self.first = sample
                else:
                    self._newest = self._last_sample_at, sample
                self._last_sample_at = time.perf_counter()
                self._answered.set()
        finally:
            self._ended = True
            self._answered.set()

    def _lines(self) -> Iterator[str]:
        assert self._process.stdout
        with self._process.stdout as output:
            while line := output.readline(tools.LONGEST_OUTPUT):
                self._last_line = line.strip() or self._last_line
                yield line
