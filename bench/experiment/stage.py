"""A step as it runs, and what the three kinds of step share."""

from __future__ import annotations

import multiprocessing
import shutil
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from loaders.internals import data_yaml

from ..search import folder as stored
from ..search.deadline import alarm
from ..search.quota import Quota
from ..search.space import Sample
from ..search.trial import Figures, Trial
from . import costs, descriptions
from .schema import General, Step
from .settings import Settings
from .trial_runner import Job, TrialRunner


@dataclass(frozen=True, kw_only=True)
class Stage:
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


def in_parallel(work: Callable[[TrialRunner], None], runners: Sequence[TrialRunner], stop: Callable[[], None]) -> None:
    """A thread for each runner. After an error or Ctrl-C, `stop` must keep `work` from starting anything more."""

    def work_and_close(runner: TrialRunner) -> None:
        with closing(runner):
            work(runner)

    with ThreadPoolExecutor(len(runners)) as pool:
        futures = [pool.submit(work_and_close, runner) for runner in runners]
        try:
            for future in wait(futures, return_when=FIRST_EXCEPTION).done:
                future.result()
        except BaseException:
            stop()
            with alarm(0, kill_children):
                wait(futures)
            raise


def kill_children() -> None:
    for process in multiprocessing.active_children():
        process.kill()


def within(quota: Quota, figures: Figures) -> Figures:
    if reason := quota.broken_by(figures):
        raise ValueError(f"it is over the quota: {reason}.")
    return figures


def images(stage: Stage) -> str | None:
    """What the harness takes as data. A YOLO data set becomes a list of its training images."""
    source = Settings.of(stage.fixed).dataset.data_path
    if not source or not data_yaml.is_yaml(source):
        return source
    listed = stage.workers / f"{Path(source).stem}.txt"
    paths = data_yaml.find_images(data_yaml.describe(source).sources("train"))
    listed.write_text("".join(f"{Path(path).absolute()}\n" for path in paths), encoding="utf-8")
    return str(listed)


def select(stage: Stage, trial: Trial, name: str) -> Path:
    """Put a chosen trial's files in `output/`, under Vega's names. Returns the place of its weights, if it trained."""
    settings, weights = stage.fixed | trial.sample, stage.output / f"model_{name}.pt"
    stored.write(stage.output / f"hps_{name}.json", settings)
    stored.write(stage.output / f"performance_{name}.json", trial.figures)
    descriptions.write(stage.output / f"desc_{name}.json", settings)
    for trained in (stage.workers / str(trial.worker)).glob("*.pt"):
        shutil.copyfile(trained, weights)
    return weights
