"""A trial's record, and what a search needs from whoever runs its trials."""

from __future__ import annotations

from collections.abc import Generator, Iterable
from dataclasses import dataclass, field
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


def describe(sample: Sample) -> str:
    return ", ".join(f"{k}={v:.4g}" if isinstance(v, float) else f"{k}={v}" for k, v in sample.items())


def in_words(figures: Figures, names: Iterable[str]) -> str:
    return ", ".join(f"{OBJECTIVES[name].heading} {figure(figures[name])}" for name in names if name in figures)
