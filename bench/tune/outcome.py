"""What `tune` found: the verdict, the line of code, the saved settings and the report."""

from __future__ import annotations

from pathlib import Path

from loaders.internals import usable_cpus

from .. import reports
from ..output import saved_settings
from ..reports import Document, Table
from ..reports.document import figure, percent
from ..reports.snippets import Setup, loader_code, preprocess_code
from ..reports.standings import rate
from ..results import busy, statistics
from ..search import page
from ..search.trial import describe
from .tuner import Tuned

SETTINGS = "settings.json"
FILES = (SETTINGS, page.SHEET, reports.PAGE, "report.md")
OBJECTIVES = ["throughput"]


def save(tuned: Tuned, folder: Path) -> Document:
    saved_settings.save(folder / SETTINGS, tuned.chosen)
    arguments, preprocess = dict(tuned.chosen), preprocess_code(tuned.preprocess)
    setup = Setup(preprocess=preprocess, augment=tuned.augment, recipe=tuned.recipe, device=tuned.device)
    code = loader_code(setup, arguments.pop("name"), arguments)
    trials = tuned.trials
    best = [trial for trial in trials if trial.sample == tuned.chosen and trial.figures][:1]
    tried = page.table(trials, best, OBJECTIVES)
    document = Document(
        title="Tuned loader settings",
        summary=f"{len(trials)} trials. {tuned.about}",
        table=_final(tuned) if any(tuned.rounds) else tried,
        verdict=[verdict(tuned)],
        code=code,
        notes=tuned.notes + page.failures(trials),
        charts={"trials": page.chart(trials, best, OBJECTIVES)},
        details=[tried] if any(tuned.rounds) else [],
    )
    page.write(document, trials, folder)
    return document


def verdict(tuned: Tuned) -> str:
    ratio = tuned.ratio
    if crowded := busy.of_windows([window for windows in tuned.rounds for window in windows], usable_cpus()):
        return f"{crowded} The saved settings may not be the best, and no gain is claimed. Tune again when it is quiet."
    if tuned.winner == tuned.defaults:
        return "No trial beat the defaults, so they are saved."
    if tuned.fails(tuned.defaults):
        return "The defaults fail here, so the winner is saved without a comparison."
    if ratio is None:
        return "The winner could not be timed again within the budget, so the defaults are saved."
    if ratio.value <= 1:
        return "The winner was no faster than the defaults when timed again, so the defaults are saved."
    if ratio.significant:
        return f"The winner is {ratio.value:.2f} times as fast as the defaults, beyond the noise, and is saved."
    return "No gain is claimed: the winner can't be told apart from the defaults. It is saved, as the likelier best."


def _final(tuned: Tuned) -> Table:
    timed = {"winner": (tuned.winner, tuned.rounds[0]), "defaults": (tuned.defaults, tuned.rounds[1])}
    if tuned.winner == tuned.defaults:
        del timed["winner"]
    rows = [
        [f"{name}: {describe(settings)}", figure(rate(windows)), percent(statistics.spread(windows)), str(len(windows))]
        for name, (settings, windows) in timed.items()
    ]
    caption = "Timed after the search, in interleaved rounds. The spread is half their range."
    return Table("Timed again", ["Settings", "img/s", "Spread", "Rounds"], rows, caption)
