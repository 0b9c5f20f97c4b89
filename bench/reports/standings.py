"""How the rows of a run stand to one another: their names, their gains, and which is best."""

from __future__ import annotations

from collections.abc import Sequence
from operator import attrgetter

from ..results.schema import Results, Row, Window, middle
from ..results.statistics import Ratio, paired

NOT_EQUIVALENT = "†"
REFERENCES = ("baseline", "ultralytics")


def name(row: Row) -> str:
    """Without the numbers that a sweep varies."""
    return row.title or " ".join(filter(None, [row.loader, row.cache, "draft" * row.draft]))


def label(results: Results, row: Row) -> str:
    twins = [other for other in results.rows if name(other) == name(row)]
    parts = [name(row)]
    if len({other.batch_size for other in results.rows}) > 1:
        parts.append(f"batch {row.batch_size}")
    if len({other.num_workers for other in twins}) > 1:
        parts.append(workers(row.num_workers))
    return ", ".join(parts) + (f" {NOT_EQUIVALENT}" if row.equivalent is False else "")


def workers(count: int) -> str:
    return f"{count} worker{'s' * (count != 1)}"


def rate(windows: Sequence[Window]) -> float | None:
    return middle(window.rate for window in windows)


def reference(results: Results, row: Row) -> Row | None:
    """What the row's gain is over: the baseline, or else the first row; at the row's batch size if there is one."""
    measured = [other for other in results.rows if other.windows and other.kind != "ceiling"]
    measured = [other for other in measured if other.loader in REFERENCES] or measured
    return min(measured, key=lambda other: other.batch_size != row.batch_size, default=None)


def usual(results: Results, best: Row) -> Row | None:
    """What the best row has to beat: DataLoader at its own best, at the same batch size if there is one."""
    rows = [row for row in contenders(results) if row.loader in ("prefetch", "imagefolder")]
    fastest = max(rows, key=lambda row: (row.batch_size == best.batch_size, rate(row.windows) or 0), default=None)
    return fastest or reference(results, best)


def gain(results: Results, row: Row, *, fed: bool) -> Ratio | None:
    base = reference(results, row)
    if base is None:
        return None
    return paired(row.fed, base.fed) if fed else paired(row.alone, base.alone)


def contenders(results: Results) -> list[Row]:
    """Rows that a user could adopt for a first pass over the data. Wrong pixels never win."""
    rows = [row for row in results.rows if row.windows and not row.error and row.kind != "ceiling"]
    rows = [row for row in rows if row.equivalent is not False]
    rows = [row for row in rows if row.fed] or rows
    rows = [row for row in rows if not row.draft or _worth_drafting(row, rows)]
    return [row for row in rows if not row.cache] or rows


def _worth_drafting(row: Row, rows: Sequence[Row]) -> bool:
    """A draft promises no equivalence beyond the images that were checked, so it must clearly gain something."""
    setting = attrgetter("loader", "batch_size", "num_workers")
    return all(_beats(row, other) for other in rows if not other.draft and setting(other) == setting(row))


def leaders(results: Results) -> list[Row]:
    """The best row, then those that can't be told apart from it.

    Among equals, one that is clearly faster alone is best; but that says nothing of which batch size suits the encoder.
    """
    rows = contenders(results)
    if not rows:
        return []
    top = max(rows, key=lambda row: rate(row.windows) or 0)
    level = [row for row in rows if row is top or not differ(top.windows, row.windows)]
    # A noisy top row ties with everything, even with a row that another one clearly beats.
    level = [row for row in level if not any(_beats(other, row) for other in level)] or level
    spare = max(level, key=lambda row: (row.batch_size == top.batch_size, rate(row.alone) or 0))
    return sorted(
        level,
        key=lambda row: (row.batch_size != top.batch_size, differ(spare.alone, row.alone), -(rate(row.windows) or 0)),
    )


def _beats(ours: Row, theirs: Row) -> bool:
    ratio = paired(ours.windows, theirs.windows)
    return bool(ratio and ratio.significant and ratio.value > 1)


def differ(ours: Sequence[Window], theirs: Sequence[Window]) -> bool:
    ratio = paired(ours, theirs)
    return bool(ratio and ratio.significant)
