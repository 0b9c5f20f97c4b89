"""What a search needs from an algorithm that decides itself which sample runs next, and for how long.

A schedule keeps no state. It is a function of the trials that have ended, so a resumed search goes on as it would have.
"""

from __future__ import annotations

from collections.abc import Generator, Iterable, Sequence
from typing import NamedTuple, Protocol

from .space import Sample
from .trial import Figures, Runner, Trial


class Order(NamedTuple):
    """One turn of a member."""

    member: int
    turn: int
    epochs: int
    # The first that is not rejected runs, and the sampler draws what it leaves out. With none, it draws everything.
    samples: Sequence[Sample] = ()
    parent: int = 0  # the trial to go on from
    done: int = 0  # the epochs that lie behind that trial


class Schedule(Protocol):
    epochs: int  # the most that a member can have
    distinct: bool  # whether two members may not start with the same sample

    def pending(self, ended: Sequence[Trial], exhausted: bool) -> Iterable[Order]:
        """The turns that may run now, in any order or at once. If `exhausted`, the space has no new sample."""

    def standing(self, ended: Sequence[Trial]) -> list[Trial]:
        """One record for each member, which sums up its turns. Those that may be chosen are the finished ones."""


class TurnRunner(Runner, Protocol):
    def turn(self, sample: Sample, worker: int, deadline: float, order: Order) -> Generator[Figures]:
        """Like `epochs`, for the order's epochs only."""

    def discard(self, worker: int) -> None:
        """Nothing will go on from this trial, and it will not be chosen."""


def by_member(trials: Iterable[Trial]) -> dict[int, list[Trial]]:
    members: dict[int, list[Trial]] = {}
    for trial in trials:
        members.setdefault(trial.member, []).append(trial)
    return members
