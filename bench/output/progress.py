"""Say what a run is doing, and how long that will still take."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from rich import progress as bars
from rich.console import Console

T = TypeVar("T")


class Progress:
    """Without a console it says nothing. It draws only between steps: a drawing thread would disturb the timings."""

    def __init__(self, console: Console | None = None) -> None:
        self._console = console or Console(quiet=True)
        self._bar = bars.Progress(
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.TextColumn("{task.fields[count]}"),
            bars.TimeRemainingColumn(),
            console=self._console,
            auto_refresh=False,
            transient=True,
            speed_estimate_period=24 * 3600,
            disable=not self._console.is_terminal,
        )
        self._task = self._bar.add_task("", total=None, count="")

    def begin(self, phase: str, steps: int | None = None) -> None:
        self._bar.remove_task(self._task)
        self._task = self._bar.add_task(phase, total=steps, count="")
        if not self._console.is_terminal:
            self._console.print(phase, markup=False, highlight=False)

    def over(self, phase: str, steps: Sequence[T]) -> Iterator[T]:
        self.begin(phase, len(steps))
        for done, step in enumerate(steps, 1):
            yield step
            self._bar.update(self._task, advance=1, count=f"{done}/{len(steps)}", refresh=True)
            left = self._bar.tasks[0].time_remaining
            if not self._console.is_terminal and left and left > 30 and done % max(1, len(steps) // 4) == 0:
                self._console.print(f"  {done}/{len(steps)}, about {left:.0f} s left", highlight=False)

    @contextmanager
    def shown(self) -> Iterator[Progress]:
        with self._bar:
            yield self
