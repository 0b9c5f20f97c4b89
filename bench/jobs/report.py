"""The reports on the jobs."""

from __future__ import annotations

from pathlib import Path
from statistics import median

from matplotlib.figure import Figure

from ..output import sheets
from ..reports.document import MISSING, Document, Table, figure
from ..reports.folder import write_document
from ..reports.style import BLUE, GREEN, GREY, INK, canvas, styled
from .catalog import ARRAYS, NO_IMAGES, PILLOW
from .schema import JobResults, Outcome

COLOURS = {PILLOW: BLUE, ARRAYS: GREEN, NO_IMAGES: GREY}


def document(results: JobResults) -> Document:
    machine, data, ran = results.machine, results.data, [each for each in results.outcomes if each.ratios]
    rows = [
        [
            each.name,
            *(figure(rate) for rate in _rates(each)),
            f"{each.ratio:.2f}" if each.ratio else MISSING,
            f"{min(each.ratios):.2f} to {max(each.ratios):.2f}",
            {True: "the same", False: "DIFFERENT", None: MISSING}[each.same_batches],
        ]
        for each in ran
    ]
    header = ["Job", "torch, samples/s", "Ours, samples/s", "Ratio", "Its range", "Batches"]
    caption = "The two loaders take turns, with the same arguments. A ratio is the median of the rounds."
    details = [[each.name, each.manner, " ".join(each.explanation.split())] for each in ran]
    return Document(
        title="Real jobs",
        summary=f"{data.used:,} {'synthetic ' * data.synthetic}images from {data.source}, on {machine.usable_cpus:g} "
        f"cores of {machine.cpu}, with {results.num_workers} workers and no model.",
        table=Table("Unedited jobs, with torch's DataLoader and with ours", header, rows, caption),
        verdict=_verdict(results),
        notes=results.notes + _not_run(results),
        details=[Table("What ran", ["Job", "In the manner of", "explain()"], details)] if ran else [],
        facts={
            "Started": results.started,
            "Versions": ", ".join(f"{name} {version}" for name, version in machine.versions.items()),
            "Commit": machine.commit or MISSING,
        },
    )


def write(results: JobResults, folder: Path) -> None:
    report = document(results)
    if timed := [each for each in results.outcomes if each.ratio]:
        with styled():
            report.charts = {"jobs": _chart(timed)}
    write_document(report, folder)
    header = ["job", "group", "torch_samples_per_second", "our_samples_per_second", "ratio", "same_batches"]
    rows = [
        [each.name, each.group, *_rates(each), each.ratio, each.same_batches]
        for each in results.outcomes
        if each.ratios
    ]
    for name in ("report.csv", "report.xlsx"):
        sheets.write(folder / name, header, rows)


def _rates(outcome: Outcome) -> list[float]:
    return [outcome.samples / median(seconds) for seconds in (outcome.torch_seconds, outcome.our_seconds)]


def _verdict(results: JobResults) -> list[str]:
    lines = []
    if different := [each.name for each in results.outcomes if each.same_batches is False]:
        lines.append(f"Our batches differ from torch's in {', '.join(different)}. That is a fault: please report it.")
    for group in (PILLOW, ARRAYS):
        timed = sorted((each.ratio, each.name) for each in results.outcomes if each.group == group and each.ratio)
        if len(timed) > 1:
            lines.append(
                f"With {group}, the geometric mean of {len(timed)} jobs is {results.mean(group):.2f} times torch's "
                f"speed. The least gain is {timed[0][0]:.2f}, in {timed[0][1]}."
            )
    return lines


def _not_run(results: JobResults) -> list[str]:
    notes = [f"{each.name} failed with {each.error}" for each in results.outcomes if each.error]
    if lacking := [f"{each.name} ({', '.join(each.missing)})" for each in results.outcomes if each.missing]:
        notes.append(f"Left out for want of a package: {', '.join(lacking)}. Run: pip install 'loaderbench[jobs]'")
    return notes


def _chart(outcomes: list[Outcome]) -> Figure:
    chart = canvas(1.3 + 0.26 * len(outcomes))
    axes = chart.subplots()
    for group, colour in COLOURS.items():
        if shown := {at: each.ratio or 0 for at, each in enumerate(outcomes) if each.group == group}:
            bars = axes.barh(list(shown), list(shown.values()), 0.68, color=colour, label=group[0].upper() + group[1:])
            axes.bar_label(bars, [f"{ratio:.1f}" for ratio in shown.values()], padding=4)
    axes.axvline(1, color=INK, lw=1)
    axes.set_yticks(range(len(outcomes)), [each.name for each in outcomes])
    axes.set(title="Unedited jobs", xlabel="Times as fast as with torch's DataLoader", ylim=(len(outcomes) - 0.4, -0.6))
    axes.margins(x=0.08)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x")
    chart.legend(loc="outside lower center", ncols=3)
    return chart
