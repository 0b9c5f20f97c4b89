"""PBTHpo: a population trains in rungs. After each, the worst quarter goes on from the best, with perturbed values."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from .algorithm import Algorithm
from .schedule import Order, by_member
from .sections import PlacedError
from .space import Sample, Space
from .trial import Trial, merit

MEMBERS, EACH_EPOCHS, RUNGS = 16, 3, 200  # Vega's defaults
FACTORS, WEIGHTS = (1.0, 0.9, 1.1), (0.2, 0.4, 0.4)
LONGEST_STRIDE = 4
FIXED = ("model.", "network.")  # the checkpoint fits no other values of these
RUNGS_PER_MEMBER = 2  # where the budget decides both: a value moves little in a rung, so it needs many


def sizes(algorithm: Algorithm) -> tuple[int, int, int]:
    """The members, the epochs in a rung and the rungs. What the policy leaves out is made to fit `total_epochs`."""
    policy = algorithm.policy
    members, each, rungs = policy.config_count, policy.each_epochs, policy.total_rungs
    if algorithm.total_epochs == math.inf:
        return members or MEMBERS, each or EACH_EPOCHS, rungs or RUNGS
    total = int(algorithm.total_epochs)
    if not each:
        each = max(1, total // ((members or MEMBERS) * (rungs or RUNGS_PER_MEMBER * MEMBERS)))
        each = each if members and rungs else min(each, EACH_EPOCHS)
    turns = total // each
    members = members or max(2, turns // rungs if rungs else min(math.isqrt(turns // RUNGS_PER_MEMBER), MEMBERS))
    if turns < members * (rungs or 2):
        needed = f"{members} members need {members * (rungs or 2) * each} for {rungs or 2} rungs of {each}"
        raise PlacedError(f"is {total}, and {needed}.", "search_algorithm", "policy", "total_epochs")
    return members, each, rungs or turns // members


class Population:
    distinct = False

    def __init__(self, algorithm: Algorithm, space: Space) -> None:
        self._members, self._each, self._rungs = sizes(algorithm)
        self._objective, self._seed, self._space = algorithm.objectives[0], algorithm.seed, space
        self.epochs = self._each * self._rungs
        # Steps of a tenth suit Vega's 200 rungs. In fewer, a value on a log scale needs longer ones to get as far.
        self._stride = min(max(1, math.sqrt(RUNGS / self._rungs)), LONGEST_STRIDE)

    def pending(self, ended: Sequence[Trial], exhausted: bool) -> list[Order]:
        rung = len(ended) // self._members + 1
        if rung > self._rungs:
            return []
        orders = [Order(member, 1, self._each) for member in range(1, self._members + 1)]
        if rung > 1:
            orders = self._after([trial for trial in ended if trial.turn == rung - 1], rung)
        done = {trial.member for trial in ended if trial.turn == rung}
        return [order for order in orders if order.member not in done]

    def standing(self, ended: Sequence[Trial]) -> list[Trial]:
        """Each member's last finished turn. Only those of the highest rung can be chosen."""
        highest = max((trial.turn for trial in ended if trial.outcome == "finished"), default=0)
        records = []
        for turns in by_member(ended).values():
            last = next((trial for trial in reversed(turns) if trial.outcome == "finished"), turns[-1])
            behind = last.outcome == "finished" and last.turn < highest
            last = replace(last, epochs=(last.turn - 1) * self._each + last.epochs)
            records.append(replace(last, outcome="stopped early") if behind else last)
        return records

    def _after(self, trials: list[Trial], rung: int) -> list[Order]:
        """Best first, so that a rung that runs out of time has continued the best. A member that failed is replaced."""
        good = sorted((t for t in trials if t.outcome == "finished"), key=lambda t: t.member)
        good.sort(key=lambda trial: merit(trial.figures, self._objective), reverse=True)
        quarter, done = max(1, self._members // 4), (rung - 1) * self._each
        kept, best = good[: self._members - quarter], good[:quarter]
        orders = [Order(t.member, rung, self._each, [t.sample], t.worker, done) for t in kept]
        replaced = sorted({t.member for t in trials} - {t.member for t in kept}) if good else []
        for number, member in enumerate(replaced):
            parent, draws = best[number % len(best)], random.Random(f"{self._seed} {rung} {member}")
            samples = [self._perturbed(parent.sample, draws), parent.sample]
            orders.append(Order(member, rung, self._each, samples, parent.worker, done))
        return orders

    def _perturbed(self, sample: Sample, draws: random.Random) -> Sample:
        changed = dict(sample)
        for key, value in sample.items():
            parameter = self._space.parameters[key]
            if parameter.numeric and not key.startswith(FIXED):
                (factor,), (low, high) = draws.choices(FACTORS, WEIGHTS), parameter.values
                value *= factor**self._stride if parameter.type.endswith("_EXP") else factor
                if parameter.type.startswith("INT"):  # away from the old value, or a small one would never move
                    value = math.ceil(round(value, 9)) if factor > 1 else math.floor(round(value, 9))
                changed[key] = min(max(value, low), high)
        return changed


def history(trials: Sequence[Trial], worker: int) -> list[dict[str, Any]]:
    """The schedule that made this trial's weights: the values of each rung, through every takeover."""
    by_worker, line = {trial.worker: trial for trial in trials}, []
    while worker:
        line.append(trial := by_worker[worker])
        worker = trial.parent
    return [
        {"first_epoch": (t.turn - 1) * t.epochs + 1, "epochs": t.epochs, "trial": t.worker, "values": t.sample}
        for t in reversed(line)
    ]
