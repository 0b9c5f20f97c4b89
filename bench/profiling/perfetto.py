"""The job as a trace in Chrome's JSON format, which https://ui.perfetto.dev opens."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from .hooks.log import ITER
from .passes import Watched
from .schema import Profile

MOST_CALLS = 200_000  # Of a longer job, the trace keeps the calls that waited longest.
DEVICES = 1  # a pid that no Python process of the job has


def trace(profile: Profile, loaders: list[Watched]) -> dict[str, Any]:
    """`loaders` are in the order of the profile's entries."""
    waits = np.concatenate([np.empty(0), *(one.waits for each in loaders for one in each.passes)])
    shortest = np.sort(waits)[-MOST_CALLS] if len(waits) > MOST_CALLS else 0.0
    events = list(_counters(profile))
    for number, (entry, watched) in enumerate(zip(profile.loaders, loaders, strict=True)):
        # Perfetto takes a tid to be unique on the machine, and Linux's pids end below 2**22.
        track = {"pid": entry.pid, "tid": 2**22 + number}
        events.append({"ph": "M", "name": "process_name", "pid": entry.pid, "args": {"name": f"rank {entry.rank}"}})
        events.append({"ph": "M", "name": "thread_name", **track, "args": {"name": entry.name}})
        events += ({"ph": "X", **track, **span} for span in _spans(watched, shortest))
    return {"traceEvents": events, "displayTimeUnit": "ms"}


def _spans(watched: Watched, shortest: float) -> Iterator[dict[str, Any]]:
    starts = np.sort(np.concatenate([one.calls["start"] for one in watched.passes]))
    for number, one in enumerate(watched.passes):
        kept = one.waits >= shortest
        for call, step in zip(one.calls[kept], one.steps[kept], strict=True):
            facts = {"pass": number, "images": max(0, int(call["images"]))}
            if call["idle"] >= 0:
                facts["device idle, ms"] = round(1000 * call["idle"], 3)
            name = "start the epoch" if call["kind"] == ITER else "wait for data"
            yield _span(name, call["start"], call["end"]) | {"args": facts}
            if step:  # Spans on one track may not overlap, as a last step's estimate would with the next epoch.
                following = starts[np.searchsorted(starts, call["end"]) :][:1]
                yield _span("step", call["end"], min([call["end"] + step, *following]))


def _span(name: str, start: float, end: float) -> dict[str, Any]:
    return {"name": name, "ts": round(1e6 * start), "dur": round(1e6 * end) - round(1e6 * start)}


def _counters(profile: Profile) -> Iterator[dict[str, Any]]:
    yield {"ph": "M", "name": "process_name", "pid": DEVICES, "args": {"name": "devices"}}
    for device in profile.devices:
        for unit, values in (("utilisation, %", device.utilisation), ("watts", device.watts)):
            for since, value in zip([device.start, *device.times], values, strict=False):
                if value is not None:
                    yield {
                        "ph": "C",
                        "name": device.name,
                        "pid": DEVICES,
                        "ts": round(1e6 * since),
                        "args": {unit: value},
                    }
