"""Read the logs of a job's processes, as passes over each loader. A pass is one iterator: usually an epoch.

    iter() | ... | next() | step | next() | step | next(), which finds the end
     wait           wait            wait            wait

A loop's time is its waits and its steps. What lies between `iter()` and the first `next()` is neither: Lightning, for
one, runs its first validation there.
"""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from .hooks.log import FIELDS, ITER

CALL = np.dtype([(name, "f8") for name in FIELDS])
WARM_UP_STEPS = 3  # A compiler may work on more than the first.
WARM_UP_SECONDS, WARM_UP_FACTOR = 1.0, 10  # by which such a step exceeds the later ones, at least


@dataclass
class Pass:
    """Each array has a value for each call."""

    calls: np.ndarray
    steps: np.ndarray  # the time from a batch to the next call, and 0 after a call without a batch
    step_cpu: np.ndarray
    timed: np.ndarray  # False where there is no step, or where its end was not seen
    warm_ups: dict[int, float] = field(default_factory=dict)  # by call, the seconds that were taken off its step

    @property
    def gave(self) -> np.ndarray:
        return self.calls["images"] >= 0

    @property
    def waits(self) -> np.ndarray:
        return self.calls["end"] - self.calls["start"]

    @property
    def spans(self) -> list[tuple[float, float]]:
        """The start and end of `iter()`, and those of the loop, which a warm-up interrupts."""
        starts, ends = self.calls["start"], self.calls["end"]
        lasts = [0, *self.warm_ups, len(starts) - 1]
        firsts = [0, *(last + 1 for last in lasts[:-1])]
        return [(starts[a], ends[b] + self.steps[b]) for a, b in zip(firsts, lasts, strict=True) if a <= b]


@dataclass
class Watched:
    facts: dict[str, Any]
    passes: list[Pass] = field(default_factory=list)
    background: bool = False
    device: dict[str, Any] | None = None


def read(logs: Path, start: float, end: float) -> tuple[list[Watched], list[str]]:
    """The loaders that were asked for a batch, with times from `start`, and what went wrong in the hooks."""
    found, faults = [], []
    for path in sorted(logs.glob("*.jsonl")):
        events = []
        for line in path.read_text(encoding="utf-8").splitlines():
            with suppress(ValueError):  # the process died as it wrote
                events.append(json.loads(line))
        loaders = {event["loader"]: Watched(event) for event in events if event["event"] == "loader"}
        until = end
        for event in events:
            if event["event"] == "background":
                loaders[event["loader"]].background = True
            elif event["event"] == "rebuilt":  # so its workers could not persist
                loaders[event["loader"]].facts["is_rebuilt"] = True
            elif event["event"] == "device":
                for each in loaders.values():
                    each.device = event
            elif event["event"] == "device_fault":
                faults.append(f"The device's idle time could not be read: {event['reason']}")
            elif event["event"] == "fault":
                until = min(end, event["time"])
                faults.append(f"A process was watched for only {until - start:.1f} s, until a fault: {event['reason']}")
        calls = _calls(path.with_suffix(".calls"), start, until)
        calls = calls[np.argsort(calls["iterator"], kind="stable")]
        for own in np.split(calls, np.flatnonzero(np.diff(calls["iterator"])) + 1):
            if len(own):
                watched = loaders[int(own["loader"][0])]
                watched.passes.append(_pass(own, watched.facts["threads"]))
        used = [each for each in loaders.values() if any((one.calls["kind"] != ITER).any() for one in each.passes)]
        _leave_out_inner_loops(used)
        for each in used:
            _leave_out_warm_up(each.passes)
            _estimate_last_steps(each.passes)
        found += used
    return found, list(dict.fromkeys(faults))


def _calls(path: Path, start: float, end: float) -> np.ndarray:
    calls = np.fromfile(path, CALL) if path.exists() else np.empty(0, CALL)
    calls = calls[(calls["kind"] > 0) & (calls["start"] < end)]
    cut = (calls["end"] == 0) | (calls["end"] > end)  # the job ended in this wait
    calls["end"][cut], calls["images"][cut] = end, -1
    calls["start"] -= start
    calls["end"] -= start
    return calls


def _pass(calls: np.ndarray, threads: int) -> Pass:
    timed = calls["images"] >= 0
    timed[-1] = False
    steps, cpu, own = (
        np.where(timed, np.roll(calls[f"{clock}start"], -1) - calls[f"{clock}end"], 0) for clock in ("", "cpu_", "own_")
    )
    # torch's threads work only while the calling thread does. Anything beyond that is a loader's own threads.
    return Pass(calls, steps, np.clip(own * threads, 0, cpu), timed)


def _leave_out_inner_loops(loaders: list[Watched]) -> None:
    """A validation in the middle of an epoch is not part of a training step."""
    loops = [(number, one) for number, each in enumerate(loaders) for one in each.passes if one.gave.sum() > 1]
    owners = np.array([number for number, _ in loops])
    ends = [np.array([one.calls[at] for _, one in loops], CALL) for at in (0, -1)]
    for number, outer in enumerate(loaders):
        firsts, lasts = (each[owners != number] for each in ends)
        for own in outer.passes:
            calls = own.calls
            at = np.searchsorted(calls["end"], firsts["start"]) - 1
            inside = (at >= 0) & own.timed[at] & (lasts["end"] <= np.roll(calls["start"], -1)[at])
            for steps, end, start in ((own.steps, "end", "start"), (own.step_cpu, "cpu_end", "cpu_start")):
                np.subtract.at(steps, at[inside], (lasts[end] - firsts[start])[inside])
                np.maximum(steps, 0, out=steps)


def _leave_out_warm_up(passes: list[Pass]) -> None:
    """Compiling a model can take longer than all the rest of a short job, and would hide its waits."""
    steps = np.concatenate([one.steps[one.timed] for one in passes])[WARM_UP_STEPS:]
    cpu = np.concatenate([one.step_cpu[one.timed] for one in passes])[WARM_UP_STEPS:]
    if not len(steps):
        return
    # A step that recurs, such as one that saves a checkpoint, is no warm-up.
    longest = max(steps.mean() + WARM_UP_SECONDS, WARM_UP_FACTOR * steps.mean(), 2 * steps.max())
    timed = ((each, int(at)) for each in passes for at in np.flatnonzero(each.timed))
    for one, at in islice(timed, WARM_UP_STEPS):
        if one.steps[at] > longest:
            one.warm_ups[at] = one.steps[at] - steps.mean()
            one.steps[at], one.step_cpu[at] = steps.mean(), cpu.mean()


def _estimate_last_steps(passes: list[Pass]) -> None:
    """A loop that counts its batches never asks past the last, so nothing marks the end of that step."""
    steps = np.concatenate([one.steps[one.timed] for one in passes])
    cpu = np.concatenate([one.step_cpu[one.timed] for one in passes])
    usual = (np.median(steps), np.median(cpu)) if len(steps) else None
    for one, following in zip(passes, [*passes[1:], None], strict=True):
        if one.gave[-1] and usual:
            one.steps[-1], one.step_cpu[-1] = usual
        elif one.gave[-1] and following:  # next(iter(loader)) at every step
            one.steps[-1] = max(0, following.calls["start"][0] - one.calls["end"][-1])
            one.step_cpu[-1] = max(0, following.calls["cpu_start"][0] - one.calls["cpu_end"][-1])
