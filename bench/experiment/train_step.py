"""A TrainPipeStep: train each of its models once, several at a time if `parallel_fully_train` is set."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Mapping
from contextlib import closing
from dataclasses import asdict, replace

from .. import reports
from ..reports import Document, Table
from ..reports.document import figure
from ..results.schema import Results
from ..search import folder as stored
from ..search.algorithm import OBJECTIVES
from ..search.space import Sample
from ..search.trial import Trial, in_words
from .allocation import allocate
from .settings import WEIGHTS, Settings
from .stage import Stage, in_parallel, select, within
from .trial_runner import TrialRunner

RECORD = "trained.json"  # in a worker's folder, once its training has ended

log = logging.getLogger(__name__)


def run(stage: Stage, models: Mapping[str, Sample]) -> Sample:
    """`models` has each one's settings by its id. A single model may have none, and then takes its worker's number."""
    split = allocate(stage.general, parallel=stage.general.parallel_fully_train and len(models) > 1)[: len(models)]
    trainings = _Trainings(stage, models)
    job = replace(stage.job, fixed={})
    in_parallel(trainings.work, [TrialRunner(job, allocation) for allocation in split], trainings.stopped.set)
    trials = {name: trainings.ended[name] for name in models}
    metric = _metric(stage)
    good = {name: trial for name, trial in trials.items() if trial.outcome == "finished"}
    weights = {}
    for name, trial in good.items():
        results = Results.load(stage.workers / str(trial.worker))
        if stage.step.evaluator:
            evaluated = in_words(trial.figures, [metric, "latency", "flops", "params"])
            results.notes.append(f"Evaluated on this host: {evaluated}.")
        folder = stage.output / f"report_{name}" if len(models) > 1 else stage.output
        folder.mkdir(exist_ok=True)
        reports.write(results, folder)
        if len(models) == 1:
            reports.show(results)
        weights[name] = select(replace(stage, fixed={}), trial, name or str(trial.worker))
    best = max(good, key=lambda name: good[name].figures.get(metric, 0), default=None)
    if len(models) > 1:
        _compare(stage, trials, best, metric, len(split))
    for name, trial in trials.items():
        if name not in good:
            raise ValueError(f"model {name}: {trial.reason}" if name else trial.reason)
    assert best is not None
    return models[best] | {WEIGHTS: str(weights[best])}


class _Trainings:
    """The models that are left, shared among threads."""

    def __init__(self, stage: Stage, models: Mapping[str, Sample]) -> None:
        self.ended: dict[str, Trial] = {}
        self.stopped = threading.Event()
        self._stage, self._lock = stage, threading.Lock()
        for path in stage.workers.glob(f"*/{RECORD}"):
            record = stored.read(path) or {}
            trial = Trial(**record["trial"])
            if models.get(record["id"]) == trial.sample:
                log.info("%s has already been trained", _title(record["id"]))
                self.ended[record["id"]] = trial
        self._left = [(name, settings) for name, settings in models.items() if name not in self.ended]
        # An interrupted attempt keeps its folder.
        self._number = max((int(path.name) for path in stage.workers.iterdir() if path.name.isdecimal()), default=0)

    def work(self, runner: TrialRunner) -> None:
        while True:
            with self._lock:
                if not self._left or self.stopped.is_set():
                    return
                self._number += 1
                (name, settings), worker = self._left.pop(0), self._number
            try:
                self.ended[name] = trial = self._train(runner, name, settings, worker)
            except ValueError as error:  # the other models are still worth training
                self.ended[name] = Trial(worker, settings, "failed", reason=str(error))
            else:
                stored.write(self._stage.workers / str(worker) / RECORD, {"id": name, "trial": asdict(trial)})

    def _train(self, runner: TrialRunner, name: str, settings: Sample, worker: int) -> Trial:
        stage, epochs, started = self._stage, Settings.of(settings).trainer.epochs, time.monotonic()
        figures = within(stage.quota, runner.foresee(settings, stage.deadline))
        with closing(runner.epochs(settings, worker, stage.deadline)) as trained:
            for epoch, latest in enumerate(trained, 1):
                figures = within(stage.quota, figures | latest)
                words = in_words(latest, ("throughput", "mAP50", "mAP"))
                log.info("%s, epoch %d of %d: %s", _title(name), epoch, epochs, words)
        return Trial(worker, settings, "finished", epochs, time.monotonic() - started, figures)


def _metric(stage: Stage) -> str:
    evaluator = stage.step.evaluator
    if evaluator and "metric" in evaluator.host_evaluator.model_fields_set:
        return evaluator.host_evaluator.metric.type
    return Settings.of(stage.fixed).trainer.metric.type


def _title(name: str) -> str:
    return f"Model {name}" if name else "The model"


def _compare(stage: Stage, trials: Mapping[str, Trial], best: str | None, metric: str, at_once: int) -> None:
    names = [name for name in OBJECTIVES if any(name in trial.figures for trial in trials.values())]
    rows = [
        [name, Settings.of(t.sample).encoder.name, *(figure(t.figures.get(each)) for each in names), t.outcome]
        for name, t in trials.items()
    ]
    header = ["Model", "Architecture", *(OBJECTIVES[name].heading for name in names), "Outcome"]
    table = Table(
        "Models",
        header,
        rows,
        "Each has a report of its own, in report_ID.",
        None if best is None else list(trials).index(best),
    )
    verdict = [] if best is None else [f"Best: model {best}, {in_words(trials[best].figures, [metric])}."]
    if len({trial.figures.get(metric) for trial in trials.values()}) == 1 and best is not None:
        verdict.append("All the models scored the same, so this choice says nothing. Give them more epochs.")
    notes = [f"Model {name}: {trial.reason}" for name, trial in trials.items() if trial.reason]
    notes += [f"{at_once} models trained at once, each on devices and cores of its own."] * (at_once > 1)
    document = Document(stage.name, f"{len(trials)} models, each trained once.", table, verdict, notes=notes)
    reports.write_document(document, stage.output)
    reports.show_document(document)
