"""The changes that are worth a trial, and the timing of each."""

from __future__ import annotations

import math
import os
import random
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from time import perf_counter, process_time
from typing import Any

import psutil

from loaders.internals import seed_globals

from ...measure.batch_digest import digest_of
from ...system.outside_load import OutsideLoad
from ..hooks import harmless
from .replica import Replica
from .request import DROP_IN, STRATEGY, Candidate, Changes, Timing

ROUNDS = 3
COMPARED_BATCHES = 3
PASS_SECONDS = 0.7
MOST_WORKERS = 32
SPARE = 1.5  # workers beyond those that would just keep up with the model
OVERSUBSCRIBED = 4  # workers for each core, at most, where they mostly wait for storage


def choose(replica: Replica, sample_seconds: float, cpu_share: float) -> list[Candidate]:
    """The loader as it is comes first, and the others from the smallest edit to the largest."""
    request, settings = replica.request, replica.settings
    assert request.step_seconds is not None
    needed = math.ceil(SPARE * sample_seconds * request.batch_size / max(request.step_seconds, 1e-6))
    room = round(request.cpus * min(OVERSUBSCRIBED, max(1, 0.8 / max(cpu_share, 1e-3))))
    workers = min(needed, room, MOST_WORKERS)
    # An iterable data set that was not written for workers would give all of its samples in each.
    may_add = workers > settings["num_workers"] and (replica.size is not None or settings["num_workers"] > 1)
    may_add &= settings.get("name") != "baseline"  # which ignores them
    more: Changes = {"num_workers": workers} if may_add else {}

    faster: Changes = {}
    if "name" not in settings:
        faster = {} if request.ours else {DROP_IN: True}
    elif settings["name"] in ("baseline", "prefetch") and replica.is_native():
        faster = {STRATEGY: "threads"}
        if settings["decoder"] != "native":
            faster["decoder"] = "native"
    options = [{}, faster, more, faster | more]
    if request.restarts_matter and not settings["persistent_workers"] and settings["num_workers"]:
        options += [{"persistent_workers": True}, faster | more | {"persistent_workers": True}]
    distinct = sorted({tuple(each.items()): each for each in options}.values(), key=len)
    return [
        Candidate(
            changes=changes,
            num_workers=(settings | changes)["num_workers"],
            persistent=(settings | changes)["persistent_workers"],
        )
        for changes in distinct
    ]


def rounds(replica: Replica, candidates: list[Candidate], sample_seconds: float) -> Iterator[None]:
    """Fills in the candidates, which take turns so that a noisy moment hurts them alike. Yields after each round."""
    batch_size = replica.request.batch_size if replica.collated else 1
    _compare_batches(replica, [each for each in candidates if DROP_IN in each.changes], batch_size)
    built: dict[int, tuple[Any, list[int]]] = {}
    for _ in range(ROUNDS):
        for at, candidate in enumerate(candidates):
            if candidate.error:
                continue
            side_by_side = max(1, candidate.num_workers)
            period = (
                candidate.rounds[-1].period
                if candidate.rounds
                else sample_seconds * replica.request.batch_size / side_by_side
            )
            batches = side_by_side * min(500, max(3, math.ceil(PASS_SECONDS / max(period * side_by_side, 1e-6))))
            try:
                if at not in built:
                    indices = [0] * batch_size  # a collate_fn may need a whole batch
                    built[at] = replica.loader(candidate.changes, indices), indices
                    candidate.start_up = _time(built[at][0], 0, 1).first
                loader, indices = built[at]
                # New ones each time, so that no candidate finds its files cached by the one before.
                indices[:] = random.choices(range(replica.size or 1), k=batches * batch_size)
                candidate.rounds.append(_time(loader, side_by_side, batches))
            except Exception as error:
                candidate.error = harmless.error(error)
        yield


def _compare_batches(replica: Replica, candidates: list[Candidate], batch_size: int) -> None:
    indices = random.choices(range(replica.size or 1), k=COMPARED_BATCHES * batch_size)

    def digests(changes: Changes) -> list[bytes]:
        seed_globals(0)
        loader = replica.loader(changes | {"persistent_workers": False, "in_order": True}, indices, replica.dataset())
        return list(map(digest_of, islice(loader, COMPARED_BATCHES)))

    with suppress(Exception):  # the timing meets the same error, and reports it
        if not candidates:
            return
        theirs = digests({})
        is_same = digests({DROP_IN: True}) == theirs
        if is_same or digests({}) == theirs:
            for each in candidates:
                each.same_batches, each.error = (
                    is_same,
                    None if is_same else "it gave other batches than the job's loader",
                )


def _time(loader: Any, side_by_side: int, batches: int) -> Timing:
    """torch's workers deliver in waves, so the period is taken from the end of the first wave to that of the last."""
    outside, cpu, start = OutsideLoad(), _cpu_seconds(), perf_counter()
    iterator = iter(loader)
    times = [perf_counter() - start for _ in islice(iterator, batches)]
    next(iterator, None)
    del iterator
    total, cpu = perf_counter() - start, _cpu_seconds() - cpu
    if len(times) <= side_by_side:
        raise harmless.Refusal("it has too few batches to be timed")
    period = (times[-1] - times[max(0, side_by_side - 1)]) / (len(times) - side_by_side)
    return Timing(
        first=times[0],
        period=period,
        overhead=max(0, total - len(times) * period),
        cpu=cpu / len(times),
        free_cpus=outside.free_cores(),
    )


def _cpu_seconds() -> float:
    times = os.times()
    seconds = process_time() + times.children_user + times.children_system
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            seconds += sum(child.cpu_times()[:2])
    return seconds
