"""How much faster one row is than another, and whether the rounds can really tell."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median, variance

from .schema import Window

STUDENT = (12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26)  # two-sided 95%, for 1 to 9 degrees of freedom


@dataclass(frozen=True)
class Ratio:
    value: float
    significant: bool  # a 95% interval for the ratio leaves out 1; never so after one round
    rounds: tuple[float, ...] = ()


def paired(ours: Sequence[Window], theirs: Sequence[Window]) -> Ratio | None:
    """For rows of one run. Each round has its own ratio, so a slow minute that hit both rows cancels out."""
    rounds = tuple(a.rate / b.rate for a, b in zip(ours, theirs, strict=False))
    if not rounds:
        return None
    logs = [math.log(each) for each in rounds]
    significant = len(logs) > 1 and abs(fmean(logs)) > _student(len(logs) - 1) * math.sqrt(variance(logs) / len(logs))
    return Ratio(median(rounds), significant, rounds)


def unpaired(ours: Sequence[Window], theirs: Sequence[Window]) -> Ratio | None:
    """For rows of different runs: the ratio of medians, and Welch's test with its cautious degrees of freedom."""
    if not (ours and theirs):
        return None
    a, b = ([math.log(window.rate) for window in side] for side in (ours, theirs))
    fewest = min(len(a), len(b))
    significant = fewest > 1 and abs(fmean(a) - fmean(b)) > _student(fewest - 1) * math.sqrt(
        variance(a) / len(a) + variance(b) / len(b)
    )
    return Ratio(median(window.rate for window in ours) / median(window.rate for window in theirs), significant)


def spread(windows: Sequence[Window]) -> float | None:
    """Half the range of the rounds, as a share of their median."""
    rates = [window.rate for window in windows]
    return (max(rates) - min(rates)) / 2 / median(rates) if len(rates) > 1 else None


def _student(freedom: int) -> float:
    return STUDENT[freedom - 1] if freedom <= len(STUDENT) else 1.96 + 2.7 / freedom
