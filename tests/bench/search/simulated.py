"""Objectives that are computed, not trained or timed, and the real search algorithms run on them."""

import math
import random
from statistics import fmean

from bench.search.algorithm import Algorithm
from bench.search.boss import Boss
from bench.search.pbt import Population
from bench.search.schedule import Order
from bench.search.scheduled_study import ScheduledSearch
from bench.search.space import Space
from bench.search.study import Plan, Search


class Simulated:
    """A subclass gives `epoch(sample, state, number)`, which returns the new state and its score."""

    trains = True

    def __init__(self, seed, length):
        self.length, self.spent, self.states = length, 0, {0: 0.0}
        self.draws = random.Random(seed)

    def foresee(self, sample, deadline):
        return {}

    def discard(self, worker):
        self.states.pop(worker, None)

    def epochs(self, sample, worker, deadline):
        return self.turn(sample, worker, deadline, Order(0, 0, self.length))

    def turn(self, sample, worker, deadline, order):
        state, scores = self.states[order.parent], []
        for number in range(order.done, order.done + order.epochs):
            self.spent += 1
            state, score = self.epoch(sample, state, number)
            self.states[worker] = state
            scores.append(score)
            yield {"mAP": score if self.trains else fmean(scores)}


class NoisyStart(Simulated):
    """Twelve candidates, 0.02 apart, in an order that depends on the seed. The noise falls as they train."""

    space = Space(hyperparameters=[{"key": "candidate", "type": "CATEGORY", "range": list(range(12))}])

    def __init__(self, seed, length):
        super().__init__(seed, length)
        self.ranks = self.draws.sample(range(12), 12)

    def noise(self, number):
        return 0.1 / (number + 1)

    def epoch(self, sample, state, number):
        return state, 0.5 + 0.02 * self.ranks[sample["candidate"]] + self.draws.gauss(0, self.noise(number))

    def worth(self, trial):
        """Whether it is the true best."""
        return self.ranks[trial.sample["candidate"]] == 11


class NoisyMachine(NoisyStart):
    """The same candidates as timings: every epoch is as noisy as the first."""

    trains = False

    def noise(self, number):
        return 0.04


class FallingRate(Simulated):
    """An epoch teaches most at the best learning rate, which falls from 0.01 to 0.001 over the training."""

    space = Space(hyperparameters=[{"key": "lr", "type": "FLOAT_EXP", "range": [1e-4, 1e-1]}])

    def epoch(self, sample, state, number):
        best = -2 - number / (self.length - 1)
        state += math.exp(-(((math.log10(sample["lr"]) - best) / 0.5) ** 2)) / self.length
        return state, state + self.draws.gauss(0, 0.002)

    def worth(self, trial):
        """The share of what a perfect schedule would have taught."""
        return self.states[trial.worker]


def opened(folder, runner, **given):
    algorithm = Algorithm(objective_keys="mAP", **given)
    plan = Plan(
        space=runner.space,
        objectives=algorithm.objectives,
        sampler=algorithm.sampler,
        pruner=algorithm.pruner(runner.length),
        epochs=runner.length,
        samples=algorithm.samples,
        total_epochs=algorithm.total_epochs,
        keep=algorithm.keep,
    )
    if algorithm.type == "BossHpo":
        return ScheduledSearch(plan, folder, Boss(algorithm, trains=runner.trains))
    if algorithm.type == "PBTHpo":
        return ScheduledSearch(plan, folder, Population(algorithm, runner.space))
    return Search(plan, folder)
