"""Run the steps in order, in a folder that belongs to this run."""

from __future__ import annotations

import logging
import time
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from ..migrations import searches as migrations
from ..output import saved_settings
from ..output.addresses import refuse_as_output
from ..search import folder as stored
from ..search.quota import Quota
from ..search.space import Sample
from ..search.trial import describe
from . import bench_step, descriptions, search_step, train_step
from .schema import Experiment
from .settings import Settings
from .stage import Stage

RECORD = "experiment.json"
BEST = "best.json"  # written last, so it also says that the step is over
# These may change between a run and its resumption.
FREE = {"task", "logger", "timeout", "requires", "parallel_fully_train"}

log = logging.getLogger(__name__)


def new_folder(experiment: Experiment) -> Path:
    """Named as Vega names them, and never one that exists."""
    with experiment.document.at("general", "task", "local_base_path"):
        refuse_as_output(experiment.general.task.local_base_path)
        base = Path(experiment.general.task.local_base_path).expanduser()
        base.mkdir(parents=True, exist_ok=True)
        while True:
            folder = base / datetime.now().strftime("%m%d.%H%M%S.%f")[:-3]
            with suppress(FileExistsError):
                folder.mkdir()
                return folder


def run(experiment: Experiment, folder: Path) -> Sample:
    """Steps that ended in an earlier run in this folder are passed over. Returns the last step's best settings."""
    general, names = experiment.general, list(experiment.steps)
    steps, revision = migrations.experiment(stored.read(folder / RECORD), experiment.steps)
    identity = revision | {f"step {name}": step.model_dump(exclude_unset=True) for name, step in steps.items()}
    identity |= {f"general.{key}": value for key, value in general.model_dump(exclude=FREE).items()}
    deadline = time.monotonic() + 3600 * Quota.parse(general.quota).most("runtime")
    best: Sample = {}
    with (
        stored.held(folder, RECORD, {"pipeline": names, **identity}),
        stored.logging_to(folder / "logs" / "pipeline.log", general.logger.level),
    ):
        log.info("Running in %s", folder)
        for number, (name, step) in enumerate(steps.items()):
            output, workers = folder.absolute() / "output" / name, folder.absolute() / "workers" / name
            if (earlier := stored.read(output / BEST)) is not None:
                log.info("Step %s has already ended", name)
                best = earlier
                continue
            output.mkdir(parents=True, exist_ok=True)
            workers.mkdir(parents=True, exist_ok=True)
            before = names[number - 1] if number and experiment.steps[names[number - 1]].describes else None
            with experiment.document.at(name):
                models = descriptions.models(step, best, folder.absolute(), before)
            fixed, now = next(iter(models.values())), time.monotonic()
            # A search would use all the time that it got, so it leaves an equal share for each later step.
            end = now + (deadline - now) / (len(names) - number) if step.search_algorithm else deadline
            log.info("Step %s, a %s, from %s", name, step.pipe_step.type, describe(fixed) or "the defaults")
            stage = Stage(
                name=name, step=step, general=general, fixed=fixed, output=output, workers=workers, deadline=end
            )
            try:
                if step.search_algorithm:
                    best = search_step.run(stage)
                else:
                    best = train_step.run(stage, models) if step.trains else bench_step.run(stage)
            except ValueError as error:
                raise ValueError(f"Step {name}: {error}") from error
            saved_settings.save(output / "settings.json", Settings.of(best).dataset.arguments)
            stored.write(output / BEST, best)
    return best
