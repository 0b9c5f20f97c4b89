"""Which loaders hold the job up."""

from __future__ import annotations

from .schema import Entry, Profile

LEAST_LOSS = 0.05  # of the time in all loops. Below it, loading is not the limit.
LEAST_BATCHES = 3
LEAST_WAVES = 4  # batches for each worker. The first two are loaded ahead, so a loop that ends there need never wait
MOST_LOADERS = 3
OVERLAPPING = 1.1  # times the time in all loops, which the loaders' own times exceed when they share a loop


def worst(profile: Profile, count: int) -> list[Entry]:
    """In the profile's order. Each loader's worst rank is chosen before any other rank."""
    leading = {id(entry) for entry in leaders(profile)}
    ranked = sorted(profile.loaders, key=lambda entry: (id(entry) not in leading, -_lost_seconds(profile, entry)))
    chosen = {id(entry) for entry in ranked[:count]}
    return [entry for entry in profile.loaders if id(entry) in chosen]


def leaders(profile: Profile) -> list[Entry]:
    """Each loader's worst rank, for which the other ranks wait. The loader that loses the most time comes first."""
    found: dict[str, Entry] = {}
    for entry in sorted(profile.loaders, key=lambda entry: -entry.own_lost_share * entry.seconds):
        found.setdefault(entry.name, entry)
    return sorted(found.values(), key=lambda entry: -_lost_seconds(profile, entry))


def judged(profile: Profile) -> list[Entry]:
    """A thread that fetches ahead waits nearly always, whether the training does or not."""
    return [entry for entry in leaders(profile) if entry.batches >= LEAST_BATCHES and not entry.background]


def limiting(profile: Profile) -> list[Entry]:
    """Small losses add up, so the largest is named even where none would matter by itself."""
    entries = judged(profile)
    if loss(profile, entries) < LEAST_LOSS:
        return []
    return entries[:1] + [entry for entry in entries[1:MOST_LOADERS] if loss(profile, [entry]) >= LEAST_LOSS]


def loss(profile: Profile, entries: list[Entry]) -> float:
    """The share of the time in all loops that these loaders lose."""
    seconds = profile.loop_seconds - sum(excused_seconds(profile, entry) for entry in entries)
    return min(1, sum(_lost_seconds(profile, entry) for entry in entries) / max(seconds, 1e-9))


def excused_seconds(profile: Profile, entry: Entry) -> float:
    """The part of the first batch's wait that belongs to the rest of an epoch, when the job ended within its first."""
    if profile.ended_by == "itself" and not profile.exit_status:
        return 0.0
    # A look at one batch before the training is no epoch.
    if len(entry.epochs) > 2 or any(epoch.batches > 1 for epoch in entry.epochs[:-1]):
        return 0.0
    done = entry.images * entry.ranks / entry.dataset_size if entry.dataset_size else 0
    return max(0, 1 - done) * sum(epoch.first_batch_seconds for epoch in entry.epochs)


def restarts_matter(profile: Profile, entry: Entry) -> bool:
    """Whether persistent workers could save a notable part of the time."""
    firsts = sum(epoch.first_batch_seconds for epoch in entry.epochs[1:])
    return firsts - excused_seconds(profile, entry) >= LEAST_LOSS * entry.seconds


def ended_too_soon(profile: Profile, entry: Entry) -> bool:
    """Whether the job ended before the loop could catch up with the workers."""
    return excused_seconds(profile, entry) > 0 and entry.batches < LEAST_WAVES * entry.num_workers


def share_a_loop(profile: Profile) -> bool:
    """As with `zip(labelled, unlabelled)`."""
    return sum(entry.seconds for entry in judged(profile)) > OVERLAPPING * profile.loop_seconds


def _lost_seconds(profile: Profile, entry: Entry) -> float:
    return max(0, entry.lost_share * entry.seconds - excused_seconds(profile, entry))
