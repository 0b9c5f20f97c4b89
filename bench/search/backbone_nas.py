"""BackboneNas: random samples at first, then mostly members of the Pareto set with some of their values drawn anew."""

from __future__ import annotations

import math
import random
from collections.abc import Iterator, Sequence

from .algorithm import Algorithm
from .schedule import Order
from .trial import Trial, ranked

RANDOM_FIRST = 10  # Vega's default for range.min_sample


class Evolution:
    distinct = True

    def __init__(self, algorithm: Algorithm, epochs: int) -> None:
        self._algorithm, self.epochs = algorithm, epochs
        total = algorithm.total_epochs
        self._count = int(min(algorithm.samples, total if total == math.inf else max(1, total // epochs)))

    def pending(self, ended: Sequence[Trial], exhausted: bool) -> Iterator[Order]:
        algorithm, done = self._algorithm, {trial.member for trial in ended}
        front = ranked((trial for trial in ended if trial.outcome == "finished"), algorithm.objectives)
        for member in range(1, 0 if exhausted else self._count + 1):
            if member in done:
                continue
            draws = random.Random(f"{algorithm.seed} {member}")
            early = member <= (algorithm.range.min_sample or RANDOM_FIRST)
            if early or not front or draws.random() < algorithm.policy.random_ratio:
                yield Order(member, 0, self.epochs)
            else:
                parent = draws.choice(front).sample
                anew = draws.sample(sorted(parent), draws.randint(1, min(algorithm.policy.num_mutate, len(parent))))
                yield Order(member, 0, self.epochs, [{key: parent[key] for key in parent if key not in anew}])

    def standing(self, ended: Sequence[Trial]) -> list[Trial]:
        return list(ended)
