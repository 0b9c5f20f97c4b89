"""Measure cases in interleaved rounds: first each loader alone, then each feeding the encoder."""

from __future__ import annotations

import math
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, timezone
from functools import partial
from random import Random
from typing import TypeVar

import numpy as np

from ..output.progress import Progress
from ..peers.presets import DIFFERENCES
from ..results.combine_ranks import combine
from ..results.schema import Rank, Results, Row, Window
from ..system import machine, nvidia_decoder
from ..system.ranks import Ranks, joined
from . import choose_images
from .build_loader import FEATURE_CACHE, UNDER_FEATURE_CACHE, decoder_of, kind_of
from .row_process import RowError, RowProcess
from .settings import MAX_IMAGES, Settings
from .workload import Case, Workload

T = TypeVar("T")

MOST_PROBES = 20  # rows that are alive at once. Each holds an encoder, and a context on the accelerator
FEWEST_BATCHES = 2
ROUNDS = 5
FEWER_ROUNDS = 3
FEWEST_FEATURES = 4
SLOW_WINDOW = 2.0  # times `seconds`. An encoder that takes longer over the fewest batches gets fewer rounds.
FED_BUDGET = 11.0  # times `seconds`: about the most that a row's windows with a slow encoder take in all
SHORT_EPOCH = 8  # batches
ON_NVJPEG = {"nvjpeg", "dali-gpu"}


def measure(
    settings: Settings,
    cases: Sequence[Case],
    progress: Progress | None = None,
    ranks: Ranks | None = None,
    after_round: Callable[[Results], object] | None = None,
) -> Results:
    """A failed case becomes a row with its reason. After Ctrl-C, the results hold what had been measured."""
    with ExitStack() as stack:
        run = _Run(settings, ranks or stack.enter_context(joined(settings.device)), progress or Progress(), stack)
        run.results.complete, run.after_round = False, after_round
        with suppress(KeyboardInterrupt):
            run.measure(cases)
            run.results.complete = True
        return run.results


def grouped(cases: Sequence[Case]) -> list[list[Case]]:
    """Groups of at most MOST_PROBES. Rows with the same batch size and workers stay together, if they fit in one."""
    if len(cases) <= MOST_PROBES:
        return [list(cases)]
    alike: dict[int, dict[int, list[Case]]] = {}
    for case in cases:
        alike.setdefault(case.batch_size, {}).setdefault(case.num_workers, []).append(case)
    groups: list[list[Case]] = []
    for by_workers in alike.values():
        groups.append([])
        for rows in by_workers.values():
            for part in (rows[at : at + MOST_PROBES] for at in range(0, len(rows), MOST_PROBES)):
                if len(groups[-1]) + len(part) > MOST_PROBES:
                    groups.append([])
                groups[-1] += part
    return groups


@dataclass
class _Entry:
    case: Case
    row: Row
    process: RowProcess
    rate: float = 0.0  # roughly, alone


@dataclass
class _Pace:
    """The rounds of each phase; and by batch size, an epoch's batches and the reference's features, or a failure."""

    alone: int = ROUNDS
    fed: int = ROUNDS
    batches: dict[int, int] = field(default_factory=dict)
    references: dict[int, np.ndarray] = field(default_factory=dict)
    failures: dict[int, str] = field(default_factory=dict)


class _Run:
    def __init__(self, settings: Settings, ranks: Ranks, progress: Progress, stack: ExitStack) -> None:
        self.settings, self.ranks, self.progress = settings, ranks, progress
        self.hosts = ranks.gather(socket.gethostname())
        self.random = Random(0)
        self.after_round: Callable[[Results], object] | None = None
        started = datetime.now(timezone.utc).isoformat(timespec="seconds")
        progress.begin("Choosing the images")
        if ranks.rank:  # rank 0 may have the embedded data set to generate first
            ranks.gather(None)
        paths, data = choose_images.find(settings.data)
        if not ranks.rank:
            ranks.gather(None)
        if settings.cold and data.remote:
            raise ValueError("--cold is for local files, and no page cache holds remote ones. Leave it out.")
        if len(paths) >= ranks.count > 1:
            paths = paths[ranks.rank :: ranks.count]
        chosen = choose_images.choose(paths, data, most=settings.images, seconds=1.5 * settings.seconds)
        self.distinct = min(ranks.gather(len(chosen.paths)))
        chosen.data.used = min(self.distinct * ranks.count, data.found)
        workload = Workload(
            chosen.paths[: self.distinct],
            settings.encoder,
            str(ranks.device),
            augment=settings.augment,
            cold=settings.cold,
            patience=settings.timeout,
            recipe=settings.recipe,
            value_range=chosen.value_range,
        )
        progress.begin(f"Building {settings.encoder.name}")
        self.encoder = stack.enter_context(RowProcess(workload))
        described = self.insist(self.encoder.describe)
        self.workload = replace(workload, preprocess=described.preprocess)
        self.results = Results(
            started=started,
            world_size=ranks.count,
            settings=settings.recorded(),
            machine=machine.describe(ranks.device),
            data=chosen.data,
            encoder=described.facts,
            recipe=described.recipe,
            stages=self.insist(self.encoder.stages),
            notes=list(dict.fromkeys(note for notes in ranks.gather(chosen.notes + described.notes) for note in notes)),
        )

    def measure(self, cases: Sequence[Case]) -> None:
        if ON_NVJPEG & {case.loader for case in cases} and any(
            self.ranks.gather(nvidia_decoder.is_out_of_reach(self.ranks.device))
        ):
            self.note(f"{nvidia_decoder.CAUSE}. {nvidia_decoder.FIX}")
        groups = grouped(cases)
        if len(groups) > 1:
            self.note(
                f"The rows were measured in {len(groups)} groups of at most {MOST_PROBES}, by batch size and then by "
                "workers. Rows of different groups were not interleaved."
            )
        for group in groups:
            with ExitStack() as stack:
                entries = [
                    _Entry(case, self.add_row(case), stack.enter_context(RowProcess(self.workload))) for case in group
                ]
                feeding = [entry for entry in entries if entry.row.kind != "ceiling"]
                pace = _Pace() if self.settings.encoder.name == "none" else self.pace(feeding)
                self.alone(entries, self.settings.repeats or pace.alone)
                if self.settings.encoder.name != "none":
                    self.fed(feeding, pace)

    def add_row(self, case: Case) -> Row:
        row = Row(**vars(case), kind=kind_of(case.loader), decoder=decoder_of(case))
        row.other_recipe = DIFFERENCES.get((case.loader, self.settings.recipe or ""))
        if self.ranks.count > 1:
            row.ranks = [Rank(rank=rank, host=host) for rank, host in enumerate(self.hosts)]
        self.results.rows.append(row)
        return row

    def alone(self, entries: list[_Entry], repeats: int) -> None:
        """A feature cache needs the encoder, so it has its turn with the encoder."""
        entries = [entry for entry in entries if entry.case.loader != FEATURE_CACHE]
        for entry in self.progress.over("Starting the loaders", entries):
            self.start(entry)
        for entry in self.rounds("Loading alone", entries, repeats):
            self.window(entry, fed=False)

    def start(self, entry: _Entry) -> None:
        case, row, process = entry.case, entry.row, entry.process
        first = self.limited(case, max(self.distinct, FEWEST_BATCHES * case.batch_size))
        if warm_ups := self.attempt(entry, partial(process.prepare, case, first)):
            row.first_batch_seconds = max(each.first_batch_seconds for each in warm_ups)
            entry.rate = min(each.rate for each in warm_ups)
        if row.kind != "ceiling":
            row.pixel_distance = _worst(self.attempt(entry, partial(process.pixel_distance, case)))
        # DataLoader gives each worker whole batches, so some would idle for want of one, as they don't in a long epoch.
        turn = case.batch_size * max(1, case.num_workers)
        images = self.settings.images or math.ceil(self.whole_passes(entry.rate, case.batch_size) / turn) * turn
        self.attempt(entry, partial(process.prepare, case, self.limited(case, images)))

    def pace(self, entries: list[_Entry]) -> _Pace:
        """Time the encoder once, to choose the epochs and rounds that keep the run short."""
        pace, settings, longest = _Pace(), self.settings, 0.0
        for size in self.progress.over("Timing the encoder", sorted({entry.case.batch_size for entry in entries})):
            try:
                reference = self.insist(partial(self.encoder.reference_features, size))
                seconds = max(self.ranks.gather(self.insist(partial(self.encoder.encoder_window, size, 1)).seconds))
            except ValueError as error:  # such as a batch too large for the device
                pace.failures[size] = f"the encoder failed: {error}"
                continue
            pace.batches[size] = max(FEWEST_BATCHES, round(settings.seconds / seconds))
            longest = max(longest, pace.batches[size] * seconds)
            # A compiled encoder must be warmed up on a whole batch.
            few = seconds > SLOW_WINDOW * settings.seconds and not settings.encoder.compile
            pace.references[size] = reference[:FEWEST_FEATURES] if few else reference
        if longest > SLOW_WINDOW * settings.seconds:
            pace.alone = FEWER_ROUNDS
            pace.fed = max(1, min(FEWER_ROUNDS, round(FED_BUDGET * settings.seconds / longest)))
        return pace

    def fed(self, entries: list[_Entry], pace: _Pace) -> None:
        references, batches, repeats = pace.references, pace.batches, self.settings.repeats or pace.fed
        for entry in entries:
            entry.row.error = entry.row.error or pace.failures.get(entry.case.batch_size)
        if batches and (fewest := min(batches.values())) < SHORT_EPOCH:
            self.note(
                f"The encoder is slow here, so its epochs are {fewest} batches long and the wait for the first one "
                "weighs more than in a real job. Raise --seconds for longer ones."
            )
        for entry in self.progress.over("Starting the encoders", [entry for entry in entries if not entry.row.error]):
            size = entry.case.batch_size
            if entry.case.loader == FEATURE_CACHE:
                under = replace(entry.case, loader=UNDER_FEATURE_CACHE, cache=None)
                pixels = self.attempt(entry, partial(entry.process.pixel_distance, under))
                entry.row.pixel_distance = _worst(pixels)
            distances = self.attempt(entry, partial(entry.process.feature_distance, entry.case, references[size]))
            entry.row.feature_distance = _worst(distances)
            self.start_fed(entry, batches[size] * size)
        turns: list[int | _Entry] = [*batches, *entries]  # a batch size stands for the encoder alone
        for turn in self.rounds("Feeding the encoder", turns, repeats):
            if isinstance(turn, int):
                self.encoder_window(turn, batches[turn])
            else:
                self.window(turn, fed=True)

    def encoder_window(self, size: int, batches: int) -> None:
        self.ranks.gather(None)
        failure, windows = self.everywhere(partial(self.encoder.encoder_window, size, batches))
        if failure:
            self.note(f"The encoder alone failed at batch {size}: {failure.rstrip('.')}.")
        else:
            self.results.encoder.alone.setdefault(size, []).append(self.total(windows))

    def start_fed(self, entry: _Entry, most: int) -> None:
        """`most` is what the encoder alone takes in one window."""
        case, prepare = entry.case, partial(entry.process.prepare, entry.case, fed=True)
        images = distinct = min(most, self.settings.images or MAX_IMAGES)
        if images > self.distinct and not self.settings.images:
            images = self.whole_passes(min(entry.rate or math.inf, most / self.settings.seconds), case.batch_size)
        warm_ups = self.attempt(entry, partial(prepare, self.limited(case, images), distinct))
        if case.loader == FEATURE_CACHE and warm_ups:
            entry.row.first_batch_seconds = max(each.first_batch_seconds for each in warm_ups)
            if case.cache == "warm":  # it runs no encoder, so it needs a far longer epoch
                rate = min(each.rate for each in warm_ups)
                images = self.settings.images or self.whole_passes(rate, case.batch_size)
                self.attempt(entry, partial(prepare, self.limited(case, images), distinct))
                if distinct < self.distinct:
                    self.note(f"The warm feature cache holds only {distinct} images, since the encoder is slow.")

    def whole_passes(self, rate: float, batch_size: int) -> int:
        """An epoch of about `seconds`, in whole batches. Every row loads the same images, and each equally often."""
        images = self.distinct * max(1, round(rate * self.settings.seconds / self.distinct))
        return max(FEWEST_BATCHES, min(images, MAX_IMAGES) // batch_size) * batch_size

    def limited(self, case: Case, images: int) -> int:
        """An image that came again would no longer be cold."""
        return min(images, self.distinct) if case.cache == "cold" or self.settings.cold else images

    def rounds(self, phase: str, turns: Sequence[T], repeats: int) -> Iterator[T]:
        """A new order in each round, so that no row always follows the same one."""
        order = [turn for _ in range(repeats) for turn in self.random.sample(turns, len(turns))]
        for done, turn in enumerate(self.progress.over(phase, order), 1):
            yield turn
            if self.after_round and done % len(turns) == 0:
                self.after_round(self.results)

    def window(self, entry: _Entry, *, fed: bool) -> None:
        self.attempt(entry, entry.process.ready)  # it ends with a barrier, so the ranks start together
        if windows := self.attempt(entry, partial(entry.process.window, fed=fed, ready=True)):
            row = entry.row
            warm_features = row.loader == FEATURE_CACHE and row.cache == "warm"  # no encoder runs, so it is also alone
            holders: list[Row | Rank] = [row, *row.ranks]
            for holder, window in zip(holders, [self.total(windows), *windows], strict=False):
                if fed:
                    holder.fed.append(window)
                if warm_features or not fed:
                    holder.alone.append(window)

    def total(self, windows: list[Window]) -> Window:
        return combine(windows, self.hosts if self.ranks.device.type == "cpu" else None)

    def attempt(self, entry: _Entry, work: Callable[[], T]) -> list[T]:
        """Every rank's answer. If any rank fails, there is none, and the row is over on all of them."""
        if entry.row.error:
            return []
        entry.row.error, answers = self.everywhere(work)
        if entry.row.error:
            entry.process.close()
        return answers

    def insist(self, work: Callable[[], T]) -> T:
        """This rank's answer."""
        failure, answers = self.everywhere(work)
        if failure:
            raise ValueError(failure)
        return answers[self.ranks.rank]

    def everywhere(self, work: Callable[[], T]) -> tuple[str | None, list[T]]:
        try:
            failure, answers = None, [work()]
        except RowError as error:
            failure, answers = f"rank {self.ranks.rank}: {error}" if self.ranks.count > 1 else str(error), []
        outcomes = self.ranks.gather((failure, answers))
        failure = next((each for each, _ in outcomes if each), None)
        return failure, [] if failure else [answer for _, (answer,) in outcomes]

    def note(self, text: str) -> None:
        if text not in self.results.notes:
            self.results.notes.append(text)


def _worst(distances: Sequence[float | None]) -> float | None:
    return max((distance for distance in distances if distance is not None), default=None)
