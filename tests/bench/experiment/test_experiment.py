"""Whole experiments, on a few small pictures and with no encoder or a stand-in for one."""

import csv
import json
import multiprocessing
import os
import time
from dataclasses import replace
from types import SimpleNamespace

import psutil
import pytest
import torch
import yaml
from PIL import Image

from bench.experiment import allocation, checks, pipeline, schema
from bench.experiment.subprocesses import _serve, run_in_processes
from bench.experiment.trial_runner import Job, TrialRunner
from bench.results.schema import Results
from bench.search.trial import TrialFailed

from ..integrations.test_ultralytics import NEEDS_YOLO

TWO_CORES = pytest.mark.skipif(
    not hasattr(os, "sched_getaffinity") or allocation.usable_cpus() < 2, reason="needs Linux and two cores"
)
MODELS = """
import os, signal, time, torch

class Picky(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv2d(3, 1000, 1, bias=False)

    def forward(self, images):
        with open("cores.txt", "a") as file:
            print(os.getpid(), *os.sched_getaffinity(0), file=file)
        if len(images) == 5:
            os.kill(os.getpid(), signal.SIGKILL)  # as the kernel does when memory runs out
        if len(images) == 7:
            time.sleep(600)
        return self.conv(images)
"""


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "picky.py").write_text(MODELS)
    (tmp_path / "photos").mkdir()
    for number in range(8):
        Image.new("RGB", (40, 30), (number * 30, 90, 0)).save(tmp_path / "photos" / f"{number}.jpg")


def search_step(key="dataset.batch_size", values=(2, 4), samples=3, model="none", objectives="throughput"):
    return {
        "pipe_step": {"type": "SearchPipeStep"},
        "dataset": {"data_path": "photos", "images": 8},
        "model": {"name": model, "size": 16},
        "trainer": {"epochs": 1},
        "search_algorithm": {"type": "RandomSearch", "objective_keys": objectives, "policy": {"num_sample": samples}},
        "search_space": {"hyperparameters": [{"key": key, "type": "CATEGORY", "range": list(values)}]},
    }


def prepared(tmp_path, general=None, **sections):
    content = {"general": {"device_category": "CPU", **(general or {})}, "pipeline": list(sections), **sections}
    (tmp_path / "e.yml").write_text(yaml.safe_dump(content))
    experiment = schema.load(tmp_path / "e.yml")
    checks.check(experiment)
    return experiment


def run(tmp_path, general=None, **sections):
    experiment = prepared(tmp_path, general, **sections)
    folder = pipeline.new_folder(experiment)
    return pipeline.run(experiment, folder), folder


def trials(folder, step="find"):
    with (folder / "output" / step / "trials.csv").open() as file:
        return list(csv.DictReader(file))


def test_a_step_starts_from_the_best_of_the_one_before(tmp_path):
    rows = [{"loader": "threads"}, {"loader": "baseline", "batch_size": 3, "title": "<b>usual</b>"}]
    compare = {"pipe_step": {"type": "BenchPipeStep"}, "loaders": rows, "repeats": 1}
    _, folder = run(tmp_path, find=search_step(), compare=compare)

    best = max(trials(folder), key=lambda trial: float(trial["throughput"]))
    results = Results.load(folder / "output" / "compare")
    assert [row.batch_size for row in results.rows] == [int(best["dataset.batch_size"]), 3]
    assert (results.encoder.size, results.data.source) == ((16, 16), "photos")
    assert "unequal batch sizes" in (folder / "output" / "compare" / "report.html").read_text()
    assert "Chart: trials" in (folder / "output" / "find" / "report.html").read_text()
    assert "Raise dataset.images to 16" in (folder / "output" / "find" / "report.html").read_text()
    assert (folder / "output" / "find" / f"hps_{best['worker_id']}.json").is_file()
    assert sorted(path.parent.name for path in folder.glob("workers/find/*/performance.json")) == ["1", "2", "3"]


def test_a_trial_that_is_killed_or_outlasts_the_timeout_fails_alone(tmp_path):
    experiment = prepared(tmp_path, find=search_step(model="picky:Picky"))
    paths = tuple(map(str, (tmp_path / "photos").iterdir()))
    fixed = experiment.steps["find"].flat()
    job = Job(fixed=fixed, trains=False, wanted=set(), timeout=60, folder=tmp_path, paths=paths)
    worker = TrialRunner(job, allocation.Allocation("cpu", (0,)))
    with pytest.raises(TrialFailed, match="memory runs out"):
        next(worker.epochs({"dataset.batch_size": 5}, 1, float("inf")))
    assert next(worker.epochs({"dataset.batch_size": 4}, 2, float("inf")))["throughput"] > 0
    worker.job = replace(job, timeout=0.3)
    with pytest.raises(TrialFailed, match="ran out of time"):
        next(worker.epochs({"dataset.batch_size": 7}, 3, float("inf")))
    assert not any(
        psutil.pid_exists(int(line.split()[0])) for line in (tmp_path / "cores.txt").read_text().splitlines()
    )


def test_the_quota_is_checked_on_the_real_model_before_a_trial(tmp_path):
    step = search_step("model.size", (16, 64), model="picky:Picky", objectives=["throughput", "memory"], samples=2)
    _, folder = run(tmp_path, {"quota": "flops < 0.01 and params in [3, 3]"}, find=step)
    assert [(trial["model.size"], trial["outcome"]) for trial in trials(folder)] == [("16", "finished")] * 2
    assert float(trials(folder)[0]["flops"]) == pytest.approx(2 * 3 * 1000 * 16 * 16 / 1e9)
    assert "Rejected model.size=64: flops is 0.024576" in (folder / "logs" / "pipeline.log").read_text()


@TWO_CORES
def test_parallel_trials_share_no_core(tmp_path):
    general = {"parallel_search": True, "devices_per_trainer": int(allocation.usable_cpus()) // 2}
    _, folder = run(tmp_path, general, find=search_step(model="picky:Picky"))
    seen = {tuple(line.split()[1:]) for line in (tmp_path / "cores.txt").read_text().splitlines()}
    first, second, *_ = seen
    assert not set(first) & set(second)
    assert [trial["outcome"] for trial in trials(folder)] == ["finished"] * 3


def test_parallel_trials_share_no_accelerator(monkeypatch):
    monkeypatch.setattr(allocation.devices, "resolve", lambda name: torch.device(name))
    monkeypatch.setattr(allocation.devices, "count", lambda kind: 5)
    monkeypatch.setattr(allocation, "usable_cpus", lambda: 7.5)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(9000, 9016)), raising=False)
    split = allocation.allocate(schema.General(device_category="GPU", devices_per_trainer=2), parallel=True)
    assert split == [
        allocation.Allocation("cuda", (0, 1), (9000, 9001, 9002)),
        allocation.Allocation("cuda", (2, 3), (9003, 9004, 9005)),
    ]


def test_a_model_has_one_latency_whichever_device_tries_it(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "bench.experiment.trial_runner.run_in_processes", lambda _, __, given, *rest: [{"latency": given.indices[0]}]
    )
    job = Job(fixed={"model.name": "none"}, trains=False, wanted={"latency"}, timeout=60, folder=tmp_path)
    first, second = (TrialRunner(job, allocation.Allocation("cpu", (index,))) for index in (3, 8))
    assert first.foresee({}, float("inf")) == second.foresee({}, float("inf")) == {"latency": 3}
    assert second.foresee({"model.size": 32}, float("inf")) == {"latency": 8}


def test_work_in_its_own_process_starts_on_its_allocated_device(tmp_path, monkeypatch):
    calls, pipe = [], SimpleNamespace(send=lambda reply: None)
    monkeypatch.setattr("bench.system.processes.become_ordinary", lambda cpus: None)
    monkeypatch.setattr(allocation.devices, "count", lambda kind: 4)
    monkeypatch.setattr(torch.cuda, "set_device", calls.append)
    with monkeypatch.context() as patch:
        patch.setattr(os, "dup2", lambda *descriptors: None)
        _serve(
            lambda send: calls.append("work"), (), pipe, 1, {}, allocation.Allocation("cuda", (2, 3)), tmp_path / "log"
        )
    assert calls == [torch.device("cuda:3"), "work"]


def test_work_in_its_own_process_is_ended_at_the_deadline(tmp_path):
    (tmp_path / "stuck.py").write_text("import time\ndef work(send):\n    time.sleep(600)")
    import stuck

    before = set(multiprocessing.active_children())
    with pytest.raises(TrialFailed, match="ran out of time"):
        list(
            run_in_processes(
                stuck.work, (), allocation.Allocation("cpu", (0,)), tmp_path / "log", time.monotonic() + 0.3
            )
        )
    assert not set(multiprocessing.active_children()) - before


def test_a_run_resumes_where_it_was_interrupted_and_only_with_the_same_steps(tmp_path, monkeypatch):
    experiment = prepared(tmp_path, early=search_step(samples=1), find=search_step())
    folder, real, started = pipeline.new_folder(experiment), TrialRunner.epochs, []

    def epochs(self, sample, worker, deadline):
        started.append((self.job.folder.name, worker))
        if started[-1] == ("find", 2):
            raise KeyboardInterrupt
        return real(self, sample, worker, deadline)

    monkeypatch.setattr(TrialRunner, "epochs", epochs)
    with pytest.raises(KeyboardInterrupt):
        pipeline.run(experiment, folder)
    assert [trial["outcome"] for trial in trials(folder)] == ["finished", "interrupted"]
    with pytest.raises(ValueError, match="differs in step find"):
        pipeline.run(prepared(tmp_path, early=search_step(samples=1), find=search_step(values=[8])), folder)
    pipeline.run(experiment, folder)
    assert started == [("early", 1), ("find", 1), ("find", 2), ("find", 3), ("find", 4)]
    assert pipeline.new_folder(experiment) != pipeline.new_folder(experiment)


TRAIN = {"pipe_step": {"type": "TrainPipeStep"}}
BENCH = {"pipe_step": {"type": "BenchPipeStep"}}
FIT = TRAIN | {"dataset": {"data_path": "set.yaml"}, "model": {"name": "yolov8n", "size": 64}}


@pytest.mark.parametrize(
    ("general", "sections", "message"),
    [
        ({"requires": ["torch", "no-such-thing"]}, {}, r"requires\[1\]: no-such-thing is not installed"),
        ({"requires": ["PIL<1"]}, {}, "it needs PIL<1, and .* is installed"),
        ({"devices_per_trainer": 9999}, {}, "general.devices_per_trainer: is 9999"),
        ({}, {"find": search_step("model.name", ["none", "ofa-tinny"])}, "Unknown encoder 'ofa-tinny'"),
        ({}, {"later": TRAIN}, "later.dataset.data_path: training needs a YOLO data set's yaml"),
        (
            {},
            {"later": TRAIN | {"dataset": {"data_path": "e.yml"}, "model": {"size": 64}}},
            "later: Only a YOLO can be trained, not 'none'",
        ),
        ({}, {"later": TRAIN | {"dataset": {"data_path": "gone.yml"}}}, "gone.yml does not exist"),
        ({}, {"later": BENCH | {"dataset": {"data_path": "empty"}}}, "later.dataset.data_path: .*empty"),
        (
            {},
            {"later": BENCH | {"loaders": [{"loader": "threads"}, {"loader": "feature-cache"}]}},
            r"later.loaders\[1\].loader: feature-cache needs a model other than none",
        ),
        ({}, {"later": FIT}, "later.dataset.data_path: .*the val images are not at"),
        (
            {},
            {"middle": BENCH | {"loaders": [{"loader": "threads"}, {"loader": "nvjpeg"}]}, "later": FIT},
            "later.dataset.loader: training can't use nvjpeg",
        ),
    ],
)
def test_what_would_stop_a_later_step_is_refused_before_the_first(tmp_path, general, sections, message):
    (tmp_path / "empty").mkdir()
    (tmp_path / "set.yaml").write_text("{train: photos, val: gone, names: [cat]}")
    with pytest.raises(ValueError, match=message):
        prepared(tmp_path, general, **{"find": search_step(), **sections})


@NEEDS_YOLO
def test_training_takes_the_settings_and_leaves_weights_and_scores(tmp_path, monkeypatch):
    from bench import synthetic

    step = TRAIN | {
        "dataset": {"data_path": str(synthetic.ensure(5, tmp_path).yaml), "batch_size": 4, "num_workers": 1},
        "model": {"size": 64},
        "trainer": {
            "epochs": 1,
            "optimizer": {"type": "sgd", "params": {"lr": 0.003}},
            "lr_scheduler": {"type": "CosineAnnealingLR"},
        },
    }
    best, folder = run(tmp_path, fit=step)
    used = Results.load(folder / "output" / "fit").settings
    assert (used["optimizer"], used["learning_rate"], used["scheduler"], used["size"]) == ("sgd", 0.003, "cosine", 64)
    assert os.path.getsize(best["model.pretrained_model_file"]) > 10**6
    assert {"mAP", "throughput", "memory"} < json.loads((folder / "output/fit/performance_1.json").read_text()).keys()
