"""A trial's record, and what a search needs from whoever runs its trials."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass, field
from operator import ge
from typing import Literal, Protocol

from ..reports.document import figure
from .algorithm import OBJECTIVES
from .space import Sample

Figures = dict[str, float]


class TrialFailed(ValueError):
    """The trial's own failure, such as running out of memory or time. The search goes on."""


class Unfit(ValueError):
    """The sample is known not to fit this machine, so another is drawn."""


class Runner(Protocol):
    def foresee(self, sample: Sample, deadline: float) -> Figures:
        """The figures that are known without running the trial."""

    def epochs(self, sample: Sample, worker: int, deadline: float) -> Generator[Figures]:
        """The figures so far, after each epoch. Closing the generator ends the trial."""


@dataclass(frozen=True)
class Trial:
    worker: int
    sample: Sample
    outcome: Literal["finished", "stopped early", "over quota", "failed", "interrupted"] = "interrupted"
    epochs: int = 0
    seconds: float = 0.0
    figures: Figures = field(default_factory=dict)
    reason: str = ""
    # In a search that follows a schedule, a trial is one turn of a member, and these say which.
    member: int = 0  # from 1
    turn: int = 0
    parent: int = 0  # the trial that it went on from


def merit(figures: Figures, objective: str) -> float:
    """More is better, whichever way the objective goes."""
    return figures[objective] if OBJECTIVES[objective].maximise else -figures[objective]


def ranked(trials: Iterable[Trial], objectives: Sequence[str], keep: int | None = None) -> list[Trial]:
    """The Pareto set, or for one objective the best trial, best first by the first objective.

    `keep` asks for so many different samples: fewer than the set, or more from the sets behind it.
    """
    left = sorted(trials, key=lambda trial: merit(trial.figures, objectives[0]), reverse=True)
    merits = {trial.worker: [merit(trial.figures, name) for name in objectives] for trial in left}

    def beats(one: Trial, other: Trial) -> bool:
        ours, theirs = merits[one.worker], merits[other.worker]
        return ours != theirs and all(map(ge, ours, theirs))

    chosen: list[Trial] = []
    while left and len(chosen) < (keep or 1):
        front = [trial for trial in left if not any(beats(other, trial) for other in left)]
        left = [trial for trial in left if trial not in front]
        for trial in front:
            if not keep or all(trial.sample != earlier.sample for earlier in chosen):
                chosen.append(trial)
    return chosen[: keep or (1 if len(objectives) == 1 else None)]


def describe(sample: Sample) -> str:
    return ", ".join(f"{k}={v:.4g}" if isinstance(v, float) else f"{k}={v}" for k, v in sample.items())


def in_words(figures: Figures, names: Iterable[str]) -> str:
    return ", ".join(f"{OBJECTIVES[name].heading} {figure(figures[name])}" for name in names if name in figures)
