"""What to train, and through which loaders."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path

import loaders
from loaders.internals import MAX_WORKERS, one_of, whole_number

from ..encoders import EncoderSpec, yolo
from ..encoders.spec import PRECISIONS
from ..output.addresses import is_address, without_credentials

# Ultralytics' own loader, by the value of its `cache` option.
PEERS: dict[str, str | bool] = {"ultralytics": False, "ultralytics-ram": "ram"}
# Each optimizer with its usual learning rate.
OPTIMIZERS = {"adamw": 0.002, "adam": 0.002, "sgd": 0.01}
SCHEDULERS = ("linear", "cosine", "constant", "step", "milestones")
MAX_EPOCHS = 10_000
MAX_SIZE = 4096


@dataclass(frozen=True)
class Stretch:
    """Some epochs of a longer training. The learning rate and the order of the images follow the whole."""

    first: int  # counted from 0
    epochs: int
    state: str  # the file that gets the weights and the optimizer's state at the end
    earlier: str | None = None  # such a file to go on from


@dataclass(frozen=True, kw_only=True)
class TrainSettings:
    """Each of `loaders` trains the same starting weights once. Bad values are refused here, before any work."""

    data: Path | None = None  # a YOLO data set's yaml; None is the embedded data set
    images: int = 1000  # in the embedded data set, a fifth of them for validation
    encoder: str = "yolov8n"  # a YOLO's name, for random weights, or a .pt file
    weights: str | None = None  # a .pt file for a named encoder, which takes the tensors that fit
    size: int = 640
    epochs: int = 2
    batch_size: int = 16  # on each rank
    num_workers: int | None = None  # None is this rank's share of the CPUs
    shuffle: bool = True
    drop_last: bool = False
    train_portion: float = 1.0  # the share of the training images that is used, the same ones for any seed
    loaders: tuple[str, ...] = ("threads", "ultralytics")
    device: str = "auto"
    precision: str = "float32"  # the other two are mixed precision, with float32 weights
    ipex: bool = False
    optimizer: str = "adamw"
    learning_rate: float | None = None  # None is the optimizer's usual one
    momentum: float = 0.9  # Adam's first beta
    weight_decay: float = 0.0005
    scheduler: str = "linear"
    end_factor: float = 0.01  # the last learning rate as a share of the first
    warmup_epochs: float | None = None  # None is a tenth of the run, and at most 3
    gamma: float = 0.1  # multiplies the rate every `step_size` epochs, or after each of the `milestones`
    step_size: int = 1
    milestones: tuple[int, ...] = ()
    grad_clip: float = 10.0  # the largest norm of the gradients
    valid_interval: int = 1  # the last epoch is always scored
    seed: int = 0
    stretch: Stretch | None = None  # None is all the epochs
    weights_dir: Path | None = None  # where each loader's trained model is saved as LOADER.pt; None saves nothing

    def __post_init__(self) -> None:
        if is_address(data := str(self.data)):
            raise ValueError(f"Training needs a data set's yaml on this disk, not {without_credentials(data)}.")
        for name in ("images", "batch_size", "step_size", "valid_interval"):
            whole_number(name, getattr(self, name), 1)
        whole_number("epochs", self.epochs, 1, MAX_EPOCHS)
        whole_number("size", self.size, 2 * yolo.STRIDE, MAX_SIZE)
        whole_number("seed", self.seed, 0, 2**31 - 1)
        if self.num_workers is not None:
            whole_number("num_workers", self.num_workers, 0, MAX_WORKERS)
        one_of("precision", self.precision, PRECISIONS)
        one_of("optimizer", self.optimizer, OPTIMIZERS)
        one_of("scheduler", self.scheduler, SCHEDULERS)
        if not self.loaders or len(set(self.loaders)) < len(self.loaders):
            raise ValueError(f"loaders must name at least one loader, each once, not {','.join(self.loaders)!r}.")
        for name in self.loaders:
            one_of("Each loader", name, [*(ours for ours in loaders.names() if ours != "nvjpeg"), *PEERS])
        if PEERS.keys() & self.loaders and (self.drop_last or not self.shuffle):
            raise ValueError("Ultralytics' loader always shuffles and keeps the last batch. Leave it out of loaders.")
        if self.learning_rate is not None and not 0 < self.learning_rate < math.inf:
            raise ValueError(f"learning_rate must be above 0, not {self.learning_rate!r}.")
        for name in ("momentum", "weight_decay"):
            if not 0 <= getattr(self, name) < 1:
                raise ValueError(f"{name} must be at least 0 and below 1, not {getattr(self, name)!r}.")
        if not 0 <= self.end_factor <= 1:
            raise ValueError(f"end_factor must be from 0 to 1, not {self.end_factor!r}.")
        if not 0 <= (self.warmup_epochs or 0) < math.inf:
            raise ValueError(f"warmup_epochs must be 0 or more, not {self.warmup_epochs!r}.")
        if not yolo.is_name(self.encoder) and not yolo.is_checkpoint(self.encoder):
            raise ValueError(f"Only a YOLO can be trained, not {self.encoder!r}. Choose {yolo.CHOICES}.")
        yolo.check(EncoderSpec(self.encoder, self.weights, self.size))

    @property
    def epoch_numbers(self) -> range:
        return (
            range(self.stretch.first, self.stretch.first + self.stretch.epochs) if self.stretch else range(self.epochs)
        )
