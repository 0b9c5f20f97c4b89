"""BossHpo: TPE proposes candidates, and sub-sampling decides which of them get another turn.

The candidate with the most turns leads. Another challenges it if it has had too few turns to be judged, or if its mean
is as good as the leader's over some run of as many turns. Each round gives the challengers a turn, or else the leader.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean

from .algorithm import LONGEST_TRIAL, Algorithm
from .deadline import OUT_OF_TIME
from .schedule import Order, by_member
from .space import Sample
from .trial import Trial, merit

TURNS_EACH = 5  # on average, where the budget decides the number of candidates
TURNS_BY_DEFAULT = 9  # the most for one candidate, where nothing limits the epochs


class Boss:
    distinct = True

    def __init__(self, algorithm: Algorithm, *, trains: bool, given: Sequence[Sample] = ()) -> None:
        """With candidates `given`, none is proposed. A training's turns continue one another; timings are repeats."""
        policy, total = algorithm.policy, algorithm.total_epochs
        self._objective, self._trains, self._given = algorithm.objectives[0], trains, given
        self._each = int(min(policy.min_epochs, total))
        self._budget = total if total == math.inf else total // self._each  # in turns
        count = len(given) or algorithm.samples
        self._count = int(min(self._budget, max(2, self._budget // TURNS_EACH) if count == math.inf else count))
        self._batches = 1 if given else min(policy.repeat_times, self._count)
        usual = TURNS_BY_DEFAULT if total == math.inf else min(max(2, self._budget // 6), LONGEST_TRIAL)
        self._most = max(1, policy.max_epochs // self._each) if policy.max_epochs else int(usual)
        self.epochs = self._most * self._each

    def pending(self, ended: Sequence[Trial], exhausted: bool) -> list[Order]:
        """The rounds are played again from the start, up to the first with a turn that has not ended."""
        known = {(trial.member, trial.turn): trial for trial in ended}
        members: dict[int, list[Trial]] = {}
        for orders in self._rounds(members):
            waiting = [order for order in orders if (order.member, order.turn) not in known]
            if waiting := [order for order in waiting if order.parent or not exhausted]:
                return waiting
            for order in orders:
                if trial := known.get((order.member, order.turn)):
                    members.setdefault(order.member, []).append(trial)
        return []

    def standing(self, ended: Sequence[Trial]) -> list[Trial]:
        """Trainings are compared at equal epochs. A timing needs half of the leader's turns, or it may be luck."""
        # The end of the time allowed says nothing against the candidate whose turn it cut.
        members = list(by_member(t for t in ended if t.reason != OUT_OF_TIME or not t.parent).values())
        most = max((len(turns) for turns in members if turns[-1].outcome == "finished"), default=0)
        records = []
        for turns in members:
            last = replace(turns[-1], epochs=sum(t.epochs for t in turns), seconds=sum(t.seconds for t in turns))
            if last.outcome == "finished":
                # One score is noisy, and a training's early ones say little about where it ends.
                counted = turns[-math.ceil(len(turns) / 3) :] if self._trains else turns
                means = {name: fmean(t.figures[name] for t in counted if name in t.figures) for name in last.figures}
                last = replace(last, figures=means)
            if last.outcome == "finished" and len(turns) < (most if self._trains else most / 2):
                last = replace(last, outcome="stopped early")
            records.append(last)
        return records

    def _rounds(self, members: dict[int, list[Trial]]) -> Iterator[list[Order]]:
        """The caller adds each round's trials to `members` before it asks for the next."""
        for batch in range(1, self._batches + 1):
            first, last = (self._count * number // self._batches for number in (batch - 1, batch))
            yield [Order(n + 1, 1, self._each, self._given[n : n + 1]) for n in range(first, last)]
            share = min(self._budget * batch / self._batches, self._budget - (self._count - last))
            use_up = batch == self._batches and share < math.inf
            while (left := share - sum(map(len, members.values()))) >= 1 and (chosen := self._next(members, use_up)):
                yield [
                    Order(t.member, t.turn + 1, self._each, [t.sample], t.worker, t.turn * self._each)
                    for t in chosen[: int(min(left, len(chosen)))]
                ]

    def _next(self, members: dict[int, list[Trial]], use_up: bool) -> list[Trial]:
        """The last trial of each candidate that gets another turn, best first.

        Once the leader has had all its turns, `use_up` gives what is left of the budget to the best of the others.
        """
        merits = {
            member: [merit(trial.figures, self._objective) for trial in turns]
            for member, turns in members.items()
            if turns[-1].outcome == "finished"
        }
        if not merits:
            return []
        leader = max(merits, key=lambda member: (len(merits[member]), fmean(merits[member])))
        led, fewest = merits[leader], math.sqrt(math.log(sum(map(len, merits.values()))))

        def challenges(own: list[float]) -> bool:
            runs = (led[start : start + len(own)] for start in range(len(led) - len(own) + 1))
            return len(own) < len(led) and (len(own) < fewest or fmean(own) >= min(map(fmean, runs)))

        best_first = sorted(merits, key=lambda member: fmean(merits[member]), reverse=True)
        chosen = [member for member in best_first if challenges(merits[member])]
        others = [member for member in (leader, *(best_first if use_up else ())) if len(merits[member]) < self._most]
        return [members[member][-1] for member in chosen or others[:1]]
