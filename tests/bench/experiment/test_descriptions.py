"""Which models a step trains, and real trainings of very small ones."""

import json
from types import SimpleNamespace

import pytest
import torch

from bench import synthetic
from bench.experiment import checks, descriptions, pipeline, schema, train_step, training
from bench.experiment.allocation import Allocation
from bench.experiment.settings import DEPTH, WEIGHTS, WIDTH, Settings, starting_from
from bench.experiment.trial_runner import TrialRunner
from bench.results.schema import Results

from ..integrations.test_ultralytics import NEEDS_YOLO
from .test_experiment import BENCH, TRAIN, TWO_CORES, prepared, run, search_step, trials, workplace  # noqa: F401

pytestmark = NEEDS_YOLO

LR = "trainer.optimizer.params.lr"


def describe(path, **backbone):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"modules": ["backbone"], "backbone": backbone}), encoding="utf-8-sig")


def models(tmp_path, step, inherited=None):
    return descriptions.models(prepared(tmp_path, fit=step).steps["fit"], inherited or {}, tmp_path, None)


def test_a_folder_beats_a_file_which_beats_a_description(tmp_path):
    describe(tmp_path / "found/desc_10.json", base_channel=8)
    describe(tmp_path / "found/desc_9.json", type="YOLO11n", depth=1)
    describe(tmp_path / "one.json", base_channel=24)
    inline = {"model_desc": {"backbone": {"base_channel": 32}}}
    both = inline | {"model_desc_file": "one.json"}
    folder = {"pipe_step": {"type": "FullyTrainPipeStep", "models_folder": "found"}}
    assert models(tmp_path, TRAIN | {"model": inline}, {DEPTH: 2.0}) == {"": {WIDTH: 32}}
    assert models(tmp_path, TRAIN | {"model": both}) == {"": {WIDTH: 24}}
    found = models(tmp_path, folder | {"model": both})
    assert list(found.items()) == [("9", {"model.name": "yolo11n", DEPTH: 1}), ("10", {WIDTH: 8})]


def test_a_model_keeps_what_sets_it_apart_and_takes_what_later_steps_tuned(tmp_path):
    for name, size in (("1", 4), ("2", 8)):
        describe(tmp_path / f"found/desc_{name}.json", base_channel=8)
        nested = {"dataset": {"batch_size": size}, "trainer": {"seed": 7, "optimizer": {"params": {"lr": 0.1}}}}
        (tmp_path / f"found/hps_{name}.json").write_text(json.dumps(nested))
    step = {"pipe_step": {"type": "TrainPipeStep", "models_folder": "found"}}
    found = models(tmp_path, step, {LR: 0.003, "dataset.batch_size": 4, WEIGHTS: "other.pt"})
    assert list(found.values()) == [{WIDTH: 8, LR: 0.003, "trainer.seed": 7, "dataset.batch_size": n} for n in (4, 8)]


def test_another_architecture_inherits_no_weights():
    before = {WEIGHTS: "a.pt", WIDTH: 8}
    assert starting_from(before, {WIDTH: 8}) == before
    assert starting_from(before, {}, [DEPTH]) == {WIDTH: 8}
    assert starting_from(before, {"model.name": "yolo11n"}) == {"model.name": "yolo11n"}


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ({"pipe_step": {"type": "TrainPipeStep", "models_folder": "photos"}}, "models_folder: photos must hold from 1"),
        (
            {"pipe_step": {"type": "TrainPipeStep", "models_folder": "{local_base_path}/output/fnid"}},
            "not the output of an earlier step. Choose from {local_base_path}/output/find/",
        ),
        (
            {"pipe_step": {"type": "TrainPipeStep", "models_folder": "{local_base_path}/output/find/models"}},
            "not the output of an earlier step",
        ),
        (
            {"model": {"model_desc_file": "{local_base_path}/output/find/"}},
            "Choose from {local_base_path}/output/find/desc_ID.json",
        ),
        ({"model": {"model_desc_file": "picky.py"}}, "model_desc_file: picky.py is not JSON"),
        (
            {"model": {"model_desc_file": "zoo.json"}},
            "zoo.json, backbone.type: ResNet is not a YOLO, and Vega.*Choose yolov5",
        ),
        ({"model": {"name": "yolov9t", "model_desc": {"backbone": {"depth": 1}}}}, "yolov9t can't be changed. Choose"),
        ({"model": {"name": "yolov8n"}, "trainer": {"lr_scheduler": {"type": "StepLR"}}}, "needs params.step_size"),
    ],
)
def test_a_bad_description_is_refused_before_the_first_step(tmp_path, step, message):
    describe(tmp_path / "zoo.json", type="ResNet")
    find = search_step() | {"dataset": {}, "model": {"name": "none"}}
    with pytest.raises(ValueError, match=rf"e.yml, line \d+, fit.*{message}"):
        prepared(tmp_path, find=find, fit=TRAIN | step)


def test_a_description_may_come_from_an_earlier_step(tmp_path):
    file = "{local_base_path}/output/find/desc_1.json"
    find = search_step() | {"dataset": {}, "model": {}}
    step = prepared(tmp_path, find=find, fit=TRAIN | {"model": {"model_desc_file": file}}).steps["fit"]
    describe(tmp_path / "output/find/desc_1.json", base_channel=8)
    assert descriptions.models(step, {}, tmp_path, None) == {"": {WIDTH: 8}}


def test_boss_decides_how_often_the_rows_of_a_comparison_are_timed(tmp_path):
    step = BENCH | {key: search_step()[key] for key in ("dataset", "model")}
    step["loaders"] = [{"loader": "threads", "batch_size": 2}, {"loader": "baseline", "batch_size": 4}]
    step["search_algorithm"] = {"type": "BossHpo", "policy": {"total_epochs": 6, "max_epochs": 4}}
    best, folder = run(tmp_path, find=step)
    assert [trial["outcome"] for trial in trials(folder)] == ["finished"] * 6
    rows = {(trial["dataset.loader"], int(trial["dataset.batch_size"])) for trial in trials(folder)}
    assert (best["dataset.loader"], best["dataset.batch_size"]) in rows == {("threads", 2), ("baseline", 4)}


@TWO_CORES
@pytest.mark.slow
@pytest.mark.timeout(400)
def test_the_architectures_of_a_search_are_trained_at_once_and_none_twice(tmp_path, monkeypatch):
    nas = search_step(WIDTH, (4, 8, 32), objectives="params") | {"model": {"name": "yolov8n", "size": 64}}
    nas["dataset"] = {"data_path": str(synthetic.ensure(5, tmp_path).yaml), "batch_size": 2, "images": 4}
    nas["search_algorithm"] = {"type": "BackboneNas", "objective_keys": "params", "keep": 3}
    general = {"quota": "params < 3000", "parallel_fully_train": True}
    experiment = prepared(tmp_path, general, nas=nas, fit=TRAIN)
    folder, real, started = pipeline.new_folder(experiment), TrialRunner.epochs, []

    def epochs(self, sample, worker, deadline):
        started.append((sample[WIDTH], self.allocation.cpus))
        if sample[WIDTH] == 8 and len(started) <= 2:
            raise ValueError("the disk was full.")
        return real(self, sample, worker, deadline)

    monkeypatch.setattr(TrialRunner, "epochs", epochs)
    with pytest.raises(ValueError, match=r"Step fit: model \d: the disk was full"):
        pipeline.run(experiment, folder)
    assert not set(started[0][1]) & set(started[1][1])
    pipeline.run(experiment, folder)
    assert sorted(width for width, _ in started) == [4, 8, 8]
    for trial in trials(folder, "nas"):
        weights = torch.load(folder / f"output/fit/model_{trial['worker_id']}.pt", weights_only=False)
        assert weights["model"].model[1].conv.out_channels == 2 * int(trial[WIDTH])
        assert Results.load(folder / f"output/fit/report_{trial['worker_id']}").encoder.label.endswith(trial[WIDTH])


FOLDER = {"pipe_step": {"type": "TrainPipeStep", "models_folder": "found"}}


def test_no_model_of_a_mixed_folder_inherits_the_weights_of_another(tmp_path):
    for name in ("yolov8n", "yolo11n"):
        describe(tmp_path / f"found/desc_{name}.json", type=name)
        (tmp_path / f"found/hps_{name}.json").write_text(json.dumps({"model.name": name}))
    found = models(tmp_path, FOLDER, {"model.name": "yolo11n", WEIGHTS: "yolo11n.pt"})
    assert found == {name: {"model.name": name} for name in ("yolov8n", "yolo11n")}


def test_one_file_of_weights_cannot_stand_for_two_models(tmp_path):
    (tmp_path / "w.pt").touch()
    for name in ("yolov8n", "yolov8s"):
        describe(tmp_path / f"found/desc_{name}.json", type=name)
    with pytest.raises(ValueError, match=r"line \d+, fit.model.pretrained_model_file: w.pt can't be both yolov8n and"):
        prepared(tmp_path, fit=FOLDER | {"model": {"pretrained_model_file": "w.pt"}})


@pytest.mark.parametrize(("name", "trained"), [("yolov8n-c24", ("yolov8n-c24", "w.pt")), ("yolov8n", ("w.pt", None))])
def test_a_width_in_the_name_wins_over_the_layout_of_the_weights(tmp_path, name, trained):
    (tmp_path / "w.pt").touch()
    settings = training.train_settings(Settings.of({"model.name": name, WEIGHTS: "w.pt"}), Allocation("cpu", (0,)))
    assert (settings.encoder, settings.weights) == trained


def test_a_depth_in_the_step_fills_in_a_description_that_has_none(tmp_path):
    step = {"model": {"model_desc": {"backbone": {"base_channel": 8}}}, "network": {"backbone": {"depth": 1}}}
    assert models(tmp_path, TRAIN | step) == {"": {DEPTH: 1, WIDTH: 8}}


def test_no_file_of_a_folder_is_passed_over_for_its_name(tmp_path):
    describe(tmp_path / "found/DESC_1.JSON", base_channel=8)
    describe(tmp_path / "found/desc_1 (copy).json", base_channel=24)
    (tmp_path / "found/HPS_1.JSON").write_text(json.dumps({LR: 0.1}))
    assert models(tmp_path, FOLDER) == {"1": {WIDTH: 8, LR: 0.1}, "1 (copy)": {WIDTH: 24}}


@pytest.mark.parametrize(("evaluator", "width"), [({}, 8), ({"host_evaluator": {"metric": {"type": "mAP"}}}, 24)])
def test_the_trainers_metric_chooses_unless_the_evaluator_names_one(tmp_path, monkeypatch, evaluator, width):
    def epochs(self, sample, worker, deadline):
        yield {"mAP": sample[WIDTH] / 100, "mAP50": 1 / sample[WIDTH]}

    for each in (8, 24):
        describe(tmp_path / f"found/desc_{each}.json", base_channel=each)
    monkeypatch.setattr(TrialRunner, "epochs", epochs)
    monkeypatch.setattr(TrialRunner, "foresee", lambda *_: {})
    monkeypatch.setattr(Results, "load", lambda _: SimpleNamespace(notes=[]))
    monkeypatch.setattr("bench.reports.write", lambda *_: None)
    step = {"trainer": {"metric": {"type": "mAP50"}}, "evaluator": {"type": "Evaluator", **evaluator}}
    assert run(tmp_path, fit=FOLDER | step)[0][WIDTH] == width


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (TRAIN | {"trainer": {"lr_scheduler": {"params": {"milestones": [1]}}}}, "params.milestones: milestones"),
        (search_step("trainer.lr_scheduler.params.gamma", [0.1, 0.5]), "search_space: gamma"),
    ],
)
def test_a_parameter_that_the_schedule_would_ignore_is_refused(tmp_path, step, message):
    with pytest.raises(ValueError, match=rf"line \d+, fit.*{message} has no effect on LinearLR. Choose from .*StepLR"):
        prepared(tmp_path, fit=step | {"dataset": {}, "model": {}})


def test_a_search_says_what_it_could_not_do_and_leaves_only_its_choices(tmp_path, monkeypatch):
    def turn(self, sample, worker, deadline, order):
        yield {"mAP": worker / 100}

    monkeypatch.setattr(TrialRunner, "turn", turn)
    (tmp_path / "w.pt").touch()
    step = search_step("model.name", ["yolov8n", "yolov8s"]) | {"dataset": {}}
    step["model"] = {"pretrained_model_file": "w.pt"}
    step["search_algorithm"] = {"type": "BackboneNas", "objective_keys": "mAP", "keep": 3}
    with pytest.raises(ValueError, match=r"find.model.pretrained_model_file: .* would train the same model"):
        prepared(tmp_path, find=step)
    checks.check(experiment := schema.load(tmp_path / "e.yml"), resumed=True)
    output = (folder := pipeline.new_folder(experiment)) / "output/find"
    describe(output / "desc_9.json", base_channel=8)
    pipeline.run(experiment, folder)
    assert sorted(path.name for path in output.glob("desc_*")) == ["desc_1.json", "desc_2.json"]
    report = (output / "report.html").read_text(encoding="utf-8")
    assert "keep is 3, but only 2" in report and "trained the same model" in report


def test_a_run_from_the_first_release_goes_on_ignoring_shuffle_false(tmp_path, monkeypatch):
    seen = []
    monkeypatch.setattr(train_step, "run", lambda stage, models: seen.append(stage.fixed) or {})
    plain, unshuffled = (prepared(tmp_path, fit=TRAIN | {"dataset": each}) for each in ({}, {"shuffle": False}))
    pipeline.run(plain, folder := pipeline.new_folder(plain))
    (folder / "output/fit/best.json").unlink()
    with pytest.raises(ValueError, match="differs in step fit"):
        pipeline.run(unshuffled, folder)
    record = json.loads((folder / pipeline.RECORD).read_text())
    del record["revision"]  # what 41fe4f8 wrote for either file
    (folder / pipeline.RECORD).write_text(json.dumps(record))
    pipeline.run(unshuffled, folder)
    pipeline.run(unshuffled, pipeline.new_folder(unshuffled))
    assert seen == [{}, {}, {"dataset.shuffle": False}]
