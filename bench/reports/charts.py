"""The charts of a run."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from ..results.schema import Results, Row, Window
from . import standings
from .document import figure, printable
from .standings import rate
from .style import BLUE, GREEN, GREY, INK, ORANGE, canvas, styled

COLOURS = {"loaderbench": BLUE, "usual recipe": GREY, "peer": ORANGE, "cache": GREEN, "ceiling": "#d5dae2"}
OFF_SCALE = 1.5  # a warm cache may be this much longer than the longest other bar before it is cut short


def charts(results: Results) -> dict[str, Figure]:
    with styled():
        drawn = {
            "throughput": _throughput(results),
            "device": _device(results),
            "workers": _scaling(results, "num_workers", "batch_size", "Workers"),
            "batch-size": _scaling(results, "batch_size", "num_workers", "Batch size"),
            "training": _training(results),
        }
    return {name: chart for name, chart in drawn.items() if chart}


def _throughput(results: Results) -> Figure | None:
    rows = [row for row in results.rows if row.windows]
    model = f"{'Training' if results.task == 'train' else 'Feeding'} {results.encoder.label}"
    panels = {"Loading alone": [row.alone for row in rows], model: [row.fed for row in rows]}
    panels = {title: windows for title, windows in panels.items() if any(windows)}
    if not panels:
        return None
    chart = canvas(1.4 + 0.3 * len(rows))
    plots = chart.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (title, windows) in zip(plots, panels.items(), strict=True):
        ceilings = [rate(each) or 0 for each in results.encoder.alone.values()] if title == model else []
        _bars(axes, rows, windows, max(ceilings, default=0))
        axes.set(title=_short(title), xlabel=f"{'Synthetic images' if results.data.synthetic else 'Images'} a second")
    plots[0].set_yticks(range(len(rows)), [_label(results, row) for row in rows])
    plots[0].set_ylim(len(rows) - 0.4, -0.6)
    used = {_group(row) for row in rows}
    handles = [Patch(color=colour, label=group) for group, colour in COLOURS.items() if group in used]
    chart.legend(handles=handles + plots[-1].get_legend_handles_labels()[0], loc="outside lower center", ncols=6)
    return chart


def _bars(axes: Axes, rows: Sequence[Row], windows: Sequence[Sequence[Window]], ceiling: float) -> None:
    """Each bar is a median, and its whisker spans the rounds."""
    rates = [[window.rate for window in each] for each in windows]
    fastest = max(map(max, filter(None, rates)))
    usual = max([ceiling, *(max(each) for row, each in zip(rows, rates, strict=True) if each and row.cache != "warm")])
    edge = fastest if fastest <= OFF_SCALE * usual or not usual else 1.25 * usual
    for at, (row, each) in enumerate(zip(rows, rates, strict=True)):
        if median := rate(windows[at]):
            hatch = "///" if row.equivalent is False else None
            axes.barh(at, min(median, edge), 0.68, color=COLOURS[_group(row)], hatch=hatch, edgecolor="white", lw=0)
            if median > edge:
                axes.plot([0.9 * edge, 0.92 * edge], [at + 0.4, at - 0.4], color="white", lw=3)
            else:
                axes.plot([min(each), min(max(each), edge)], [at, at], color=INK, lw=1, marker="|", markersize=5)
            text = axes.annotate(figure(median), (min(max(each), edge), at), (5, 0), textcoords="offset points")
            text.set(va="center", bbox={"color": "white", "pad": 0.5})
    if ceiling:
        axes.axvline(ceiling, color=INK, lw=1, ls="--", label="encoder alone", zorder=1)
    axes.set_xlim(0, 1.2 * max(edge, ceiling))
    axes.grid(axis="x")
    axes.tick_params(axis="y", length=0)


def _device(results: Results) -> Figure | None:
    """The rows side by side, each with its windows end to end."""
    rows = [row for row in results.rows if row.traces and (row.fed or not any(each.fed for each in results.rows))]
    metrics = {"utilisation": f"{results.machine.device} busy, %", "watts": "Watts"}
    metrics = {
        field: title
        for field, title in metrics.items()
        if any(getattr(each, field) is not None for row in rows for trace in row.traces for each in trace.readings)
    }
    if not metrics:
        return None
    chart = canvas(1.9 + 1.6 * len(metrics))
    for axes, (field, title) in zip(chart.subplots(len(metrics), sharex=True, squeeze=False)[:, 0], metrics.items()):  # noqa: B905
        edges, centres = [0.0], []
        for row in rows:
            edges, values = edges[-1:], []
            for trace in row.traces:
                start = edges[-1]
                edges += [start + reading.t for reading in trace.readings]
                values += [
                    float("nan") if (value := getattr(each, field)) is None else value for each in trace.readings
                ]
            axes.stairs(values, edges, fill=True, color=COLOURS[_group(row)])
            axes.axvline(edges[-1], color="white", lw=2.5)
            centres.append((edges[0] + edges[-1]) / 2)
        axes.set(ylabel=title, xlim=(0, edges[-1] or 1), ylim=(0, 100 if field == "utilisation" else None))
        axes.set_xticks(centres, [_label(results, row) for row in rows], rotation=30, ha="right")
        axes.grid(axis="y")
    chart.axes[0].set_title(f"The device over time: each row's windows end to end, {figure(edges[-1])} s in all")
    return chart


def _scaling(results: Results, varied: str, fixed: str, title: str) -> Figure | None:
    lines: dict[str, list[Row]] = {}
    several = len({getattr(row, fixed) for row in results.rows if row.loader != "baseline"}) > 1
    for row in results.rows:
        other = standings.workers(row.num_workers) if fixed == "num_workers" else f"batch {row.batch_size}"
        if row.windows and row.cache != "warm":
            lines.setdefault(standings.name(row) + f", {other}" * several, []).append(row)
    lines = {name: sorted(rows, key=lambda row: getattr(row, varied)) for name, rows in lines.items() if len(rows) > 1}
    if not lines:
        return None
    panels: dict[str, Callable[[Row], list[Window]]] = {"alone": lambda row: row.alone}
    if any(row.fed for row in results.rows):
        panels["with the encoder"] = lambda row: row.fed
    chart = canvas(3.6 + 0.2 * (len(lines) // 4))
    for axes, (panel, windows) in zip(chart.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
        for at, (name, rows) in enumerate(lines.items()):
            points = [(getattr(row, varied), rate(windows(row))) for row in rows if windows(row)]
            _line(axes, points, at, name)
        axes.set(title=f"{title}: {panel}", xlabel=title, ylabel="Images a second", ylim=(0, None))
        axes.set_xticks(sorted({getattr(row, varied) for rows in lines.values() for row in rows}))
    _legend(chart)
    return chart


def _training(results: Results) -> Figure | None:
    if results.task != "train" or not any(row.fed for row in results.rows):
        return None
    chart = canvas(3.4)
    for axes, (field, title) in zip(chart.subplots(1, 2), {"loss": "Loss", "map50": "mAP50"}.items(), strict=True):
        for at, row in enumerate(results.rows):
            values = enumerate((getattr(window, field) for window in row.fed), 1)
            _line(axes, [point for point in values if point[1] is not None], at, standings.label(results, row))
        axes.set(title=title, xlabel="Epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    _legend(chart)
    return chart


def _line(axes: Axes, points: Sequence[tuple[float, float | None]], at: int, name: str) -> None:
    colour, marker = matplotlib.colormaps["tab10"](at % 10), "os^D"[at // 10 % 4]
    axes.plot(
        [x for x, _ in points], [y or 0 for _, y in points], marker=marker, ms=4, color=colour, label=_short(name)
    )
    axes.grid(visible=True)


def _legend(chart: Figure) -> None:
    lines = chart.axes[0].get_lines()
    chart.legend(lines, [str(line.get_label()) for line in lines], loc="outside lower center", ncols=4)


def _group(row: Row) -> str:
    if row.loader in ("baseline", "prefetch", "imagefolder"):
        return "usual recipe"
    return "cache" if row.cache else {"ours": "loaderbench", "ceiling": "ceiling"}.get(row.kind, "peer")


def _label(results: Results, row: Row) -> str:
    return _short(standings.label(results, row))


def _short(text: str, most: int = 44) -> str:
    text = printable(text)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-most // 2 :]}"
