"""The charts of a profile."""

from __future__ import annotations

import itertools

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..reports.document import figure, percent, printable
from ..reports.style import BLUE, GREEN, GREY, INK, ORANGE, canvas, styled
from .limits import leaders, worst
from .report import label
from .schema import Entry, Profile

MOST_PANELS = 8
MOST_MARKS = 100


def charts(profile: Profile) -> dict[str, Figure]:
    with styled():
        drawn = {"waiting for data over time": _over_time(profile)} if profile.loaders else {}
        return drawn | {
            f"stages of {entry.name}": _stages(entry) for entry in leaders(profile) if len(entry.stages) > 1
        }


def _over_time(profile: Profile) -> Figure:
    """A panel for each loader and rank, above the devices' sensors."""
    entries = worst(profile, MOST_PANELS)
    sensors = {
        title: devices
        for field, title in {"utilisation": "Utilisation, %", "watts": "Power, W"}.items()
        if (devices := [(each, getattr(each, field)) for each in profile.devices if any(getattr(each, field))])
    }
    chart = canvas(0.6 + 1.5 * (len(entries) + len(sensors)))
    plots = chart.subplots(len(entries) + len(sensors), sharex=True, squeeze=False)[:, 0]
    for axes, entry in zip(plots, entries, strict=False):
        _waits(axes, entry)
        axes.set(title=f"Waiting for data at {_short(label(profile, entry))}, %", ylim=(0, 108))
    for axes, (title, devices) in zip(plots[len(entries) :], sensors.items(), strict=True):
        for (device, values), colour in zip(devices, itertools.cycle((GREEN, BLUE, ORANGE, INK, GREY))):
            edges = [device.start, *device.times]
            axes.stairs(np.array(values, float), edges, baseline=None, color=colour, lw=1.4, label=device.name)
        axes.set(title=title, ylim=(0, 108 if "%" in title else None))
    for axes in plots:
        axes.grid(axis="y")
        axes.legend(loc="lower right", bbox_to_anchor=(1, 0.96), ncols=9, borderaxespad=0)
    plots[-1].set(xlim=(0, profile.seconds), xlabel="Seconds since the command started")
    return chart


def _waits(axes: Axes, entry: Entry) -> None:
    timeline = entry.timeline
    edges = np.arange(len(timeline.data_wait_share) + 1) * timeline.seconds_each
    shares = 100 * np.array(timeline.data_wait_share, float)
    axes.stairs(np.where(np.isnan(shares), np.nan, 100), edges, fill=True, color="#dbe8f7", label="in the step")
    axes.stairs(shares, edges, fill=True, color=ORANGE, label="waiting")
    if timeline.device_idle_share:
        idle = 100 * np.array(timeline.device_idle_share, float)
        axes.stairs(idle, edges, baseline=None, color=INK, label="device idle")
    if 0 < len(entry.epochs) <= MOST_MARKS:
        starts = [epoch.start for epoch in entry.epochs]
        axes.plot(starts, [104] * len(starts), "v", color=INK, ms=4, label="epoch")


def _stages(entry: Entry) -> Figure:
    chart = canvas(0.9 + 0.28 * len(entry.stages))
    axes = chart.subplots()
    total, times = sum(entry.stages.values()), list(entry.stages.values())
    bars = axes.barh(range(len(times)), [1000 * each for each in times], 0.68, color=BLUE)
    axes.bar_label(bars, [f"{figure(each, 1000)} ms, {percent(each / total)}" for each in times], padding=5)
    axes.set_yticks(range(len(times)), map(_short, entry.stages))
    axes.set(title=f"One sample of {_short(entry.name)} takes {figure(total, 1000)} ms", xlabel="Milliseconds")
    axes.set(xlim=(0, 1220 * max(times)), ylim=(len(times) - 0.4, -0.6))
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x")
    return chart


def _short(text: str, most: int = 42) -> str:
    """A path's end says more than its start."""
    text = printable(text)
    return text if len(text) <= most else f"…{text[-most:]}"
