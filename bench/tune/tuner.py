"""`tune`: size the search to the machine, search, race the finalists, and time the winner beside the defaults.

The last step uses new epochs only. The best of many noisy trials is partly the luckiest, so its own figure flatters it.
"""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, field
from itertools import islice
from pathlib import Path
from statistics import median

import torch

from loaders import Preprocess
from loaders.internals import STRATEGIES, default_workers, devices

from ..encoders import user
from ..measure import choose_images
from ..measure.build_loader import CACHES, decoder_of
from ..measure.cases import GPU_DECODERS, USUAL_BATCH, case_of, checked
from ..measure.settings import Settings
from ..measure.workload import Workload
from ..migrations import searches as migrations
from ..results import statistics
from ..results.schema import RecipeFacts, Window
from ..search import folder as stored
from ..search.algorithm import Algorithm
from ..search.limits import Limits
from ..search.space import Sample, Space
from ..search.study import FILE_NAME, Plan, Search
from ..search.timing import Timing, figures_of
from ..search.trial import Figures, Trial, TrialFailed, Unfit, describe

RECORD, SIZING = "tune.json", "sizing.json"
BATCH_SIZES = (8, 16, 32, 64, 128, 256)
DEPTHS = (1, 2, 4)
EPOCHS = 3
EPOCH_SHARE = 1 / 160  # of the budget
SLOW_SHARE = 1 / 40  # an encoder that needs this much for two batches gets trials of one epoch
LONGEST_EPOCH = 3.0  # seconds
MOST_SLOWDOWN = 4  # workers that could decode only this many times slower than the defaults run are not tried
FINALISTS, RACE_ROUNDS, FINAL_ROUNDS = 3, 3, 7
SEARCH_SHARE = 0.4  # the least that the search gets of the time left after sizing
FEW_TRIALS, MOST_TRIALS = 8, 500

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Sizing:
    """Stored, because a resumed search must have the same space and the same epochs."""

    rate: float  # of the defaults, roughly
    batch_sizes: list[int]
    images: int  # in every epoch
    epochs: int  # of a trial that isn't stopped early
    decoding: dict[str, float]  # images a second on one core, by decoder
    distinct: int


@dataclass
class Tuned:
    defaults: Sample
    winner: Sample  # keyword arguments for `create`
    preprocess: Preprocess
    device: str
    about: str
    notes: list[str]
    augment: bool = False
    recipe: RecipeFacts | None = None
    trials: list[Trial] = field(default_factory=list)
    rounds: list[list[Window]] = field(default_factory=lambda: [[], []])  # the last step's: the winner's, the defaults'

    @property
    def ratio(self) -> statistics.Ratio | None:
        return statistics.paired(*self.rounds)

    @property
    def chosen(self) -> Sample:
        """The winner, unless it lost when it was timed again."""
        return self.winner if self.fails(self.defaults) or (self.ratio and self.ratio.value > 1) else self.defaults

    def fails(self, settings: Sample) -> bool:
        """Whether no trial with these settings got through an epoch; they may have been too large to try at all."""
        return not any(trial.sample == settings and trial.figures for trial in self.trials)


def tune(
    settings: Settings, folder: Path, deadline: float, batch_size: int | None = None, names: Sequence[str] | None = None
) -> Tuned:
    """End at about `deadline`, on `time.monotonic()`'s clock. Trials that are already in `folder` count.

    `names` are the loaders to search among. The first of them is then the one of the defaults.
    """
    budget, device = deadline - time.monotonic(), devices.resolve(settings.device)
    names = names and list(dict.fromkeys(_checked(name, settings, device) for name in names))
    paths, data = choose_images.find(settings.data)
    cores = default_workers()
    defaults = _defaults(names[0] if names else "threads", batch_size or USUAL_BATCH)
    identity = {
        "data": [settings.data and choose_images.identity(settings.data), data.found],
        "encoder": asdict(settings.encoder),
        "device": str(device),
        "cores": cores,
        "batch size": batch_size,
        "augment": settings.augment,
        "recipe": settings.recipe,
        "loaders": names,
    }
    resumed = (folder / FILE_NAME).exists()
    with stored.held(folder, RECORD, identity, resumed=resumed), stored.logging_to(folder / "tune.log"):
        earlier = stored.read(folder / SIZING) if resumed else None
        chosen = choose_images.choose(paths, data, most=(earlier or {}).get("distinct"), seconds=min(budget / 120, 2))
        workload = Workload(
            chosen.paths,
            settings.encoder,
            str(device),
            augment=settings.augment,
            recipe=settings.recipe,
            value_range=chosen.value_range,
        )
        with closing(Timing(workload)) as timing:
            with timing.until(math.inf) as process:
                described = process.describe()
            if earlier:
                sizing = Sizing(**migrations.sizing(earlier))
            else:
                sizing = _size(timing, defaults, budget, fixed=bool(batch_size))
            stored.write(folder / SIZING, asdict(sizing))
            about = (
                f"{described.facts.label} on {device}, {cores} core(s); {len(chosen.paths):,} images of "
                f"{data.source}{', which is synthetic' if data.synthetic else ''}, in epochs of {sizing.images:,}."
            )
            about += f" With {described.recipe}." if described.recipe else ""
            notes = chosen.notes + described.notes
            tuned = Tuned(defaults, defaults, described.preprocess, str(device), about, notes, settings.augment)
            tuned.recipe = described.recipe
            log.info("%s", about)
            _Tuner(timing, sizing, tuned, deadline).run(folder, names)
    return tuned


def _checked(name: str, settings: Settings, device: torch.device) -> str:
    tunable = [each for each in STRATEGIES if each not in CACHES]
    if name.lower() not in tunable and not user.is_reference(name):
        raise ValueError(f"tune cannot search {name!r}. Choose from {', '.join(tunable)} or package.module:factory.")
    return checked(name, settings, device)


def _defaults(name: str, batch_size: int) -> Sample:
    workers = {} if name == "baseline" else {"num_workers": default_workers()}
    return {"name": name, "batch_size": batch_size, **workers, **({"prefetch_factor": 2} if _has_depth(name) else {})}


def _has_depth(name: str) -> bool:
    """A user's factory is given no prefetch_factor."""
    return name in STRATEGIES and name != "baseline"


def _size(timing: Timing, defaults: Sample, budget: float, *, fixed: bool) -> Sizing:
    case, distinct = case_of(defaults), len(timing.workload.paths)
    with timing.until(math.inf) as process:
        decoding = {name: 1 / sum(stages.values()) for name, stages in process.stages().items()}
    rate = decoding[decoder_of(case) or "native"] * max(1, case.num_workers)
    if timing.workload.encoder.name != "none":
        rate = min(rate, timing.encoder_rate(case.batch_size, math.inf))
    wanted = rate * min(budget * EPOCH_SHARE, LONGEST_EPOCH)
    sizes = [case.batch_size] if fixed else [size for size in BATCH_SIZES if size <= max(USUAL_BATCH, wanted / 3)]
    images = max(2, round(wanted / sizes[-1])) * sizes[-1]
    return Sizing(rate, sizes, images, EPOCHS if images / rate < budget * SLOW_SHARE else 1, decoding, distinct)


def space(
    batch_sizes: Sequence[int], device: str, *, recipe: bool = False, given: Sequence[str] | None = None
) -> Space:
    """Caches are left out: they trade disk for time, which is the user's choice to make."""
    kind, cores = device.partition(":")[0], default_workers()
    names = [name for name in STRATEGIES if name not in CACHES and GPU_DECODERS.get(name, kind) == kind]
    names = [name for name in names if not (recipe and name in GPU_DECODERS)]  # it would only be `threads` again
    names = list(given or names)
    workers = {2**power for power in range(cores.bit_length())} | {cores, max(1, cores - 1), max(1, cores * 3 // 4)}
    ranges = {"name": names, "batch_size": batch_sizes, "num_workers": sorted(workers), "prefetch_factor": DEPTHS}
    lacking = {
        "num_workers": [name for name in names if name == "baseline"],
        "prefetch_factor": [name for name in names if not _has_depth(name)],
    }
    return Space.model_validate(
        {
            "hyperparameters": [{"key": key, "type": "CATEGORY", "range": values} for key, values in ranges.items()],
            "condition": [
                {"child": child, "parent": "name", "type": "NOT_EQUAL", "range": without}
                for child, without in lacking.items()
                if without
            ],
        }
    )


class _Tuner:
    def __init__(self, timing: Timing, sizing: Sizing, tuned: Tuned, deadline: float) -> None:
        self.timing, self.sizing, self.tuned, self.deadline = timing, sizing, tuned, deadline
        self.limits = Limits.here()
        self.rate = 0.0  # the best seen
        self.loading = sizing.decoding["native"] * default_workers()
        self.turn = sizing.images * (1 / self.loading + 1 / sizing.rate)  # seconds for a warm-up and one epoch

    def run(self, folder: Path, names: Sequence[str] | None) -> None:
        tuned = self.tuned
        searched = space(self.sizing.batch_sizes, tuned.device, recipe=bool(tuned.recipe), given=names)
        others = [name for name in reversed(searched.parameters["name"].values) if name != tuned.defaults["name"]]
        plan = Plan(
            space=searched,
            objectives=["throughput"],
            sampler=Algorithm(type="BohbHpo").sampler,
            pruner=Algorithm(type="AshaHpo").pruner(EPOCHS),  # Hyperband's brackets would each get too few trials
            epochs=self.sizing.epochs,
            samples=MOST_TRIALS,
            first=[tuned.defaults, *(_defaults(name, tuned.defaults["batch_size"]) for name in others)],
        )
        search, left = Search(plan, folder), self.deadline - time.monotonic()
        closing_seconds = 1.1 * (FINALISTS * RACE_ROUNDS + 2 * FINAL_ROUNDS) * self.turn
        search.run(self, time.monotonic() + max(SEARCH_SHARE * left, left - closing_seconds), owed=True)
        tuned.trials = search.trials
        if not search.best:
            reason = next((trial.reason for trial in tuned.trials if trial.reason), search.rejection)
            reason = reason or "the settings drawn need more memory than is free"
            raise ValueError(f"No trial finished: {reason.rstrip('.')}.")
        if len(tuned.trials) < FEW_TRIALS:
            tuned.notes.append(
                f"The budget allowed only {len(tuned.trials)} trial(s). Raise --budget for a real search."
            )
        if self.loading > MOST_SLOWDOWN * self.sizing.rate:
            tuned.notes.append("The encoder is far slower than the loader here, so loader settings change little.")
        self.turn = 2 * search.best[0].seconds / (1 + search.best[0].epochs)
        tuned.winner = self.race(_finalists(tuned.trials))
        if tuned.winner == tuned.defaults:
            tuned.rounds[1:] = self.interleave([tuned.defaults], RACE_ROUNDS, self.deadline)
        else:
            log.info("Timing %s beside the defaults", describe(tuned.winner))
            tuned.rounds = self.interleave([tuned.winner, tuned.defaults], FINAL_ROUNDS, self.deadline)

    def foresee(self, sample: Sample, deadline: float) -> Figures:
        case = case_of(sample)
        if obstacle := self.limits.obstacle(case, self.tuned.preprocess, self.tuned.recipe):
            raise Unfit(obstacle)
        at_best = max(1, case.num_workers) * self.sizing.decoding[decoder_of(case) or "native"]
        if case.loader in STRATEGIES and case.loader not in GPU_DECODERS and at_best * MOST_SLOWDOWN < self.rate:
            raise Unfit(f"its workers can decode only about {at_best:,.0f} images a second")
        return {}

    def epochs(self, sample: Sample, worker: int, deadline: float) -> Generator[Figures]:
        """A trial may outlast the search, since killing it would cost the encoder; only the first, the budget."""
        windows, end = [], self.deadline if self.rate else math.inf
        for window in islice(self.timing.windows(case_of(sample), self.sizing.images, end), self.sizing.epochs):
            windows.append(window)
            self.rate = max(self.rate, window.rate)
            yield {name: value for name, value in figures_of(windows).items() if name != "memory"}  # not its alone

    def race(self, finalists: list[Sample]) -> Sample:
        """With the time that the last step can spare."""
        end = self.deadline - 2 * FINAL_ROUNDS * self.turn
        if len(finalists) == 1 or time.monotonic() + len(finalists) * self.turn > end:
            return finalists[0]
        log.info("Timing the best %d again", len(finalists))
        rates = [median([w.rate for w in each] or [0]) for each in self.interleave(finalists, RACE_ROUNDS, end)]
        return finalists[rates.index(max(rates))]

    def interleave(self, samples: list[Sample], rounds: int, end: float) -> list[list[Window]]:
        """One epoch of each in every round, in an order that turns round. Only rounds that can end in time begin."""
        found: list[list[Window]] = [[] for _ in samples]
        for number in range(rounds):
            started = time.monotonic()
            if started + len(samples) * self.turn > end:
                break
            for settings, windows in list(zip(samples, found, strict=True))[:: -1 if number % 2 else 1]:
                with suppress(TrialFailed):
                    if len(windows) == number and not self.tuned.fails(settings):
                        windows.append(next(self.timing.windows(case_of(settings), self.sizing.images, self.deadline)))
            self.turn = (time.monotonic() - started) / len(samples)
        return found


def _finalists(trials: Sequence[Trial]) -> list[Sample]:
    """Among settings that finished a trial, those with the best median over all their trials."""
    finished = {describe(trial.sample): trial.sample for trial in trials if trial.outcome == "finished"}

    def rate(settings: Sample) -> float:
        return median(trial.figures["throughput"] for trial in trials if trial.sample == settings and trial.figures)

    return sorted(finished.values(), key=rate, reverse=True)[:FINALISTS]
