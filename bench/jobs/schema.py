"""jobs.json: the raw timings of `loaderbench jobs`."""

from __future__ import annotations

from pathlib import Path
from statistics import geometric_mean, median

from pydantic import BaseModel, ValidationError

from ..output.atomic_write import replacing
from ..results.schema import Data, Machine

FILE_NAME, FORMAT = "jobs.json", 1


class Outcome(BaseModel):
    name: str
    manner: str
    group: str
    samples: int = 0  # in an epoch
    torch_seconds: list[float] = []  # of an epoch, in each round
    our_seconds: list[float] = []
    same_batches: bool | None = None
    explanation: str = ""
    missing: list[str] = []  # packages, without which it did not run
    error: str | None = None

    @property
    def ratios(self) -> list[float]:
        return [theirs / ours for theirs, ours in zip(self.torch_seconds, self.our_seconds, strict=True)]

    @property
    def ratio(self) -> float | None:
        """None unless it ran, and gave torch's batches."""
        return median(self.ratios) if self.ratios and self.same_batches else None


class JobResults(BaseModel):
    format: int = FORMAT
    started: str
    machine: Machine
    data: Data
    num_workers: int
    outcomes: list[Outcome] = []
    notes: list[str] = []

    def mean(self, group: str) -> float | None:
        ratios = [each.ratio for each in self.outcomes if each.group == group and each.ratio]
        return geometric_mean(ratios) if ratios else None

    def save(self, folder: Path) -> None:
        with replacing(folder / FILE_NAME) as temporary:
            temporary.write_text(self.model_dump_json(indent=1), encoding="utf-8")

    @classmethod
    def load(cls, path: Path) -> JobResults:
        try:
            results = cls.model_validate_json(path.read_text(encoding="utf-8-sig"))
        except ValidationError as error:
            raise ValueError(f"{path} is not from loaderbench jobs: {error.errors()[0]['msg']}.") from None
        if results.format != FORMAT:
            raise ValueError(
                f"{path} has format {results.format}, and this release reads {FORMAT}. Upgrade loaderbench."
            )
        return results
