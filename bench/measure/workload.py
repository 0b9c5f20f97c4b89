"""What is measured: the workload that all rows share, and the case that makes each row."""

from __future__ import annotations

from dataclasses import dataclass, field
from random import Random
from typing import Any, Literal

from loaders import Augment, Preprocess

from ..encoders import EncoderSpec

TRAINING = Augment(crop_scale=(0.08, 1.0), flip=0.5)


@dataclass(frozen=True)
class Workload:
    paths: tuple[str, ...]  # different, readable images, in a random order
    encoder: EncoderSpec = field(default_factory=EncoderSpec)
    device: str = "cpu"
    preprocess: Preprocess | None = None  # the encoder's own; giving it saves building the encoder to ask
    augment: bool = False  # with TRAINING's random crops and flips
    cold: bool = False  # drop the images from the page cache before each window
    patience: float = 60.0  # seconds without a batch, after which a loader counts as hung
    cpus: tuple[int, ...] | None = None  # the cores to run on, where the system can pin a process
    recipe: str | None = None  # in place of `preprocess` and `augment`
    value_range: tuple[float, float] | None = None  # for a recipe, and for an encoder that has none

    def epoch(self, images: int, distinct: int | None = None) -> list[str]:
        """`images` paths: the first `distinct` ones, then the same again in new orders."""
        once = list(self.paths[:distinct])
        listed, random = list(once), Random(0)
        while len(listed) < images:
            listed += random.sample(once, len(once))
        return listed[:images]


@dataclass(frozen=True)
class Case:
    """`loader` is a strategy, "feature-cache", a peer or package.module:factory. `options` go to `loaders.create`."""

    loader: str
    batch_size: int
    num_workers: int
    options: dict[str, Any] = field(default_factory=dict)
    cache: Literal["cold", "warm"] | None = None
    title: str | None = None
    draft: bool = False
