"""A step that has a `search_algorithm`: run its trials, report them and choose."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from .. import reports
from ..measure import choose_images
from ..reports import Table
from ..search import folder as stored
from ..search import page, pbt
from ..search.backbone_nas import Evolution
from ..search.boss import Boss
from ..search.schedule import Schedule
from ..search.space import Sample, Space
from ..search.trial import Trial, describe
from .allocation import allocate
from .schema import Step
from .settings import DEPTH, FOR_TRAINING, WEIGHTS, WIDTH, Settings
from .stage import Stage, images, in_parallel, select
from .trial_runner import TrialRunner

if TYPE_CHECKING:
    from ..search.study import Search

FEWEST_BATCHES = 4  # with fewer, a timed epoch is mostly the wait for the first


def run(stage: Stage) -> Sample:
    from ..search.scheduled_study import ScheduledSearch
    from ..search.study import Plan, Search

    step, job, settings = stage.step, stage.job, Settings.of(stage.fixed)
    algorithm = step.search_algorithm
    assert algorithm
    space = step.search_space or Space.model_construct(hyperparameters=[])  # a BenchPipeStep lists its candidates
    epochs = algorithm.epochs((settings if step.trains else step).trainer.epochs)
    if schedule := _schedule(step, space, epochs):
        epochs = schedule.epochs
    # A trial is judged after every epoch.
    job, notes = replace(job, fixed=job.fixed | {"trainer.epochs": epochs, "trainer.valid_interval": 1}), []
    if not step.trains:
        chosen = choose_images.choose(*choose_images.find(images(stage)), most=settings.dataset.images, seconds=0)
        job, notes = replace(job, paths=chosen.paths, value_range=chosen.value_range), chosen.notes
    notes += _notes(step, settings)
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
        keep=algorithm.keep,
    )
    found = ScheduledSearch(plan, stage.workers, schedule) if schedule else Search(plan, stage.workers)
    split = allocate(stage.general, parallel=stage.general.parallel_search)
    if len(split) > 1:
        notes.append(f"{len(split)} trials ran at once, each on {split[0].cores} core(s) of its own.")
        if "memory" in job.wanted and not step.trains:
            notes.append("Trials that run at once share torch's pages, so their memory figures are low and vary.")
    try:
        runners = [TrialRunner(job, allocation) for allocation in split]
        in_parallel(lambda runner: found.run(runner, stage.deadline), runners, found.stop)
    finally:
        data = settings.dataset.data_path or "the embedded data set, which is synthetic"
        summary = f"{algorithm.type} on {split[0].kind}; trials {'train on' if step.trains else 'load'} {data}."
        best = found.best
        if algorithm.keep and 0 < len(best) < algorithm.keep:
            notes.append(f"keep is {algorithm.keep}, but only {len(best)} different sample(s) ran to the end.")
        document = page.document(
            stage.name, summary, found.candidates, best, algorithm.objectives, notes + _rejections(found)
        )
        if algorithm.type == "PBTHpo" and best:
            document.details.append(_history(found, best[0]))
        page.write(document, found.trials, stage.output)
    if not best:
        reasons = [*(t.reason for t in found.trials), found.rejection, *found.rejected.values()]
        reason = next(filter(None, reasons), "the quota's runtime was spent")
        raise ValueError(f"no trial finished: {reason.rstrip('.')}. See {stage.output / reports.PAGE}.")
    reports.show_document(document)
    for stale in stage.output.glob("desc_*.json"):  # of a run that was killed here; the next step would train them
        stale.unlink()
    for trial in best:
        select(stage, trial, str(trial.worker))
        if algorithm.type == "PBTHpo":
            rungs = pbt.history(found.trials, trial.worker)
            stored.write(stage.output / f"schedule_{trial.worker}.json", {"rungs": rungs})
    return stage.fixed | best[0].sample


def _schedule(step: Step, space: Space, epochs: int) -> Schedule | None:
    algorithm = step.search_algorithm
    assert algorithm
    if algorithm.type == "BossHpo":
        return Boss(
            algorithm, trains=step.trains, given=() if step.search_space else [row.settings for row in step.loaders]
        )
    if algorithm.type == "PBTHpo":
        return pbt.Population(algorithm, space)
    return Evolution(algorithm, epochs) if algorithm.type == "BackboneNas" else None


def _notes(step: Step, settings: Settings) -> list[str]:
    algorithm, flat, notes = step.search_algorithm, settings.flat(defaults=True), []
    assert algorithm

    def values(key: str) -> list[Any]:
        return step.searched.get(key) or [row.settings.get(key, flat[key]) for row in step.loaders]

    if not step.trains:
        if settings.dataset.images < FEWEST_BATCHES * (largest := max(values("dataset.batch_size"))):
            notes.append(
                f"An epoch of {settings.dataset.images:,} images is too short to judge batches of {largest:,}. "
                f"Raise dataset.images to {FEWEST_BATCHES * largest:,} or more."
            )
        if "pixel-cache" in values("dataset.loader"):
            notes.append("pixel-cache is timed warm, as in a job's later epochs.")
        if unused := [key for key in FOR_TRAINING if key in step.flat()]:
            notes.append(f"Only steps that train use {' and '.join(unused)}.")
    elif "model.name" in step.searched and flat[WEIGHTS] and not any(values(key)[0] for key in (DEPTH, WIDTH)):
        notes.append(f"{flat[WEIGHTS]} brings its own layout, so every value of model.name trained the same model.")
    if algorithm.type in ("AshaHpo", "BohbHpo") and not algorithm.prunes:
        notes.append("With several objectives, no trial is stopped early.")
    if algorithm.type == "BossHpo":
        notes.append(f"A candidate's figures are the means of {'the last third of ' * step.trains}its trials.")
    for name in dict.fromkeys(values("model.name")):
        if name.startswith("simulated:"):
            notes.append(f"{name} only waits like an accelerator, and runs no model.")
    return notes


def _rejections(found: Search) -> list[str]:
    if found.rejection:
        return [f"The search ended early: {found.rejection}."]
    if not found.rejected:
        return []
    sample, reason = next(iter(found.rejected.items()))
    return [f"{len(found.rejected):,} sample(s) were rejected without a trial, such as {sample}: {reason}."]


def _history(found: Search, winner: Trial) -> Table:
    rows = [
        [str(rung["first_epoch"]), str(rung["trial"]), describe(rung["values"])]
        for rung in pbt.history(found.trials, winner.worker)
    ]
    return Table("The winner's schedule", ["From epoch", "Trial", "Values"], rows)
