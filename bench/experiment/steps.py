"""The three kinds of step. Each writes its outputs, and returns the settings that the next step starts from."""

from __future__ import annotations

import logging
import multiprocessing
import shutil
import time
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from loaders import DetectionDataset
from loaders.internals import data_yaml

from .. import reports
from ..measure import choose_images, harness
from ..measure.build_loader import CACHES, FEATURE_CACHE
from ..measure.cases import case_of
from ..measure.settings import Settings as RunSettings
from ..measure.workload import Case
from ..reports import standings
from ..results.schema import Results
from ..search import folder as stored
from ..search import page
from ..search.deadline import OUT_OF_TIME, alarm
from ..search.quota import Quota
from ..search.space import Sample
from ..search.timing import figures_of
from ..search.trial import Figures, Trial, in_words
from . import costs
from .allocation import allocate
from .schema import Compared, General, Step
from .settings import WEIGHTS, Settings
from .trial_runner import Job, TrialRunner

if TYPE_CHECKING:
    from ..search.study import Search

FEWEST_BATCHES = 4  # with fewer, a timed epoch is mostly the wait for the first

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Stage:
    """A step as it runs."""

    name: str
    step: Step
    general: General
    fixed: Sample  # the best of the step before, and over that the step's own settings
    output: Path
    workers: Path
    deadline: float

    @property
    def quota(self) -> Quota:
        return Quota.parse(self.general.quota)

    @property
    def job(self) -> Job:
        wanted = self.quota.names | (costs.NAMES if self.step.evaluator else set())
        wanted |= set(self.step.search_algorithm.objectives if self.step.search_algorithm else ())
        timeout = self.general.timeout * 3600
        return Job(fixed=self.fixed, trains=self.step.trains, wanted=wanted, timeout=timeout, folder=self.workers)


def search(stage: Stage) -> Sample:
    from ..search.study import Plan, Search

    step, job, settings = stage.step, stage.job, Settings.of(stage.fixed)
    algorithm, space = step.search_algorithm, step.search_space
    assert algorithm and space
    epochs = algorithm.epochs((settings if step.trains else step).trainer.epochs)
    job, notes = replace(job, fixed=job.fixed | {"trainer.epochs": epochs}), []
    if not step.trains:
        chosen = choose_images.choose(*choose_images.find(_images(stage)), most=settings.dataset.images, seconds=0)
        job, notes = replace(job, paths=chosen.paths), chosen.notes
        largest = max(step.searched.get("dataset.batch_size", [settings.dataset.batch_size]))
        if settings.dataset.images < FEWEST_BATCHES * largest:
            notes.append(
                f"An epoch of {settings.dataset.images:,} images is too short to judge batches of {largest:,}. "
                f"Raise dataset.images to {FEWEST_BATCHES * largest:,} or more."
            )
    if algorithm.type != "RandomSearch" and not algorithm.prunes:
        notes.append("With several objectives, no trial is stopped early.")
    for name in step.searched.get("model.name", [settings.model.name]):
        if name.startswith("simulated:"):
            notes.append(f"{name} only waits like an accelerator, and runs no model.")
    if "pixel-cache" in step.searched.get("dataset.loader", [settings.dataset.loader]) and not step.trains:
        notes.append("pixel-cache is timed warm, as in a job's later epochs.")
    plan = Plan(
        space=space,
        objectives=algorithm.objectives,
        sampler=algorithm.sampler,
        pruner=algorithm.pruner(epochs),
        epochs=epochs,
        samples=algorithm.samples,
        total_epochs=algorithm.total_epochs,
        quota=stage.quota,
        fixed=settings.flat(defaults=True),
    )
    found, split = Search(plan, stage.workers), allocate(stage.general, parallel=stage.general.parallel_search)
    if len(split) > 1:
        notes.append(f"{len(split)} trials ran at once, each on {split[0].cores} core(s) of its own.")
        if "memory" in job.wanted and not step.trains:
            notes.append("Trials that run at once share torch's pages, so their memory figures are low and vary.")
    try:
        _in_parallel(found, [TrialRunner(job, allocation) for allocation in split], stage.deadline)
    finally:
        data = settings.dataset.data_path or "the embedded data set, which is synthetic"
        summary = f"{algorithm.type} on {split[0].kind}; trials {'train on' if step.trains else 'load'} {data}."
        notes += [f"The search ended early: {found.rejection}."] * bool(found.rejection)
        document = page.document(stage.name, summary, found.trials, found.best, algorithm.objectives, notes)
        page.write(document, found.trials, stage.output)
    if not found.best:
        reason = next((t.reason for t in found.trials if t.reason), found.rejection or "the quota's runtime was spent")
        raise ValueError(f"no trial finished: {reason.rstrip('.')}. See {stage.output / reports.PAGE}.")
    reports.show_document(document)
    for trial in found.best:
        _select(stage, trial)
    return stage.fixed | found.best[0].sample


def train(stage: Stage) -> Sample:
    (allocation,) = allocate(stage.general, parallel=False)
    worker, epochs = TrialRunner(stage.job, allocation), Settings.of(stage.fixed).trainer.epochs
    number = 1 + sum(path.is_dir() for path in stage.workers.glob("*"))  # an interrupted attempt is kept
    figures = _within(stage.quota, worker.foresee({}, stage.deadline))
    with closing(worker.epochs({}, number, stage.deadline)) as trained:
        for epoch, latest in enumerate(trained, 1):
            figures = _within(stage.quota, figures | latest)
            log.info("Epoch %d of %d: %s", epoch, epochs, in_words(latest, ("throughput", "mAP50", "mAP")))
    results = Results.load(stage.workers / str(number))
    if stage.step.evaluator:
        metric = stage.step.evaluator.host_evaluator.metric.type
        results.notes.append(f"Evaluated on this host: {in_words(figures, [metric, 'latency', 'flops', 'params'])}.")
    reports.write(results, stage.output)
    reports.show(results)
    weights = _select(stage, Trial(number, {}, "finished", epochs, figures=figures))
    return stage.fixed | {WEIGHTS: str(weights)}


def bench(stage: Stage) -> Sample:
    (allocation,), settings, job = allocate(stage.general, parallel=False), Settings.of(stage.fixed), stage.job
    _within(stage.quota, TrialRunner(job, allocation).foresee({}, stage.deadline))
    rows = [stage.fixed | row.settings for row in stage.step.loaders]
    cases = [_case(row, Settings.of(flat)) for row, flat in zip(stage.step.loaders, rows, strict=True)]
    asked = RunSettings(
        data=_images(stage),
        encoder=settings.model.spec,
        device=allocation.device,
        repeats=stage.step.repeats,
        images=settings.dataset.images,
    )
    with alarm(min(stage.deadline, time.monotonic() + job.timeout), _kill_children) as rang:
        try:
            results = harness.measure(asked, cases)
        finally:
            if rang.is_set():
                raise ValueError(f"{OUT_OF_TIME}.")
    for row in results.rows:
        if row.windows and (reason := stage.quota.broken_by(figures_of(row.windows))):
            row.error = f"over quota: {reason}"
    reports.write(results, stage.output)
    if not results.complete:
        raise KeyboardInterrupt
    reports.show(results)
    if not (leaders := standings.leaders(results)):
        raise ValueError(f"no loader could be used. See {stage.output / reports.PAGE}.")
    return next(flat for flat, case in zip(rows, cases, strict=True) if vars(case).items() <= vars(leaders[0]).items())


RUN = {"SearchPipeStep": search, "TrainPipeStep": train, "BenchPipeStep": bench}


def _in_parallel(found: Search, workers: list[TrialRunner], deadline: float) -> None:
    def work(worker: TrialRunner) -> None:
        with closing(worker):
            found.run(worker, deadline)

    with ThreadPoolExecutor(len(workers)) as pool:
        futures = [pool.submit(work, worker) for worker in workers]
        try:
            for future in wait(futures, return_when=FIRST_EXCEPTION).done:
                future.result()
        except BaseException:
            found.stop()
            with alarm(0, _kill_children):
                wait(futures)
            raise


def _kill_children() -> None:
    for process in multiprocessing.active_children():
        process.kill()


def _within(quota: Quota, figures: Figures) -> Figures:
    if reason := quota.broken_by(figures):
        raise ValueError(f"it is over the quota: {reason}.")
    return figures


def _images(stage: Stage) -> str | None:
    """What the harness takes as data. A YOLO data set becomes a list of its training images."""
    source = Settings.of(stage.fixed).dataset.data_path
    if not source or not data_yaml.is_yaml(source):
        return source
    listed = stage.workers / f"{Path(source).stem}.txt"
    listed.write_text(
        "".join(f"{Path(path).absolute()}\n" for path in DetectionDataset(source).paths), encoding="utf-8"
    )
    return str(listed)


def _case(row: Compared, settings: Settings) -> Case:
    case = replace(case_of(settings.dataset.arguments), title=row.title)
    if row.loader == FEATURE_CACHE:
        case = replace(case, loader=FEATURE_CACHE)
    return replace(case, cache=row.cache) if case.loader in CACHES else case


def _select(stage: Stage, trial: Trial) -> Path:
    """Put a chosen trial's files in `output/`, under Vega's names. Returns the place of its weights, if it trained."""
    settings, weights = stage.fixed | trial.sample, stage.output / f"model_{trial.worker}.pt"
    stored.write(stage.output / f"hps_{trial.worker}.json", settings)
    stored.write(stage.output / f"performance_{trial.worker}.json", trial.figures)
    for trained in (stage.workers / str(trial.worker)).glob("*.pt"):
        shutil.copyfile(trained, weights)
    return weights
