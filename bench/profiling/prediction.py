"""What a job would do with another loader.

An epoch can't be shorter than the loader needs for it, than the model needs, or than the cores need for the work of
both. A loader is often slower in the job than alone, so its times are first stretched until this gives the epoch that
was seen. The other loader's times are stretched alike; the model's never change, and so they cap the gain.
"""

from __future__ import annotations

from dataclasses import dataclass
from statistics import fmean

from .schema import Entry
from .trials.request import Candidate, Timing

LEAST_SLOWDOWN, MOST_SLOWDOWN = 0.05, 100.0
MARGIN = 0.01


@dataclass(frozen=True)
class Prediction:
    gain: float
    capped: bool  # by the model
    slowdown: float


def predict(entry: Entry, cpus: float, now: Candidate, changed: Candidate, at: int) -> Prediction:
    """From the two loaders' timings in round `at`."""
    epochs, model = len(entry.epochs), entry.model
    batches = entry.batches / epochs
    first_seen = fmean(epoch.first_batch_seconds for epoch in entry.epochs)

    def start_up(slowdown: float) -> float:
        """Workers take longer to start from the job's process, with its model, than from an empty one."""
        return max(0.0, first_seen - slowdown * now.rounds[at].first)

    def limits(timing: Timing, workers: int, slowdown: float) -> tuple[float, float]:
        """The epoch as loading limits it, and as the model does."""
        loading = slowdown * (timing.overhead + batches * timing.period)
        stepping = slowdown * timing.first + batches * model.seconds
        if not workers:
            return loading + batches * model.host_seconds, stepping
        computing = batches * (model.cpu_seconds + slowdown * timing.cpu) / cpus + slowdown * timing.overhead
        return max(loading + model.host_seconds, computing), stepping

    def epoch_now(slowdown: float) -> float:
        return max(limits(now.rounds[at], now.num_workers, slowdown)) + start_up(slowdown)

    # Where the model is the limit, a range of slowdowns explains the epoch. The one nearest to 1 is taken.
    seen = entry.seconds / epochs
    target = min(max(epoch_now(1), (1 - MARGIN) * seen), (1 + MARGIN) * seen)
    slowdown, (low, high) = 1.0, (LEAST_SLOWDOWN, MOST_SLOWDOWN)
    while high / low > 1.0001 and (epoch := epoch_now(slowdown)) != target:
        low, high = (slowdown, high) if epoch < target else (low, slowdown)
        slowdown = (low * high) ** 0.5
    loading, stepping = limits(changed.rounds[at], changed.num_workers, slowdown)
    seconds = max(loading, stepping) + start_up(slowdown)
    if changed.persistent and not now.persistent:  # the first epoch still starts the workers
        seconds = max(loading, stepping) + (start_up(slowdown) + slowdown * changed.start_up) / epochs
    ceiling = entry.seconds / max(entry.batches * model.seconds, 1e-9)
    return Prediction(min(epoch_now(slowdown) / seconds, ceiling), stepping >= loading, slowdown)
