"""A BenchPipeStep: compare loaders as `run` does."""

from __future__ import annotations

import time
from dataclasses import replace

from .. import reports
from ..measure import harness
from ..measure.build_loader import CACHES, FEATURE_CACHE
from ..measure.cases import case_of
from ..measure.settings import Settings as RunSettings
from ..measure.workload import Case
from ..reports import standings
from ..search.deadline import OUT_OF_TIME, alarm
from ..search.space import Sample
from ..search.timing import figures_of
from .allocation import allocate
from .schema import Compared
from .settings import Settings
from .stage import Stage, images, kill_children, within
from .trial_runner import TrialRunner


def run(stage: Stage) -> Sample:
    (allocation,), settings, job = allocate(stage.general, parallel=False), Settings.of(stage.fixed), stage.job
    within(stage.quota, TrialRunner(job, allocation).foresee({}, stage.deadline))
    rows = [stage.fixed | row.settings for row in stage.step.loaders]
    cases = [_case(row, Settings.of(flat)) for row, flat in zip(stage.step.loaders, rows, strict=True)]
    asked = RunSettings(
        data=images(stage),
        encoder=settings.encoder,
        device=allocation.device,
        repeats=stage.step.repeats,
        images=settings.dataset.images,
    )
    with alarm(min(stage.deadline, time.monotonic() + job.timeout), kill_children) as rang:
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


def _case(row: Compared, settings: Settings) -> Case:
    case = replace(case_of(settings.dataset.arguments), title=row.title)
    if row.loader == FEATURE_CACHE:
        case = replace(case, loader=FEATURE_CACHE)
    return replace(case, cache=row.cache) if case.loader in CACHES else case
