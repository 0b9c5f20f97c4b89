"""The report of a search: its trials as a table, a sheet and a chart."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from .. import reports
from ..output import sheets
from ..reports import Document, Table
from ..reports.document import figure
from ..reports.style import BLUE, GREY, ORANGE, canvas, styled
from .algorithm import OBJECTIVES
from .trial import Trial, describe, in_words

SHEET = "trials.csv"
TURN_KEYS = ("member", "turn", "parent")
MARKS: dict[str, dict[str, Any]] = {
    "finished": {"color": BLUE},
    "stopped early": {"facecolors": "none", "edgecolors": GREY},
    "over quota": {"color": GREY, "marker": "x"},
}


def document(
    title: str,
    summary: str,
    trials: Sequence[Trial],
    best: Sequence[Trial],
    objectives: Sequence[str],
    notes: list[str],
) -> Document:
    verdict = [
        f"{'Chosen' if best[1:] else 'Best'}: trial {t.worker}, {in_words(t.figures, objectives)}, "
        f"with {describe(t.sample) or 'the settings of the step'}."
        for t in best
    ]
    scores = [[trial.figures[name] for name in objectives] for trial in trials if trial.outcome == "finished"]
    if len(scores) > 1 and all(score == scores[0] for score in scores):
        verdict.append("All the finished trials scored the same, so this choice says nothing. Give them more epochs.")
    charts = {"trials": chart(trials, best, objectives)} if any(trial.figures for trial in trials) else {}
    return Document(title, summary, table(trials, best, objectives), verdict, [], notes + failures(trials), charts)


def table(trials: Sequence[Trial], best: Sequence[Trial], objectives: Sequence[str]) -> Table:
    keys = _keys(trials)
    short = [key.removesuffix(".type").rpartition(".")[2].replace("_", " ") for key in keys]
    header = ["Trial", *short, *(OBJECTIVES[name].heading for name in objectives), "Epochs", "Outcome"]
    rows = [
        [
            str(trial.worker),
            *(_cell(trial.sample.get(key, "")) for key in keys),
            *(figure(trial.figures.get(name)) for name in objectives),
            str(trial.epochs),
            "chosen" if best[1:] and trial in best else trial.outcome,
        ]
        for trial in trials
    ]
    caption = "Each trial was measured once, so close figures may differ only by noise."
    if any(trial.turn for trial in trials):
        caption = f"A candidate has the number of its last trial, and the epochs of them all. {SHEET} has every trial."
    return Table("Trials", header, rows, caption, trials.index(best[0]) if best else None)


def failures(trials: Sequence[Trial]) -> list[str]:
    by_reason: dict[str, list[str]] = {}
    for trial in trials:
        if trial.reason:
            by_reason.setdefault(trial.reason.rstrip("."), []).append(str(trial.worker))
    return [f"Trial {', '.join(workers)}: {reason}." for reason, workers in by_reason.items()]


def chart(trials: Sequence[Trial], best: Sequence[Trial], objectives: Sequence[str]) -> Figure:
    """The first objective over the trials, or against the second."""
    first, second = objectives[0], objectives[1] if len(objectives) > 1 else None

    def points(some: Sequence[Trial]) -> tuple[list[float], list[float]]:
        known = [trial for trial in some if all(name in trial.figures for name in objectives[:2])]
        return [t.figures[second] if second else t.worker for t in known], [t.figures[first] for t in known]

    with styled():
        drawn = canvas(3.8)
        axes = drawn.subplots()
        for outcome, mark in MARKS.items():
            x, y = points([trial for trial in trials if trial.outcome == outcome])
            if x:
                axes.scatter(x, y, label=outcome, zorder=3, **mark)
            if x and outcome == "finished" and not second:
                record = list(accumulate(y, max if OBJECTIVES[first].maximise else min))
                axes.step(
                    [*x, trials[-1].worker],
                    [*record, record[-1]],
                    where="post",
                    color=BLUE,
                    lw=1,
                    alpha=0.5,
                    label="best so far",
                )
        axes.scatter(*points(best), s=170, facecolors="none", edgecolors=ORANGE, lw=2, label="chosen", zorder=4)
        axes.set(title="Trials", xlabel=OBJECTIVES[second].heading if second else "Trial")
        axes.set_ylabel(OBJECTIVES[first].heading)
        axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
        axes.xaxis.set_major_locator(MaxNLocator(integer=not second))
        axes.grid(axis="y")
        drawn.legend(loc="outside lower center", ncols=5)
    return drawn


def write(written: Document, trials: Sequence[Trial], folder: Path) -> None:
    keys, names = _keys(trials), [name for name in OBJECTIVES if any(name in trial.figures for trial in trials)]
    turns = TURN_KEYS if any(trial.turn for trial in trials) else ()
    rows = (
        [t.worker, t.outcome, t.epochs, t.seconds, *map(t.sample.get, keys), *map(t.figures.get, names), t.reason]
        + [getattr(t, key) for key in turns]
        for t in trials
    )
    sheets.write(folder / SHEET, ["worker_id", "outcome", "epochs", "seconds", *keys, *names, "reason", *turns], rows)
    reports.write_document(written, folder)


def _keys(trials: Sequence[Trial]) -> list[str]:
    return list(dict.fromkeys(key for trial in trials for key in trial.sample))


def _cell(value: object) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)
