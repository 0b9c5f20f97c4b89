"""Two runs side by side: from two devices, or from two commits."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ..results import busy
from ..results.schema import Results, Row
from ..results.statistics import Ratio, unpaired
from . import run, standings
from .document import MISSING, Document, Table, figure, percent
from .standings import rate

PHASES = {"alone": "alone", "fed": "with the encoder"}
FEWEST_APART = 3  # rounds. By chance, all of B's fall below all of A's in one case of 20; with two, in one of 6
MUST_MATCH: dict[str, Callable[[Results], object]] = {
    "task": lambda results: results.task,
    "data": lambda results: f"{results.data.used:,} images from {results.data.source}",
    "encoder": lambda results: results.encoder.label,
    "size": lambda results: results.encoder.size,
    "precision": lambda results: results.encoder.precision,
    "compiling": lambda results: results.encoder.compiled,
    "IPEX": lambda results: results.encoder.ipex,
    "augmentation": lambda results: bool(results.settings.get("augment")),
    "recipe": lambda results: results.recipe.name if results.recipe else "none",
    "page cache": lambda results: results.page_cache,
    "number of ranks": lambda results: results.world_size,
    "Pillow": run.pillow,
    "resize kernel": lambda results: results.machine.resize,
    "torch": lambda results: results.machine.versions.get("torch"),
}
# What is asked of the loaders. The other facts may be the very change that is being judged.
WORK: dict[str, Callable[[Results], object]] = {
    "data": lambda results: results.data.source,
    **{name: MUST_MATCH[name] for name in ("task", "encoder", "size", "augmentation", "recipe", "page cache")},
}


@dataclass
class Pair:
    name: str
    a: Row | None
    b: Row | None

    def change(self, phase: str) -> Ratio | None:
        return unpaired(getattr(self.b, phase), getattr(self.a, phase)) if self.a and self.b else None

    def rounds(self, phase: str) -> int:
        return min(len(getattr(row, phase, [])) for row in (self.a, self.b))

    def has_dropped(self, phase: str) -> bool:
        """Beyond the noise, for rows that both have this phase."""
        before, after = ([window.rate for window in getattr(row, phase)] for row in (self.a, self.b))
        change, is_apart = self.change(phase), self.rounds(phase) >= FEWEST_APART and max(after) < min(before)
        return is_apart or bool(change and change.significant and change.value < 1)


def pairs(a: Results, b: Results) -> list[Pair]:
    """Rows are matched by name; by batch size and workers too only where a run has several of one name."""
    names = [[standings.name(row) for row in results.rows] for results in (a, b)]

    def key(row: Row) -> str:
        name = standings.name(row)
        swept = any(each.count(name) > 1 for each in names)
        return f"{name}, batch {row.batch_size}, {standings.workers(row.num_workers)}" if swept else name

    first, second = ({key(row): row for row in results.rows} for results in (a, b))
    return [Pair(name, first.get(name), second.get(name)) for name in {**first, **second}]


def other_work(a: Results, b: Results) -> list[str]:
    return [name for name, fact in WORK.items() if fact(a) != fact(b)]


def regressions(a: Results, b: Results, tolerance: float) -> Iterator[str]:
    """Where B is worse than A. A drop counts when it is over `tolerance`, a share, and noise can't explain it."""
    if not any(row.windows and not row.error for row in a.rows):
        raise ValueError("No row of A finished, so --fail-slower has nothing to check.")
    is_fair = not busy.of_run(b) and not other_work(a, b)
    for pair in pairs(a, b):
        if not pair.a or not pair.a.windows or pair.a.error:
            continue
        if not pair.b or not pair.b.windows or pair.b.error:
            yield f"{pair.name} {'failed' if pair.b and pair.b.error else 'was not measured'} in B."
            continue
        if pair.a.equivalent and pair.b.equivalent is False:
            yield f"{pair.name} is no longer equivalent to Pillow."
        for phase, words in PHASES.items():
            change = pair.change(phase)
            if getattr(pair.a, phase) and not change:
                yield f"{pair.name} was not measured {words} in B."
            if change and change.value < 1 - tolerance and pair.has_dropped(phase) and is_fair:
                yield f"{pair.name} is {percent(1 - change.value)} slower {words}."


def doubts(a: Results, b: Results, tolerance: float) -> Iterator[str]:
    """Where these runs can't tell whether B is slower."""
    if unlike := other_work(a, b):
        yield f"Can't tell whether B is slower: the runs differ in {', '.join(unlike)}. Run both alike."
        return
    if crowded := [letter for letter, results in (("A", a), ("B", b)) if busy.of_run(results)]:
        runs = " and ".join(crowded)
        yield f"Can't tell whether B is slower: the machine was busy in {runs}. Run again when it is quiet."
        return
    measured = [(pair, phase, change) for pair in pairs(a, b) for phase in PHASES if (change := pair.change(phase))]
    if once := list(dict.fromkeys(pair.name for pair, phase, _ in measured if pair.rounds(phase) == 1)):
        yield f"Can't tell whether B is slower from one round, for {'; '.join(once)}. Run both with --repeats 5."
    for pair, phase, change in measured:
        if pair.rounds(phase) > 1 and change.value < 1 - tolerance and not pair.has_dropped(phase):
            yield (
                f"Can't tell whether {pair.name} is slower {PHASES[phase]}: its drop of {percent(1 - change.value)} "
                "is within the noise. Raise --repeats."
            )


def document(a: Results, b: Results) -> Document:
    header, fed = ["Loader", "Alone, A", "Alone, B", "B/A"], any(row.fed for row in a.rows + b.rows)
    header += ["With encoder, A", "With encoder, B", "B/A"] * fed + ["Per watt, A", "Per watt, B"]
    rows = []
    for pair in pairs(a, b):
        wrong = any(row and row.equivalent is False for row in (pair.a, pair.b))
        cells = [pair.name + f" {standings.NOT_EQUIVALENT}" * wrong]
        for phase in ("alone", "fed")[: 1 + fed]:
            change = pair.change(phase)
            cells += [figure(rate(getattr(row, phase, []))) for row in (pair.a, pair.b)]
            cells.append(f"{'~' * (not change.significant)}{figure(change.value)}x" if change else MISSING)
        rows.append([*cells, *(figure(_per_watt(row)) for row in (pair.a, pair.b))])
    caption = (
        "Images a second, and per watt of the device. ~ marks a ratio within the noise, and "
        f"{standings.NOT_EQUIVALENT} pixels that are not equivalent. The runs were not interleaved with each other."
    )
    summary = " ".join(f"{letter}: {_about(results)}." for letter, results in (("A", a), ("B", b)))
    return Document("Two runs compared", summary, Table("Throughput", header, rows, caption), notes=list(_unlike(a, b)))


def _about(results: Results) -> str:
    machine = results.machine
    parts = [
        f"{results.encoder.label} on {machine.device_name}",
        f"{machine.usable_cpus:g} cores",
        results.data.synthetic and "synthetic images",
        results.started,
        machine.commit and f"commit {machine.commit}",
        not results.complete and "interrupted",
    ]
    return ", ".join(part for part in parts if part)


def _unlike(a: Results, b: Results) -> Iterator[str]:
    for name, fact in MUST_MATCH.items():
        if fact(a) != fact(b):
            yield f"The runs differ in {name}: {fact(a)} in A, {fact(b)} in B."
    for field, words in (("batch_size", "batch size"), ("num_workers", "workers")):
        unlike = [p.name for p in pairs(a, b) if p.a and p.b and getattr(p.a, field) != getattr(p.b, field)]
        if unlike:
            yield f"The runs differ in {words} for {', '.join(unlike)}."
    for letter, results in (("A", a), ("B", b)):
        if crowded := busy.of_run(results):
            yield f"{letter}: {crowded}"
        for row in results.rows:
            if row.error:
                yield f"In {letter}, {standings.label(results, row)} failed: {row.error.rstrip('.')}."


def _per_watt(row: Row | None) -> float | None:
    return 1 / row.joules_per_image if row and row.joules_per_image else None
