"""The search itself, on trials whose figures are computed from their sample."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bench.search.algorithm import Algorithm
from bench.search.quota import Quota
from bench.search.space import Space
from bench.search.study import FILE_NAME, Plan, Search
from bench.search.trial import TrialFailed

LINE = Space(hyperparameters=[{"key": "x", "type": "FLOAT", "range": [0, 100]}])


class Formula:
    def __init__(self, figures=lambda sample: {"throughput": sample["x"]}, foreseen=lambda sample: {}, length=3):
        self.figures, self.foreseen, self.length = figures, foreseen, length
        self.ran, self.spent = [], 0

    def foresee(self, sample, deadline):
        return self.foreseen(sample)

    def epochs(self, sample, worker, deadline):
        self.ran.append(sample)
        for _ in range(self.length):
            self.spent += 1
            yield self.figures(sample)


def search(folder, space=LINE, quota="", epochs=3, fixed=None, **algorithm):
    chosen = Algorithm.model_validate({"type": "RandomSearch", **algorithm})
    plan = Plan(
        space=space,
        objectives=chosen.objectives,
        sampler=chosen.sampler,
        pruner=chosen.pruner(epochs),
        epochs=epochs,
        samples=chosen.samples,
        total_epochs=chosen.total_epochs,
        quota=Quota.parse(quota),
        fixed=fixed or {},
    )
    return Search(plan, folder)


@settings(max_examples=12)
@given(
    kind=st.sampled_from(["RandomSearch", "AshaHpo", "BohbHpo"]),
    seed=st.integers(0, 1000),
    loaders=st.sets(st.sampled_from("abc"), min_size=1, max_size=2),
    negated=st.booleans(),
    low=st.integers(1, 3),
    forbidden=st.sets(st.tuples(st.sampled_from("abc"), st.sampled_from([8, 16, 32])), max_size=4),
    flops=st.integers(30, 60),
    memory=st.integers(10, 40),
)
def test_no_trial_breaks_a_condition_a_forbidden_pair_or_the_quota(
    tmp_path_factory, kind, seed, loaders, negated, low, forbidden, flops, memory
):
    space = Space(
        hyperparameters=[
            {"key": "depth", "type": "FLOAT_EXP", "range": [0.1, 10]},
            {"key": "workers", "type": "INT", "range": [1, 4]},
            {"key": "loader", "type": "CATEGORY", "range": list("abc")},
            {"key": "batch", "type": "CATEGORY", "range": [8, 16, 32]},
            {"key": "size", "type": "INT_EXP", "range": [10, 100]},
            {"key": "pin", "type": "BOOL"},
            {"key": "x", "type": "FLOAT", "range": [1]},
        ],
        condition=[
            {"child": "depth", "parent": "workers", "type": "IN", "range": [low, low + 1]},
            {"child": "depth", "parent": "pin", "type": "EQUAL", "range": [True]},
            {
                "child": "workers",
                "parent": "loader",
                "type": "NOT_EQUAL" if negated else "IN",
                "range": sorted(loaders),
            },
        ],
        forbidden=[{"loader": loader, "batch": batch} for loader, batch in sorted(forbidden)],
    )
    runner = Formula(
        lambda s: {"throughput": s["size"] * s["batch"], "memory": s["batch"]}, lambda s: {"flops": s["size"]}
    )
    quota = f"flops < {flops} and memory in [0, {memory}]"
    found = search(tmp_path_factory.mktemp("s"), space, quota, type=kind, seed=seed, policy={"num_samples": 7})
    found.run(runner)

    assert len(runner.ran) == 7
    for sample in runner.ran:
        assert ("workers" in sample) == ((sample["loader"] in loaders) != negated)
        assert ("depth" in sample) == (sample["pin"] or sample.get("workers") in (low, low + 1))
        assert (sample["loader"], sample["batch"]) not in forbidden
        assert 10 <= sample["size"] < flops
    for trial in found.trials:  # memory is known only by running
        assert (trial.outcome == "over quota") == (trial.sample["batch"] > memory)
        assert trial.outcome != "over quota" or (trial.epochs == 1 and trial not in found.best)


def test_a_default_can_complete_a_forbidden_pair(tmp_path):
    space = Space(
        hyperparameters=[{"key": key, "type": "CATEGORY", "range": [1, 2]} for key in "xy"],
        condition=[{"child": "y", "parent": "x", "type": "EQUAL", "range": 1}],
        forbidden=[{"x": 2, "y": 2}],
    )
    found = search(tmp_path, space, fixed={"y": 2})
    found.run(Formula())
    assert {trial.sample["x"] for trial in found.trials} == {1}


def test_a_quota_that_nothing_meets_ends_the_search_with_the_reason(tmp_path):
    found, runner = search(tmp_path, quota="params < 5"), Formula(foreseen=lambda sample: {"params": 7})
    found.run(runner)
    assert not runner.ran
    assert "params is 7 thousand, outside params < 5" in found.rejection


@pytest.mark.parametrize("kind", ["AshaHpo", "BohbHpo"])
def test_poor_trials_stop_early_within_the_epochs_of_the_whole_search(tmp_path, kind):
    found, runner = search(tmp_path, epochs=9, type=kind, policy={"total_epochs": 120}), Formula(length=9)
    found.run(runner)
    assert 120 <= runner.spent < 129
    assert any(trial.outcome == "stopped early" and trial.epochs < 9 for trial in found.trials)
    assert [(t.sample["x"], t.epochs) for t in found.best] == [(max(sample["x"] for sample in runner.ran), 9)]


def test_the_budget_sets_the_longest_trial_as_in_vega():
    assert Algorithm(type="AshaHpo").epochs(usual=3) == 9


def test_several_objectives_give_the_pareto_set(tmp_path):
    found = search(tmp_path, type="BohbHpo", objective_keys=["throughput", "memory"], policy={"num_samples": 15})
    found.run(Formula(lambda sample: {"throughput": sample["x"], "memory": abs(sample["x"] - 50)}))
    points = [(trial.figures["throughput"], trial.figures["memory"]) for trial in found.trials]
    front = [p for p in points if not any(q != p and q[0] >= p[0] and q[1] <= p[1] for q in points)]
    assert 1 < len(front) < 15
    assert [trial.figures["throughput"] for trial in found.best] == sorted((p[0] for p in front), reverse=True)


def test_a_failed_trial_is_recorded_and_the_search_goes_on(tmp_path):
    def figures(sample):
        if sample["x"] > 60:
            raise TrialFailed("out of memory")
        return {"throughput": sample["x"]} if sample["x"] > 50 else {}

    found = search(tmp_path)
    found.run(Formula(figures))
    assert {trial.reason for trial in found.trials} == {"", "out of memory", "there is no reading of throughput"}
    assert len(found.trials) == 10
    assert 50 < found.best[0].sample["x"] <= 60


def test_an_interrupted_search_repeats_only_the_trial_that_was_cut(tmp_path):
    def figures(sample):
        if len(first.ran) == 4:
            raise KeyboardInterrupt
        return {"throughput": sample["x"]}

    first, second = Formula(figures), Formula()
    with pytest.raises(KeyboardInterrupt):
        search(tmp_path).run(first)
    with (tmp_path / FILE_NAME).open("a") as journal:
        journal.write('{"op_code": 8, "wor')  # as a kill would leave it
    (tmp_path / f"{FILE_NAME}.lock").touch()

    resumed = search(tmp_path)
    resumed.run(second)
    assert [trial.outcome for trial in resumed.trials] == ["finished"] * 3 + ["interrupted"] + ["finished"] * 7
    assert second.ran[0] == first.ran[3]
    assert len({sample["x"] for sample in first.ran + second.ran}) == 10


def test_a_search_in_which_nothing_finished_starts_over_on_resuming(tmp_path):
    search(tmp_path).run(Formula(lambda sample: {}))
    resumed = search(tmp_path)
    resumed.run(Formula())
    assert [trial.outcome for trial in resumed.trials] == ["failed"] * 10 + ["finished"] * 10


def test_trials_from_before_starting_over_never_count_towards_the_total(tmp_path):
    def figures(sample):
        if len(cut.ran) == 3:
            raise KeyboardInterrupt
        return {"throughput": sample["x"]}

    cut = Formula(figures)
    search(tmp_path).run(Formula(lambda sample: {}))
    with pytest.raises(KeyboardInterrupt):
        search(tmp_path).run(cut)
    resumed = search(tmp_path)
    resumed.run(Formula())
    assert sum(trial.outcome == "finished" for trial in resumed.trials) == 10


def test_stored_trials_of_a_newer_format_are_refused(tmp_path):
    search(tmp_path)
    journal = tmp_path / FILE_NAME
    journal.write_text(journal.read_text().replace('"format":1', '"format":2').replace('"format": 1', '"format": 2'))
    with pytest.raises(ValueError, match="has format 2"):
        search(tmp_path)
