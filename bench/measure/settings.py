"""The settings of a run, checked before anything starts."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any

from loaders.internals import whole_number

from .. import encoders
from ..encoders import EncoderSpec
from .recipe import check as check_recipe

MAX_REPEATS = 1000
MAX_IMAGES = 10_000_000
MAX_SECONDS = 3600


@dataclass(frozen=True, kw_only=True)
class Settings:
    data: str | None = None  # None is the embedded data set
    encoder: EncoderSpec = field(default_factory=EncoderSpec)
    device: str = "auto"
    repeats: int | None = None  # five rounds, or fewer with a slow encoder
    seconds: float = 1.0  # about how long a window lasts
    images: int | None = None  # the images in each window, in place of `seconds`
    augment: bool = False
    recipe: str | None = None  # a preset, or package.module:object
    cold: bool = False
    timeout: float = 60.0

    def __post_init__(self) -> None:
        if self.repeats is not None:
            whole_number("repeats", self.repeats, 1, MAX_REPEATS)
        if self.images is not None:
            whole_number("images", self.images, 1, MAX_IMAGES)
        for name in ("seconds", "timeout"):
            if not 0 < (value := getattr(self, name)) <= MAX_SECONDS:
                raise ValueError(f"{name} must be above 0 and at most {MAX_SECONDS}, not {value!r}.")
        encoders.check(self.encoder)
        if self.recipe is not None:
            check_recipe(self.recipe)
            if self.augment:
                raise ValueError("--recipe takes the place of --augment. Give one or the other.")

    def recorded(self) -> dict[str, Any]:
        """For results.json, which describes the data and the device in their own places."""
        return {name: value for name, value in asdict(self).items() if name not in ("data", "device")}
