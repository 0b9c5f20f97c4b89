"""profile.json. Times are in seconds, and moments are counted from the start of the command."""

from __future__ import annotations

from datetime import datetime

from pydantic import BaseModel

FORMAT = 1
FILE_NAME = "profile.json"


class Epoch(BaseModel):
    start: float
    seconds: float
    batches: int
    images: int
    wait_seconds: float
    first_batch_seconds: float


class Stall(BaseModel):
    start: float
    seconds: float
    epoch: int
    batch: int


class Timeline(BaseModel):
    """The job's time in equal parts. A part in which the loop did not run has None."""

    seconds_each: float
    data_wait_share: list[float | None]
    device_idle_share: list[float | None] | None = None


class Model(BaseModel):
    """The rest of the loop, as a mean for one batch."""

    seconds: float  # if it never waited for data
    host_seconds: float
    cpu_seconds: float
    shares_cores: bool  # with the workers


class Trial(BaseModel):
    """The loader alone with some changes, and what the job would then do."""

    changes: dict[str, int | str | bool]
    loader_images_per_second: float | None = None
    first_batch_seconds: float | None = None
    images_per_second: float | None = None
    gain: float | None = None
    gains: list[float] = []  # by round
    same_batches: bool | None = None
    capped: bool = False  # by the model's speed
    error: str | None = None


class Advice(BaseModel):
    changes: dict[str, int | str | bool]
    gain: float
    images_per_second: float
    capped: bool
    same_batches: bool | None = None
    before: str | None = None  # the line of code to edit
    after: str | None = None


class Entry(BaseModel):
    """One loader on one rank."""

    name: str
    rank: int
    ranks: int  # that have this loader
    pid: int
    file: str
    line: int
    library: str | None  # the installed module that called the constructor, if one did
    type: str
    dataset: str
    dataset_size: int | None
    num_workers: int
    background: bool  # another thread than the loop's read it
    device: str
    batches: int
    images: int
    seconds: float
    wait_seconds: float
    images_per_second: float
    data_wait_share: float
    device_idle_share: float | None
    other_ranks_share: float  # in which its steps waited for ranks that were waiting for data
    warm_up_seconds: float  # of the first steps, which no other figure counts
    model: Model
    epochs: list[Epoch]
    stalls: list[Stall]  # the ten longest waits after a first batch
    timeline: Timeline
    stages: dict[str, float] = {}  # seconds for one sample. From here on, only for the rank that lost most time
    trials: list[Trial] = []
    slowdown: float | None = None  # of the loader in the job, over the same loader alone
    busy: bool = False  # other programs took its cores during the trials
    advice: Advice | None = None
    unmeasured: str | None = None  # why there are no stages, or no trials

    @property
    def own_lost_share(self) -> float:
        """A wait costs nothing while the device still has work."""
        return self.data_wait_share if self.device_idle_share is None else self.device_idle_share

    @property
    def lost_share(self) -> float:
        return min(1, self.own_lost_share + self.other_ranks_share)


class Device(BaseModel):
    """Each reading covers the time since the one before."""

    name: str
    start: float
    times: list[float]
    utilisation: list[float | None]
    watts: list[float | None]
    sources: dict[str, str]
    missing: dict[str, str]


class Profile(BaseModel):
    format: int = FORMAT
    command: list[str]
    started: datetime
    seconds: float
    loop_seconds: float  # in which any loop over a loader was running
    exit_status: int
    ended_by: str  # "itself", "limit" or "signal"
    usable_cpus: float
    loaders: list[Entry]
    devices: list[Device]
    notes: list[str]
