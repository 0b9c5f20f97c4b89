"""Whether other programs took so much of the cores that the timings say nothing about the loaders."""

from __future__ import annotations

from collections.abc import Sequence

from .schema import Results, Window

OUTSIDE = 0.15  # of the usable cores
IDLE = 0.30  # with more of them idle, nobody had to wait for one
TOLERATED = 1 / 3  # of the time. Medians get over a short disturbance
LEAST_SECONDS = 0.25  # of other programs' CPU time, which comes in ticks of 10 ms


def of_windows(windows: Sequence[Window], cores: float) -> str | None:
    """A sentence that says so, or None if the machine was quiet enough."""
    crowded = [w for w in windows if (w.outside_cores or 0) > OUTSIDE * cores and (w.idle_cores or 0) < IDLE * cores]
    seconds, taken = sum(w.seconds for w in crowded), sum((w.outside_cores or 0) * w.seconds for w in crowded)
    whole = sum(window.seconds for window in windows)
    if taken < LEAST_SECONDS or seconds <= TOLERATED * whole:
        return None
    return f"The machine was busy: other programs used {taken / seconds:.1f} cores, {seconds / whole:.0%} of the time."


def of_run(results: Results) -> str | None:
    """The phases are judged apart, since rows are compared within each."""
    phases = (
        [window for row in results.rows for window in row.alone],
        [window for row in results.rows for window in row.fed],
        [window for windows in results.encoder.alone.values() for window in windows],
    )
    return next(filter(None, (of_windows(windows, results.machine.usable_cpus) for windows in phases)), None)
