"""Add up the windows that several ranks measured at the same time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

from ..telemetry import Reading, Trace
from .schema import Window


def combine(windows: Sequence[Window], sharing: Sequence[str] | None = None) -> Window:
    """All ranks' images in the slowest rank's time. The waits are those of the rank that waited most.

    `sharing` names each rank's device where ranks may share one, as those on one host share its CPU.
    """
    if len(windows) == 1:
        return windows[0]
    traces = [window.telemetry for window in windows if window.telemetry]
    devices = sharing or [str(rank) for rank in range(len(windows))]
    crowded = max(windows, key=lambda window: window.outside_cores or 0)
    return windows[0].model_copy(
        update={
            "images": sum(window.images for window in windows),
            "seconds": max(window.seconds for window in windows),
            "waits": max((window.waits for window in windows), key=sum),
            "cpu_seconds": _whole(sum, [window.cpu_seconds for window in windows]),
            "memory_bytes": _whole(sum, [window.memory_bytes for window in windows]),
            "outside_cores": crowded.outside_cores,
            "idle_cores": crowded.idle_cores,
            "loss": _whole(fmean, [window.loss for window in windows]),
            "telemetry": _trace(traces, devices) if len(traces) == len(windows) else None,
        }
    )


def _trace(traces: Sequence[Trace], devices: Sequence[str]) -> Trace:
    """One reading for the whole window. Ranks on one device each used a part of it, but all saw its whole power."""
    groups = defaultdict(list)
    for device, trace in zip(devices, traces, strict=True):
        groups[device].append(trace)
    busy = _whole(fmean, [_whole(sum, [trace.mean_utilisation for trace in group]) for group in groups.values()])
    joules = _whole(sum, [_whole(max, [trace.joules for trace in group]) for group in groups.values()])
    seconds = max(trace.seconds for trace in traces)
    memory = _whole(sum, [trace.peak_memory_bytes for trace in traces])
    missing = {metric: reason for trace in traces for metric, reason in trace.missing.items()}
    return Trace(
        seconds=seconds,
        readings=[Reading(seconds, busy and min(busy, 100.0), joules and joules / seconds, memory)],
        joules=joules,
        missing=missing,
        sources={metric: source for metric, source in traces[0].sources.items() if metric not in missing},
    )


def _whole(total: Callable[[Any], Any], values: Sequence[float | None]) -> Any:
    """A total with a rank missing would look like a true one."""
    return None if None in values else total(values)
