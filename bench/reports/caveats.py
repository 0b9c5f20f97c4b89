"""All that a reader must know before quoting a run: failures, ties, noise and missing readings."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

from ..results.schema import EQUIVALENT_LEVELS, Results, Row, Window
from ..results.statistics import spread
from . import standings
from .document import figure, percent
from .standings import label, rate

NOISY = 0.15
STRAGGLING = 0.85


def alerts(results: Results) -> Iterator[str]:
    """What the main table cannot be read without."""
    if not results.complete:
        yield "The run was interrupted. The rows show the rounds that had finished."
    for row in results.rows:
        if row.error:
            yield f"{label(results, row)} failed: {row.error.rstrip('.')}."
        if row.equivalent is False and not row.other_recipe:
            yield (
                f"{standings.NOT_EQUIVALENT} {standings.name(row)} is not equivalent: an image is "
                f"{figure(row.pixel_distance)} levels from Pillow's on average, and the limit is {EQUIVALENT_LEVELS}."
            )
    if results.data.left_out:
        yield results.data.left_out


def other_recipes(results: Results) -> Iterator[str]:
    for row in results.rows:
        if row.other_recipe:
            yield f"{standings.NOT_EQUIVALENT} {standings.name(row)} runs another recipe: {row.other_recipe}."


def caveats(results: Results) -> Iterator[str]:
    yield from alerts(results)
    yield from other_recipes(results)
    for row in results.rows:
        yield from _straggler(results, row)
    if results.recipe and results.recipe.random:
        yield "The recipe is random, so the rows' shapes were compared with the original's, and their pixels were not."
    if results.recipe and not results.recipe.native:
        yield "Some steps of the recipe are not native. `loaders.compile(transform).explain()` says which, and why."
    if any((base := standings.reference(results, row)) and base.batch_size != row.batch_size for row in results.rows):
        yield "The rows have unequal batch sizes, so the gains are not due to the loaders alone."
    if any(row.draft for row in results.rows):
        yield "Draft rows decode large JPEGs at reduced size, as Pillow also can. The other rows decode at full size."
    yield from _too_few(results)
    yield from _ties(results)
    noisy = [row for row in results.rows if max(spread(row.alone) or 0, spread(row.fed) or 0) > NOISY]
    if noisy and results.task == "run":
        names = "; ".join(label(results, row) for row in noisy)
        yield f"Rounds vary by more than ±{percent(NOISY)} for {names}. Close other programs, or raise --seconds."
    missing = {
        metric: why
        for row in results.rows
        for trace in row.traces
        for metric, why in trace.missing.items()
        if all(metric in other.missing for other in row.traces)  # else the row's other rounds give its figure
    }
    for metric, why in missing.items():
        yield f"{metric.capitalize()} is n/a: {why.rstrip('.')}."
    if results.machine.resize == "torch":
        yield "The C code is not built, so decoding and resizing are slower. Install a C compiler and reinstall."
    yield from results.notes


def _too_few(results: Results) -> Iterator[str]:
    def under(row: Row, windows: list[Window], batches: int) -> bool:
        return any(window.images < batches * row.batch_size * results.world_size for window in windows)

    if names := [label(results, row) for row in results.rows if under(row, row.windows, 1)]:
        yield f"An epoch has too few images to fill one batch for {'; '.join(names)}."
    whole = [row for row in results.rows if row.loader == "prefetch" or row.kind in ("peer", "user")]
    if names := [label(results, row) for row in whole if under(row, row.alone, row.num_workers)]:
        yield f"An epoch has fewer batches than workers, which may leave some idle, for {'; '.join(names)}."


def _ties(results: Results) -> Iterator[str]:
    rows = [row for row in results.rows if row.windows and not row.error]
    if len(rows) > 1 and all(len(row.windows) == 1 for row in rows):
        yield "One round can't tell any two rows apart."
        return
    ranked = sorted((row for row in rows if row.alone), key=lambda row: rate(row.alone) or 0, reverse=True)
    close = [pair for pair in pairwise(ranked) if not standings.differ(pair[0].alone, pair[1].alone)]
    if close:
        pairs = "; ".join(f"{label(results, a)} and {label(results, b)}" for a, b in close)
        yield f"Alone, these neighbours can't be told apart: {pairs}."
    if len(level := standings.leaders(results)) > 1 and level[0].fed:
        names = "; ".join(label(results, row) for row in level)
        yield f"{'In training' if results.task == 'train' else 'With the encoder'}, these can't be told apart: {names}."


def _straggler(results: Results, row: Row) -> Iterator[str]:
    rates = [(pace, rank) for rank in row.ranks if (pace := rate(rank.fed or rank.alone))]
    if rates:
        (slowest, rank), fastest = min(rates, key=lambda each: each[0]), max(pace for pace, _ in rates)
        if slowest < STRAGGLING * fastest:
            share = percent(slowest / fastest)
            yield f"With {label(results, row)}, rank {rank.rank} on {rank.host} runs at {share} of the fastest rank."
