"""BossHpo, PBTHpo and BackboneNas, on trials whose figures are computed."""

import os
import threading
from collections import Counter
from itertools import pairwise

import pytest

from bench.search import pbt
from bench.search.algorithm import Algorithm
from bench.search.backbone_nas import Evolution
from bench.search.deadline import OUT_OF_TIME
from bench.search.quota import Quota
from bench.search.scheduled_study import ScheduledSearch
from bench.search.space import Space
from bench.search.study import FILE_NAME, Plan
from bench.search.trial import Trial, TrialFailed, ranked

from .simulated import FallingRate, NoisyStart, Simulated, opened

PBT = {"type": "PBTHpo", "policy": {"config_count": 4, "each_epochs": 2, "total_rungs": 4}}
BOSS = {"type": "BossHpo", "policy": {"total_epochs": 30}}


@pytest.fixture(autouse=True)
def unsynced_journal(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


class Scripted(Simulated):
    """Each candidate's scores, of which the last repeats."""

    trains = False

    def __init__(self, **scores):
        super().__init__(0, 9)
        self.scores = scores
        self.space = Space(hyperparameters=[{"key": "name", "type": "CATEGORY", "range": list(scores)}])

    def epoch(self, sample, state, number):
        score = self.scores[sample["name"]][: number + 1][-1]
        if isinstance(score, Exception):
            raise score
        return state, score


def boss(folder, runner, **policy):
    search = opened(folder, runner, type="BossHpo", policy={"num_samples": 4, "total_epochs": 24, **policy})
    search.run(runner)
    return search


def test_boss_lets_a_weak_start_win_and_a_lucky_one_lose(tmp_path):
    runner = Scripted(slow=[0.3, 0.9], lucky=[1.0, 0.2], steady=[0.5], poor=[0.1])
    search = boss(tmp_path, runner, max_epochs=8)
    turns = Counter(trial.sample["name"] for trial in search.trials)
    assert search.best[0].sample == {"name": "slow"}
    assert search.best[0].figures["mAP"] == pytest.approx((0.3 + 0.9 * (turns["slow"] - 1)) / turns["slow"])
    assert runner.spent == 24 and turns["poor"] < turns["slow"] <= 8


def test_boss_has_no_candidate_twice_in_a_space_smaller_than_its_samples(tmp_path):
    search = boss(tmp_path, Scripted(a=[0.1], b=[0.2]))
    assert sorted(trial.sample["name"] for trial in search.candidates) == ["a", "b"]


@pytest.mark.parametrize(("reason", "winner"), [(OUT_OF_TIME, "a"), ("it crashed", "b")])
def test_a_leader_is_out_after_a_crash_but_not_when_time_is_up(tmp_path, reason, winner):
    search = boss(tmp_path, Scripted(a=[0.9, 0.9, 0.9, TrialFailed(reason)], b=[0.2]))
    assert search.best[0].sample == {"name": winner}


def test_the_worst_go_on_from_the_best_with_perturbed_values(tmp_path):
    runner = FallingRate(0, 8)
    search = opened(tmp_path, runner, **PBT)
    search.run(runner)
    rungs = [[trial for trial in search.trials if trial.turn == turn] for turn in (1, 2, 3, 4)]
    factors = set()
    for before, after in pairwise(rungs):
        worst, *_, best = sorted(before, key=lambda trial: trial.figures["mAP"])
        for own, trial in zip(*(sorted(rung, key=lambda t: t.member) for rung in (before, after)), strict=True):
            assert trial.parent == (best if own is worst else own).worker
            assert own is worst or trial.sample == own.sample
            factors |= {round((trial.sample["lr"] / best.sample["lr"]) ** (1 / 4), 6)} if own is worst else set()
    assert {1.0} != factors <= {0.9, 1.0, 1.1}
    assert runner.spent == 32
    assert len(runner.states) <= 1 + 2 * 4  # the others' checkpoints were discarded

    # Training by the winner's schedule gives the winner.
    state, schedule = 0.0, pbt.history(search.trials, search.best[0].worker)
    for rung in schedule:
        for number in range(rung["first_epoch"] - 1, rung["first_epoch"] - 1 + rung["epochs"]):
            state, _ = runner.epoch(rung["values"], state, number)
    assert state == runner.worth(search.best[0])


def test_a_member_that_fails_is_replaced(tmp_path):
    runner = Scripted(good=[0.5], bad=[TrialFailed("it diverged")])
    search = opened(tmp_path, runner, **PBT)
    search.run(runner)
    assert any(trial.outcome == "failed" for trial in search.trials)
    assert [trial.outcome for trial in search.trials if trial.turn == 2] == ["finished"] * 4


@pytest.mark.parametrize("total", [4, 6, 50, 81, 1000, 9600])
def test_the_population_and_the_rungs_fit_the_budget(total):
    members, each, rungs = pbt.sizes(Algorithm(type="PBTHpo", policy={"total_epochs": total}))
    assert members >= 2 <= rungs and 0.9 * total <= members * each * rungs <= total


@pytest.mark.parametrize(("objective", "algorithm"), [(FallingRate, PBT), (NoisyStart, BOSS)])
def test_a_search_cut_at_any_line_of_its_journal_repeats_no_finished_turn(tmp_path, objective, algorithm):
    def runner():
        made = objective(0, 8)
        made.states, made.discard = dict.fromkeys(range(99), 0.0), lambda worker: None
        return made

    whole = opened(tmp_path, first := runner(), **algorithm)
    whole.run(first)
    lines = (tmp_path / FILE_NAME).read_text().splitlines(keepends=True)
    for length in range(len(lines) - 40, len(lines) - 28):  # every line of at least one turn
        (folder := tmp_path / str(length)).mkdir()
        (folder / FILE_NAME).write_text("".join(lines[:length]))
        search = opened(folder, second := runner(), **algorithm)
        kept = search.ended
        search.run(second)
        assert search.ended[: len(kept)] == kept == whole.trials[: len(kept)]
        assert second.spent == first.spent - sum(trial.epochs for trial in kept)
        samples = {trial.worker: trial.sample for trial in search.trials}
        assert len({(trial.member, trial.turn) for trial in search.ended}) == len(whole.trials)
        assert algorithm is PBT or all(samples[t.parent] == t.sample for t in search.ended if t.parent)


@pytest.mark.timeout(30)
def test_threads_share_a_rung_and_wait_for_its_end(tmp_path):
    together = threading.Barrier(2, timeout=10)

    class Paired(FallingRate):
        def turn(self, *arguments):
            together.wait()
            return super().turn(*arguments)

    search = opened(tmp_path, runner := Paired(0, 8), **PBT)
    threads = [threading.Thread(target=search.run, args=[runner], daemon=True) for _ in range(2)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert [(t.turn, t.outcome) for t in search.trials] == [(n, "finished") for n in (1, 2, 3, 4) for _ in range(4)]


class Networks(Simulated):
    def foresee(self, sample, deadline):
        return {"params": sample["depth"] * sample["width"]}

    def epoch(self, sample, state, number):
        return state, sample["depth"] + sample["width"]


def evolved(folder, side, quota="", **given):
    algorithm = Algorithm(type="BackboneNas", objective_keys="mAP", **given)
    space = Space(hyperparameters=[{"key": key, "type": "INT", "range": [1, side]} for key in ("depth", "width")])
    plan = Plan(
        space=space,
        objectives=["mAP"],
        sampler=algorithm.sampler,
        pruner=algorithm.pruner(1),
        epochs=1,
        quota=Quota.parse(quota),
    )
    search = ScheduledSearch(plan, folder, Evolution(algorithm, 1))
    search.run(Networks(0, 1))
    return search


def test_after_min_sample_an_architecture_is_the_best_one_with_a_value_changed(tmp_path):
    trials = evolved(tmp_path, 10_000, range={"min_sample": 3, "max_sample": 9}, policy={"random_ratio": 0}).trials
    bests = [ranked(trials[:number], ["mAP"])[0] for number in range(1, len(trials))]
    shared = [len(t.sample.items() & best.sample.items()) for t, best in zip(trials[1:], bests, strict=True)]
    assert shared == [0, 0] + [1] * 6


def test_every_architecture_within_the_quota_is_tried_once_and_no_other(tmp_path):
    search = evolved(tmp_path, 3, "params < 4")
    assert sorted((t.sample["depth"], t.sample["width"]) for t in search.trials) == [
        (1, 1),
        (1, 2),
        (1, 3),
        (2, 1),
        (3, 1),
    ]
    assert len(search.rejected) == 4


def test_keep_takes_different_samples_from_the_pareto_set_and_then_from_behind_it():
    points = [("a", 5, 9), ("a", 5, 9), ("b", 4, 10), ("c", 1, 1), ("d", 0, 20)]
    trials = [Trial(n, {"x": x}, figures={"mAP": score, "params": size}) for n, (x, score, size) in enumerate(points)]
    for keep, names in ((None, "aac"), (1, "a"), (3, "acb")):
        assert "".join(trial.sample["x"] for trial in ranked(trials, ["mAP", "params"], keep)) == names
