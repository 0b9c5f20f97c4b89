"""The search algorithms against one another at equal budgets, on simulated objectives. No figure here is a timing."""

from pathlib import Path
from statistics import fmean

import optuna
import pytest

from ..bench.search.simulated import FallingRate, NoisyMachine, NoisyStart, opened

pytestmark = [pytest.mark.long, pytest.mark.timeout(600)]

# The algorithms were developed on seeds 0 to 99, which would flatter them.
SEEDS = range(1000, 1100)


@pytest.fixture(autouse=True)
def in_memory(monkeypatch):
    """Writing the journal would be most of the time."""
    monkeypatch.setattr(
        "bench.search.study._open", lambda plan, path: optuna.create_study(direction="maximize", pruner=plan.pruner)
    )


def worths(objective, length, kind, policy, report):
    found, spent = [], []
    for seed in SEEDS:
        runner = objective(seed, length)
        search = opened(Path(), runner, type=kind, seed=seed, policy=policy)
        search.run(runner)
        found.append(runner.worth(search.best[0]))
        spent.append(runner.spent)
    report[f"{kind}, epochs spent"] = fmean(spent)
    return found


@pytest.mark.parametrize("objective", [NoisyStart, NoisyMachine])
def test_how_often_the_true_best_is_picked(benchmark, objective):
    """Twenty picks leave much to chance, so there are eighty more."""

    def compare():
        for kind in ("BossHpo", "AshaHpo"):
            picks = worths(objective, 9, kind, {"total_epochs": 81, "max_epochs": 9}, benchmark.extra_info)
            benchmark.extra_info[f"{kind}, right of the first 20, and of 100"] = sum(picks[:20]), sum(picks)

    benchmark.pedantic(compare, rounds=1)


def test_what_is_learned_when_the_best_rate_falls(benchmark):
    def compare():
        report, rungs = benchmark.extra_info, {"each_epochs": 1, "total_rungs": 24}
        ours = worths(FallingRate, 24, "PBTHpo", {"total_epochs": 192, **rungs}, report)
        theirs = worths(FallingRate, 24, "RandomSearch", {"total_epochs": 192}, report)
        for count in (20, 100):
            pairs = list(zip(ours, theirs, strict=True))[:count]
            report[f"share learned over {count}: PBTHpo, RandomSearch"] = fmean(ours[:count]), fmean(theirs[:count])
            report[f"PBTHpo ahead, of {count}"] = sum(one > other for one, other in pairs)

    benchmark.pedantic(compare, rounds=1)
