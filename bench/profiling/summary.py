"""From the passes over each loader to the figures of a Profile."""

from __future__ import annotations

import itertools
import os
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ..telemetry.cpu import usable_cpus
from ..telemetry.window import Window
from .hooks import harmless
from .hooks.recorder import device_choice
from .job import Run, Settings
from .passes import Pass, Watched
from .schema import Device, Entry, Epoch, Model, Profile, Stall, Timeline

PARTS = 240  # of a timeline, at most
STALLS = 10
COMPUTING = 0.5  # A step that uses this much of the CPU time that it could get is held back by the workers.


class _Batches(NamedTuple):
    """One rank's seconds for each batch."""

    lost: np.ndarray
    steps: np.ndarray


def summarise(settings: Settings, run: Run, loaders: list[Watched], faults: list[str]) -> Profile:
    """Its entries are in the order of `loaders`."""
    seconds, cpus, names = run.end - run.start, usable_cpus(), _names(loaders)
    ranks: dict[str, list[_Batches]] = {}
    for each, name in zip(loaders, names, strict=True):
        ranks.setdefault(name, []).append(_batches(each))
    held_up = {name: iter(_held_up(group)) for name, group in ranks.items()}
    entries = [
        _entry(each, name, len(ranks[name]), next(held_up[name]), seconds, cpus)
        for each, name in zip(loaders, names, strict=True)
    ]
    windows, notes = dict(run.windows), list(faults)
    if warm_up := max((entry.warm_up_seconds for entry in entries), default=0):
        notes.append(f"The first steps took {warm_up:.1f} s longer than later ones. That warm-up is left out.")
    for device in (each.device for each in loaders):
        if device and device["choice"] != device_choice() and windows.pop(device["name"], None):
            notes.append(
                f"The job chose its own visible devices, so the sensors of its {device['name']} are not known. "
                "Set that variable before `loaderbench profile`."
            )
    return Profile(
        command=[os.fsencode(word).decode(errors="replace") for word in harmless.command(settings.command)],
        started=run.started,
        seconds=seconds,
        loop_seconds=_loop_seconds(loaders),
        exit_status=run.status,
        ended_by="limit" if run.limited else "signal" if run.signals and run.status else "itself",
        usable_cpus=cpus,
        loaders=entries,
        devices=[_device(name, window, run.start) for name, window in windows.items()],
        notes=notes,
    )


def _names(loaders: list[Watched]) -> list[str]:
    """FILE:LINE, with a number where one line makes several loaders. Only different ranks share a name."""
    groups: dict[tuple[str, int], list[int]] = {}  # by key, and by which run of the script it was
    runs: Counter[tuple[str, int]] = Counter()
    for at, facts in enumerate(each.facts for each in loaders):
        groups.setdefault((facts["key"], runs[facts["key"], facts["rank"]]), []).append(at)
        runs[facts["key"], facts["rank"]] += 1
    names, taken = [""] * len(loaders), set[tuple[str, int]]()
    for group in groups.values():  # Ranks whose shards differ in length have different keys.
        facts, ranks = loaders[group[0]].facts, [loaders[at].facts["rank"] for at in group]
        file = _text(facts["file"])
        with suppress(ValueError):  # it is on another drive
            file = min(file, os.path.relpath(file), key=len)
        place = f"{file}:{facts['line']}"
        numbered = (f"{place} #{number}" if number > 1 else place for number in itertools.count(1))
        name = next(name for name in numbered if taken.isdisjoint((name, rank) for rank in ranks))
        taken.update((name, rank) for rank in ranks)
        for at in group:
            names[at] = name
    return names


def _loop_seconds(loaders: list[Watched]) -> float:
    """Loops that run side by side, or one within another, count once."""
    seconds = until = 0.0
    for start, end in sorted(span for each in loaders for one in each.passes for span in one.spans):
        seconds += max(0, end - max(start, until))
        until = max(until, end)
    return seconds


def _text(path: str) -> str:
    return os.fsencode(path).decode(errors="replace")


def _batches(watched: Watched) -> _Batches:
    calls = np.concatenate([one.calls for one in watched.passes])
    gave, idle = calls["images"] >= 0, _idle(calls)
    lost = np.cumsum(calls["end"] - calls["start"] if idle is None else idle)[gave]
    # The ranks start at different times, so the very first batch says nothing of their loaders.
    return _Batches(np.diff(lost), np.concatenate([one.steps for one in watched.passes])[gave][1:])


def _held_up(ranks: list[_Batches]) -> list[float]:
    """The seconds in each rank's steps that went to waiting for a rank whose batch came later.

    That is at most what the latest rank waited longer, and at most what this step took longer than the quickest rank's.
    So ranks that do not wait for one another get none.
    """
    count = min(len(rank.steps) for rank in ranks)
    lost, steps = (np.array([each[:count] for each in arrays]) for arrays in zip(*ranks, strict=True))
    return np.minimum(lost.max(0) - lost, steps - steps.min(0)).sum(1).tolist()


def _entry(watched: Watched, name: str, ranks: int, held_up: float, job_seconds: float, cpus: float) -> Entry:
    facts, passes = watched.facts, watched.passes
    calls = np.concatenate([one.calls for one in passes])
    steps = np.concatenate([one.steps for one in passes])
    waits, gave = calls["end"] - calls["start"], calls["images"] >= 0
    seconds = max(float(waits.sum() + steps.sum()), 1e-9)
    images, idle = int(calls["images"][gave].sum()), _idle(calls)
    epochs = [one for one in passes if one.gave.any()]
    return Entry(
        name=name,
        ranks=ranks,
        file=_text(facts["file"]),
        **{each: facts[each] for each in ("rank", "pid", "line", "library", "type", "dataset", "dataset_size")},
        num_workers=facts["num_workers"],
        background=watched.background,
        device=watched.device["name"] if watched.device else "cpu",
        batches=int(gave.sum()),
        images=images,
        seconds=seconds,
        wait_seconds=waits.sum(),
        images_per_second=images / seconds,
        data_wait_share=min(1, waits.sum() / seconds),
        device_idle_share=None if idle is None else min(1, idle.sum() / seconds),
        other_ranks_share=held_up / seconds,
        warm_up_seconds=sum(each for one in passes for each in one.warm_ups.values()),
        model=_model(watched, seconds - (waits if idle is None else idle).sum(), held_up, cpus / ranks),
        epochs=[_epoch(one) for one in epochs],
        stalls=_stalls(epochs),
        timeline=_timeline(calls, steps, idle, job_seconds),
    )


def _idle(calls: np.ndarray) -> np.ndarray | None:
    """The device's idle time in each wait. The last few are never read, and are taken to be like the others."""
    waits, known = calls["end"] - calls["start"], calls["idle"] >= 0
    if known.sum() < len(calls) / 2:
        return None
    idle = np.minimum(calls["idle"], waits)
    return np.where(known, idle, waits * idle[known].sum() / max(waits[known].sum(), 1e-9))


def _model(watched: Watched, busy_seconds: float, held_up: float, cpus: float) -> Model:
    passes, threads, workers = watched.passes, watched.facts["threads"], watched.facts["num_workers"]
    batches = max(1, sum(one.gave.sum() for one in passes))
    host = (sum(one.steps.sum() for one in passes) - held_up) / batches
    cpu = sum(one.step_cpu.sum() for one in passes) / batches
    fair = cpus / (workers + threads)  # the part of a core that each gets while all of them run
    if watched.device or not workers or fair >= 1:
        return Model(seconds=(busy_seconds - held_up) / batches, host_seconds=host, cpu_seconds=cpu, shares_cores=False)
    alone = min(host, _undisturbed_step(passes) or host)
    if cpu <= COMPUTING * fair * host:  # The workers can have slowed only the part of the step that computes.
        alone = max(alone, host - cpu / threads * (1 / fair - 1))
        return Model(seconds=alone, host_seconds=alone, cpu_seconds=cpu, shares_cores=False)
    return Model(seconds=alone, host_seconds=alone, cpu_seconds=min(cpu, alone * threads), shares_cores=True)


def _undisturbed_step(passes: list[Pass]) -> float | None:
    """Workers slow the steps that they run beside. An epoch's fastest step is one that had the cores to itself."""
    full = max(one.calls["images"].max() for one in passes)
    steps = [each for one in passes if len(each := one.steps[one.timed & (one.calls["images"] == full)])]
    if not steps:
        return None
    warm_up = max(0, steps[0][0] - np.median(np.concatenate(steps))) / sum(map(len, steps))
    return float(np.median([each.min() for each in steps]) + warm_up)


def _epoch(one: Pass) -> Epoch:
    return Epoch(
        start=one.calls["start"][0],
        seconds=one.waits.sum() + one.steps.sum(),
        batches=int(one.gave.sum()),
        images=int(one.calls["images"][one.gave].sum()),
        wait_seconds=one.waits.sum(),
        first_batch_seconds=one.waits[: one.gave.argmax() + 1].sum(),
    )


def _stalls(epochs: list[Pass]) -> list[Stall]:
    """The longest waits after an epoch's first batch."""
    found = []
    for number, one in enumerate(epochs):
        waits, first = one.waits, int(one.gave.argmax())
        for at in np.argsort(waits)[-STALLS - 2 :]:
            if at > first:
                found.append((waits[at], one.calls["start"][at], number, int(at) - first))
    longest = sorted(found, reverse=True)[:STALLS]
    return [Stall(start=start, seconds=wait, epoch=epoch, batch=batch) for wait, start, epoch, batch in longest]


def _timeline(calls: np.ndarray, steps: np.ndarray, idle: np.ndarray | None, seconds: float) -> Timeline:
    waits = calls["end"] - calls["start"]
    # A part shorter than a few steps would only show them, as 0 and 100% by turns.
    parts = int(np.clip(seconds / max(4 * np.mean(waits + steps), 1e-9), 1, PARTS))
    edges = np.linspace(0, seconds, parts + 1)
    waiting = _spread(calls["start"], waits, edges)
    running = waiting + _spread(calls["end"], steps, edges)

    def shares(times: np.ndarray) -> list[float | None]:
        pairs = zip(times, running, strict=True)
        return [round(float(np.clip(part / whole, 0, 1)), 4) if whole > 1e-6 else None for part, whole in pairs]

    return Timeline(
        seconds_each=seconds / parts,
        data_wait_share=shares(waiting),
        device_idle_share=None if idle is None else shares(_spread(calls["end"] - idle, idle, edges)),
    )


def _spread(starts: np.ndarray, lengths: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """How much of these spans lies between each edge and the next."""

    def time_since(moments: np.ndarray) -> np.ndarray:
        moments = np.sort(moments)
        passed = np.searchsorted(moments, edges)
        return passed * edges - np.concatenate([[0], np.cumsum(moments)])[passed]

    return np.diff(time_since(starts) - time_since(starts + lengths))


def _device(name: str, window: Window, start: float) -> Device:
    trace, offset = window.trace, window.start - start
    missing = {metric: reason for metric, reason in trace.missing.items() if metric != "memory"}
    return Device(
        name=name,
        start=offset,
        times=[round(offset + reading.t, 3) for reading in trace.readings],
        utilisation=[reading.utilisation for reading in trace.readings],
        watts=[reading.watts for reading in trace.readings],
        sources={metric: source for metric, source in trace.sources.items() if metric != "memory"},
        missing=missing,
    )
