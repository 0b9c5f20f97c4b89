"""What the command asks of the process that measures, and what it gets back."""

from __future__ import annotations

import math

from pydantic import BaseModel

Changes = dict[str, int | str | bool]
# The changes that are not DataLoader's own arguments.
DROP_IN, STRATEGY = "drop_in", "strategy"


class Request(BaseModel):
    snapshot: int  # a descriptor that the process inherits
    batch_size: int
    cpus: int  # this rank's share
    ours: bool
    plain: bool  # Accelerate runs torch's DataLoader on the data set of whichever the user made
    step_seconds: float | None  # None asks for the stages only
    restarts_matter: bool  # the first batches of epochs are a notable part of the wait


class Timing(BaseModel):
    """One pass over a loader with nothing else to do."""

    first: float  # until the first batch
    period: float  # between later batches
    overhead: float  # of the whole pass, beyond a period for each batch
    cpu: float  # for a batch, in all processes
    free_cpus: float = math.inf  # that other programs left to it


class Candidate(BaseModel):
    changes: Changes
    num_workers: int
    persistent: bool
    start_up: float = 0.0  # until the very first sample, which persistent workers pay only once
    rounds: list[Timing] = []
    same_batches: bool | None = None  # as the job's own loader gives. None if not even that repeats them
    error: str | None = None


class Answer(BaseModel):
    stages: dict[str, float] = {}
    candidates: list[Candidate] = []  # the first has no changes
    error: str | None = None
