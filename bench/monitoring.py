"""Record a device's power and utilisation around any job."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import TYPE_CHECKING

from .output import earlier, sheets

if TYPE_CHECKING:
    from .telemetry import Reading, Trace

HEADER = ("time", "seconds", "utilisation_percent", "watts", "memory_bytes", "mean_watts", "joules", "note")


@dataclass
class Recording:
    """What `monitor` gives. `trace` is set when the block ends; `out` is the file that holds the readings."""

    device: str
    out: Path | None
    trace: Trace = field(init=False, repr=False)

    def summary(self) -> str:
        """Mean power and energy, utilisation and peak memory, each with its source or the reason that it is missing."""
        trace, figures = self.trace, {}
        if trace.mean_utilisation is not None:
            figures["utilisation"] = f"{trace.mean_utilisation:.0f}%"
        if trace.peak_memory_bytes is not None:
            figures["memory"] = f"{trace.peak_memory_bytes / 2**20:,.0f} MiB"
        if trace.joules is not None:
            figures["power"] = f"{trace.mean_watts:.1f} W, {trace.joules:,.1f} J = {trace.joules / 3600:,.3f} Wh"
        labels = {"utilisation": "Mean utilisation", "memory": "Peak memory", "power": "Mean power and energy"}
        notes = trace.sources | trace.missing
        lines = [f"{label}: {figures.get(name, 'n/a')} ({notes[name]})" for name, label in labels.items()]
        return "\n".join([f"{self.device} for {trace.seconds:,.1f} s", *lines])


@contextmanager
def monitor(
    device: str = "auto", out: str | os.PathLike[str] | None = None, *, interval: float = 1.0
) -> Iterator[Recording]:
    """Sample `device` every `interval` seconds while the block runs, and save to `out`, a .csv or .xlsx file.

        with bench.monitor("cuda:0", "power.csv") as recording:
            train()
        print(recording.summary())

    Readings reach the disk as they are taken, and the totals are saved even if the block raises. An earlier file
    at `out` is kept, under a name with its time.
    """
    from .telemetry import Sampler

    sampler = Sampler(device, interval=interval)
    recording = Recording(sampler.device, None if out is None else sheets.check_path(out))
    log = Log(recording.out) if recording.out else None
    window = None
    try:
        with sampler, sampler.window(log.add if log else None) as window:
            if log:
                log.rows.started = datetime.now(timezone.utc)
            yield recording
    finally:
        if window:
            recording.trace = window.trace
        if log:
            recording.out = log.finish(window.trace if window else None)


class Rows:
    """Turns readings into rows. Each has the running totals, so the last row of a file that was cut short has them."""

    def __init__(self, started: datetime) -> None:
        self.started = started
        self.before = self.metered = self.joules = 0.0

    def reading(self, reading: Reading, note: str = "") -> sheets.Row:
        if reading.watts is not None:
            self.metered += reading.t - self.before
            self.joules += reading.watts * (reading.t - self.before)
        self.before = reading.t
        mean = self.joules / self.metered if self.metered else None
        joules = None if mean is None else mean * reading.t
        return self.row(reading.t, (reading.utilisation, reading.watts, reading.memory_bytes, mean, joules), note)

    def total(self, trace: Trace) -> sheets.Row:
        figures = trace.mean_utilisation, trace.mean_watts, trace.peak_memory_bytes, trace.mean_watts, trace.joules
        notes = [f"{name}: {text}" for name, text in trace.sources.items()]
        return self.row(trace.seconds, figures, " | ".join(["total", *notes, *gaps(trace.missing)]))

    def row(self, seconds: float, figures: tuple[float | None, ...], note: str) -> sheets.Row:
        time = (self.started + timedelta(seconds=seconds)).astimezone().isoformat(timespec="milliseconds")
        return [time, *(None if value is None else round(value, 3) for value in (seconds, *figures)), note]


class Log:
    """A CSV file that grows by a row for each reading. An xlsx file can't grow, so it is made at the end."""

    def __init__(self, out: Path) -> None:
        self.out = out
        self.path = out if out.suffix.lower() == ".csv" else out.with_name(f"{out.name}.partial.csv")
        self.rows = Rows(datetime.now(timezone.utc))
        self.notes: dict[float, str] = {}
        self.missing: dict[str, str] = {}
        self.error: OSError | None = None
        earlier.keep(self.out, self.path)
        self.file = sheets.open_csv(self.path)
        sheets.append_csv(self.file, [HEADER])

    def add(self, reading: Reading, missing: dict[str, str]) -> None:
        if missing != self.missing:
            self.missing, self.notes[reading.t] = missing, " | ".join(gaps(missing))
        self.append(self.rows.reading(reading, self.notes.get(reading.t, "")))

    def append(self, row: sheets.Row) -> None:
        try:
            sheets.append_csv(self.file, [row])
        except OSError as error:  # A full disk must not stop the job, or the sampling.
            self.error = error

    def finish(self, trace: Trace | None) -> Path:
        """Returns the file that holds the readings. Warns rather than raises, which would hide how the job ended."""
        if trace:
            self.append(self.rows.total(trace))
        with suppress(OSError):
            self.file.close()
        if trace and (self.error or self.path != self.out):
            try:
                sheets.write(self.out, HEADER, self.all_rows(trace))
            except OSError as error:
                warnings.warn(f"{self.out} was not saved ({error}). See {self.path}.", stacklevel=1)
                return self.path
            if self.path != self.out:
                self.path.unlink(missing_ok=True)
        return self.out

    def all_rows(self, trace: Trace) -> Iterator[sheets.Row]:
        rows = Rows(self.rows.started)
        for reading in trace.readings:
            yield rows.reading(reading, self.notes.get(reading.t, ""))
        yield rows.total(trace)


def gaps(missing: dict[str, str]) -> list[str]:
    return [f"{name} n/a: {reason}" for name, reason in missing.items()]
