"""An encoder as it is asked for, and as it is built."""

from __future__ import annotations

from dataclasses import dataclass, field

import torch

from loaders import Preprocess

from ..output.addresses import without_credentials

DEFAULT_SIZE = 256
PRECISIONS = {"float32": torch.float32, "float16": torch.float16, "bfloat16": torch.bfloat16}


@dataclass(frozen=True)
class EncoderSpec:
    """`size=None` is the encoder's own size. `pooled=False` gives all the tokens, or the whole feature map."""

    name: str = "ofa-tiny"
    weights: str | None = None
    size: int | None = None
    precision: str = "float32"
    compile: bool = False
    ipex: bool = False
    pooled: bool = True

    def __post_init__(self) -> None:
        for given in (self.name, str(self.weights)):
            if "://" in given:  # Results and searches store both as they are.
                raise ValueError(f"No model is read from {without_credentials(given)}. Download it, and give the file.")


@dataclass
class Encoder:
    """A model in eval mode that takes images [N, 3, H, W], prepared by `preprocess`, to one tensor [N, ...]."""

    model: torch.nn.Module | None
    preprocess: Preprocess
    label: str
    weights: str  # "seeded", "none", "user's", a path or a hub name
    simulated: bool = False
    notes: list[str] = field(default_factory=list)
    ipex: bool = False  # whether IPEX is really in use
    needs_border: bool = False  # which `preprocess` cannot add. That changes the features, and not the speed
