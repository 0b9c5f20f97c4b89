"""results.json: raw samples, settings and machine facts. Every report is built from this alone."""

from __future__ import annotations

import json
import math
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from statistics import median
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ValidationError, computed_field

from ..output.atomic_write import replacing
from ..telemetry import Trace

FORMAT = 1
FILE_NAME = "results.json"
EQUIVALENT_LEVELS = 0.5


class Window(BaseModel):
    """One timed stretch, from before `iter()` until the last batch is consumed and the device has finished."""

    images: int
    seconds: float
    waits: list[float] = []  # the seconds spent waiting for each batch
    cpu_seconds: float | None = None  # of the whole process tree
    memory_bytes: int | None = None  # the tree's peak PSS
    outside_cores: float | None = None  # the mean number that other programs kept busy
    idle_cores: float | None = None
    telemetry: Trace | None = None
    loss: float | None = None  # training only, where a window is an epoch
    map50: float | None = None
    map50_95: float | None = None

    @property
    def rate(self) -> float:
        return self.images / self.seconds


class Rank(BaseModel):
    """One rank's own windows, in a run under torchrun."""

    rank: int
    host: str
    alone: list[Window] = []
    fed: list[Window] = []


class Row(BaseModel):
    """One loader with one set of options. `alone` and `fed` hold a window for each round; under torchrun, totals."""

    loader: str
    kind: Literal["ours", "peer", "user", "ceiling"] = "ours"
    cache: Literal["cold", "warm"] | None = None
    title: str | None = None  # shown in place of the loader's name
    decoder: str | None = None
    batch_size: int
    num_workers: int
    options: dict[str, Any] = {}  # other keyword arguments of `create`
    draft: bool = False
    alone: list[Window] = []
    fed: list[Window] = []  # feeding the encoder, or training
    ranks: list[Rank] = []
    first_batch_seconds: float | None = None  # from creating the loader, so it includes starting the workers
    pixel_distance: float | None = None  # the worst image's mean distance from the reference, in levels of 255
    feature_distance: float | None = None  # the worst image's 1 - cosine
    other_recipe: str | None = None  # how a peer's version of the recipe differs from the original
    error: str | None = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def loader_images_per_second(self) -> float | None:
        return middle(window.rate for window in self.alone)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def encoder_images_per_second(self) -> float | None:
        return middle(window.rate for window in self.fed)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def equivalent(self) -> bool | None:
        if self.other_recipe:
            return False
        return None if self.pixel_distance is None else self.pixel_distance <= EQUIVALENT_LEVELS

    @property
    def windows(self) -> list[Window]:
        """Those that the figures on waiting and on the device describe: with the encoder, if there is one."""
        return self.fed or self.alone

    @property
    def wait_share(self) -> float | None:
        return middle(sum(window.waits) / window.seconds for window in self.windows if window.waits)

    def wait_percentile(self, percent: float) -> float | None:
        waits = [wait for window in self.windows for wait in window.waits]
        return float(np.percentile(waits, percent)) if waits else None

    @property
    def cpu_seconds_per_image(self) -> float | None:
        """The loader's own, where it ran alone."""
        return middle(w.cpu_seconds / w.images for w in self.alone or self.fed if w.cpu_seconds is not None)

    @property
    def memory_bytes(self) -> int | None:
        return max((w.memory_bytes for w in self.alone or self.fed if w.memory_bytes is not None), default=None)

    @property
    def traces(self) -> list[Trace]:
        return [window.telemetry for window in self.windows if window.telemetry]

    @property
    def utilisation(self) -> float | None:
        return middle(trace.mean_utilisation for trace in self.traces)

    @property
    def watts(self) -> float | None:
        return middle(trace.mean_watts for trace in self.traces)

    @property
    def device_memory_bytes(self) -> float | None:
        return max((peak for trace in self.traces if (peak := trace.peak_memory_bytes) is not None), default=None)

    @property
    def joules_per_image(self) -> float | None:
        return middle(w.telemetry.joules / w.images for w in self.windows if w.telemetry and w.telemetry.joules)


class Data(BaseModel):
    source: str
    synthetic: bool = False
    remote: bool = False
    found: int  # images in the source
    used: int  # different images among them that were measured
    mean_bytes: float | None = None
    left_out: str | None = None  # a sentence on the bad files


class EncoderFacts(BaseModel):
    label: str
    weights: str = "none"
    simulated: bool = False
    precision: str = "float32"
    compiled: bool = False
    ipex: bool = False
    size: tuple[int, int]
    preprocess: str | None = None  # as Python
    alone: dict[int, list[Window]] = {}  # by batch size: the encoder on a batch that is already on the device


class RecipeFacts(BaseModel):
    """Of `--recipe`."""

    name: str
    import_line: str
    expression: str  # Python for the transform, after that line
    is_list: bool  # of transforms, one for each view
    random: bool
    native: bool
    fingerprint: str | None = None
    shapes: list[tuple[int, ...]]  # of each view

    def __str__(self) -> str:
        sizes = Counter(" x ".join(map(str, shape[1:])) for shape in self.shapes)
        views = " and ".join(f"{count} of {size}" if len(self.shapes) > 1 else size for size, count in sizes.items())
        return f"the recipe {self.name} ({'views: ' * (len(self.shapes) > 1)}{views})"


class Machine(BaseModel):
    cpu: str
    usable_cpus: float
    memory_bytes: int
    system: str
    device: str
    device_name: str
    resize: str  # the instruction set of our C, or "torch" without it
    versions: dict[str, str]
    commit: str | None = None


class Results(BaseModel):
    format: int = FORMAT
    task: Literal["run", "train"] = "run"
    started: str
    complete: bool = True  # False while it runs, and so after Ctrl-C or a kill
    world_size: int = 1
    settings: dict[str, Any] = {}
    machine: Machine
    data: Data
    encoder: EncoderFacts
    recipe: RecipeFacts | None = None
    stages: dict[str, dict[str, float]] = {}  # by decoder, then stage: seconds for one image on one core
    notes: list[str] = []
    rows: list[Row] = []

    @property
    def page_cache(self) -> str:
        """Remote data never enters it."""
        return "none" if self.data.remote else "cold" if self.settings.get("cold") else "warm"

    def save(self, folder: Path) -> Path:
        with replacing(folder / FILE_NAME) as temporary:
            temporary.write_text(
                json.dumps(self.model_dump(), separators=(",", ":"), default=str) + "\n", encoding="ascii"
            )
        return folder / FILE_NAME

    @classmethod
    def load(cls, path: Path) -> Results:
        """From a run's folder, or from the file itself."""
        path = path / FILE_NAME if path.is_dir() else path
        if not path.is_file():
            raise FileNotFoundError(f"{path} does not exist. Give a run's folder, or its {FILE_NAME}.")
        try:
            content = json.loads(path.read_bytes())
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{path} is not JSON: {error}.") from None
        if not isinstance(content, dict) or not isinstance(content.get("format"), int):
            raise ValueError(f"{path} is not a loaderbench {FILE_NAME}: it has no format number.")
        if content["format"] > FORMAT:
            raise ValueError(f"{path} has format {content['format']}, and this release reads {FORMAT}. Upgrade it.")
        try:
            results = cls.model_validate(content)
        except ValidationError as error:
            first = error.errors()[0]
            raise ValueError(f"{path} is damaged at {'.'.join(map(str, first['loc']))}: {first['msg']}.") from None
        holders: list[Row | Rank] = [*results.rows, *(rank for row in results.rows for rank in row.ranks)]
        series = [*results.encoder.alone.values(), *(holder.alone + holder.fed for holder in holders)]
        if not all(window.images > 0 and 0 < window.seconds < math.inf for windows in series for window in windows):
            raise ValueError(f"{path} is damaged: a window has no images or no length.")
        return results


def middle(values: Iterable[float | None]) -> float | None:
    """The median of the values that are known."""
    known = [value for value in values if value is not None]
    return median(known) if known else None
