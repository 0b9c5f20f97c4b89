"""Run a step's trials on one allocation. Each has a folder under `workers/`."""

from __future__ import annotations

import time
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from loaders import Preprocess

from .. import encoders
from ..encoders import EncoderSpec
from ..encoders.spec import DEFAULT_SIZE, PRECISIONS
from ..measure.cases import case_of
from ..measure.workload import Workload
from ..results.schema import Results, Window
from ..search import folder as stored
from ..search.limits import Limits
from ..search.schedule import Order
from ..search.space import Sample
from ..search.timing import Timing, figures_of
from ..search.trial import Figures, Unfit
from ..training import TrainSettings
from ..training.settings import Stretch
from . import costs, training
from .allocation import Allocation
from .settings import Settings
from .subprocesses import run_in_processes

LOG = "worker.log"
STATE = "state.ckpt"  # what a later turn goes on from


@dataclass(frozen=True, kw_only=True)
class Job:
    """What the trials of a step share."""

    fixed: Sample
    trains: bool
    wanted: set[str]  # the figures that an objective, the quota or an evaluator asks for
    timeout: float  # seconds
    folder: Path
    paths: tuple[str, ...] = ()  # for trials that don't train
    value_range: tuple[float, float] | None = None  # for those images
    # By model, for all allocations. With a latency from each, noise alone would put a model in the Pareto set twice.
    costs: dict[object, Figures] = field(default_factory=dict)


class TrialRunner:
    def __init__(self, job: Job, allocation: Allocation) -> None:
        self.job, self.allocation = job, allocation
        self._limits = Limits.here()
        self._timing: Timing | None = None

    def foresee(self, sample: Sample, deadline: float) -> Figures:
        settings = Settings.of(self.job.fixed | sample)
        try:
            model_spec = self._model_spec(settings)
        except ValueError as error:  # values that are fine alone, such as a size that this model can't take
            raise Unfit(str(error).rstrip(".")) from None
        if isinstance(model_spec, EncoderSpec):
            pixels = Preprocess(model_spec.size or DEFAULT_SIZE, dtype=PRECISIONS[model_spec.precision])
            if obstacle := self._limits.obstacle(case_of(settings.dataset.arguments, self.allocation.cores), pixels):
                raise Unfit(obstacle)
        if not self.job.wanted & costs.NAMES:
            return {}
        model = settings.model, settings.network
        if model not in self.job.costs:
            allocation, end = self.allocation.alone, min(deadline, time.monotonic() + self.job.timeout)
            (figures,) = run_in_processes(
                costs.measure, (model_spec, allocation.device), allocation, self.job.folder / LOG, end
            )
            self.job.costs.setdefault(model, figures)
        return self.job.costs[model]

    def epochs(self, sample: Sample, worker: int, deadline: float) -> Generator[Figures]:
        return self._run(sample, worker, deadline, None)

    def turn(self, sample: Sample, worker: int, deadline: float, order: Order) -> Generator[Figures]:
        if not order.turn:  # a whole trial, which nothing goes on from
            return self._run(sample, worker, deadline, None)
        own, earlier = (str(self.job.folder / str(number) / STATE) for number in (worker, order.parent))
        stretch = Stretch(order.done, order.epochs, own, earlier if order.parent else None)
        return self._run(sample, worker, deadline, stretch)

    def discard(self, worker: int) -> None:
        folder = self.job.folder / str(worker)
        for file in [folder / STATE, *folder.glob("*.pt")]:
            file.unlink(missing_ok=True)

    def _run(self, sample: Sample, worker: int, deadline: float, stretch: Stretch | None) -> Generator[Figures]:
        settings, folder = Settings.of(self.job.fixed | sample), self.job.folder / str(worker)
        stored.write(folder / "hps.json", settings.flat())
        run = self._train if self.job.trains else self._time
        windows: list[Window] = []
        with closing(run(settings, folder, stretch, min(deadline, time.monotonic() + self.job.timeout))) as epochs:
            for window in epochs:
                windows.append(window)
                figures = figures_of(windows)
                if not self.job.trains and "memory" not in self.job.wanted:
                    figures.pop("memory", None)  # the process has run other trials, and still holds some of theirs
                stored.write(folder / "performance.json", {"epochs": len(windows), **figures})
                yield figures

    def close(self) -> None:
        if self._timing:
            self._timing.close()

    def _model_spec(self, settings: Settings) -> EncoderSpec | TrainSettings:
        encoders.check(settings.encoder)
        return training.train_settings(settings, self.allocation) if self.job.trains else settings.encoder

    def _time(self, settings: Settings, folder: Path, stretch: Stretch | None, deadline: float) -> Generator[Window]:
        workload = Workload(
            self.job.paths,
            settings.encoder,
            self.allocation.device,
            cpus=self.allocation.cpus,
            value_range=self.job.value_range,
        )
        if not self._timing or self._timing.workload != workload or "memory" in self.job.wanted:
            self.close()
            self._timing = Timing(workload)
        case = case_of(settings.dataset.arguments, self.allocation.cores)
        epochs = stretch.epochs if stretch else settings.trainer.epochs
        yield from islice(self._timing.windows(case, settings.dataset.images, deadline), epochs)

    def _train(self, settings: Settings, folder: Path, stretch: Stretch | None, deadline: float) -> Generator[Window]:
        arguments = (training.train_settings(settings, self.allocation, folder, stretch),)
        with closing(run_in_processes(training.run, arguments, self.allocation, folder / LOG, deadline)) as messages:
            for message in messages:
                if isinstance(message, Results):
                    message.save(folder)
                else:
                    yield message
