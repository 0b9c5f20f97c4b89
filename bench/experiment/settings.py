"""What a trial runs with: the sections `dataset`, `model` and `trainer`. Between steps they travel as dotted keys."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, model_validator

import loaders
from loaders.internals import DECODERS, MAX_PREFETCH, MAX_WORKERS

from ..encoders import yolo
from ..encoders.spec import PRECISIONS, EncoderSpec
from ..measure.cases import MAX_BATCH
from ..output.addresses import without_credentials
from ..search.algorithm import objective
from ..search.sections import ONE_OR_MORE, Count, PlacedError, Real, Section, Whole, among, choose
from ..search.space import NO_NAS, Sample
from .yaml_file import placed

WEIGHTS = "model.pretrained_model_file"
DEPTH, WIDTH = "network.backbone.depth", "network.backbone.base_channel"
ARCHITECTURE = ("model.name", DEPTH, WIDTH)
# Keys of `dataset` that only training reads. A timed epoch always has the same whole batches.
FOR_TRAINING = ("dataset.shuffle", "dataset.drop_last", "dataset.train_portion")
INHERITED = "A step starts with the settings of the one before; leave it out."
ONE_SPLIT = (
    "Scoring takes every val image, in order, with the settings of training. Only shuffle and drop_last: false fit."
)
OPTIMIZERS = ("SGD", "Adam", "AdamW")
SCHEDULERS = {
    "LinearLR": "linear",
    "CosineAnnealingLR": "cosine",
    "ConstantLR": "constant",
    "StepLR": "step",
    "ExponentialLR": "step",
    "MultiStepLR": "milestones",
}
OTHER_SCHEDULES = {"WarmupScheduler": "Give the schedule that follows the warm-up, with params.warmup_epochs."}


class Loading(Section):
    """The arguments of `loaders.create`."""

    loader: Annotated[str, BeforeValidator(lambda name: choose(name, loaders.names()))] = "threads"
    batch_size: Annotated[Count, Field(le=MAX_BATCH)] = 16
    num_workers: Annotated[Whole, Field(le=MAX_WORKERS)] | None = None
    prefetch_factor: Annotated[Count, Field(le=MAX_PREFETCH)] | None = None
    pin_memory: bool | None = None
    decoder: Annotated[str, among(*DECODERS)] | None = None

    @property
    def arguments(self) -> dict[str, Any]:
        given = self.model_dump(include=set(Loading.model_fields), exclude_none=True)
        return {"name": given.pop("loader"), **given}


class Dataset(Loading):
    model_config = ConfigDict(coerce_numbers_to_str=True)
    refused = {
        "type": "Give data_path: a folder of images or a YOLO data set's yaml. Without it, the embedded data is used.",
        "transforms": "The model brings its own preprocessing; set model.size.",
        "ref": INHERITED,
        "distributed": "Use general.devices_per_trainer.",
        **dict.fromkeys(("n_class", "num_classes"), "The classes are the names in the data set's yaml."),
        "cached": "Set loader: pixel-cache.",
    }

    data_path: str | None = None
    images: Annotated[Count, Field(le=1_000_000)] = 256
    shuffle: bool = True
    drop_last: bool = False
    train_portion: Annotated[Real, Field(gt=0, le=1)] = 1.0

    @model_validator(mode="before")
    @classmethod
    def _common(cls, given: Any) -> Any:
        """`train` wins over the keys directly under `dataset`, and those over `common`."""
        if not isinstance(given, dict):
            return given
        splits = {name: given.get(name) or {} for name in ("common", "train", "val", "test")}
        for name, split in splits.items():
            if not isinstance(split, dict):
                raise PlacedError(f"should hold keys and values, not {without_credentials(repr(split)):.60}.", name)
            for key, value in split.items():
                if name in ("val", "test") and (key not in ("shuffle", "drop_last") or value):
                    raise PlacedError(ONE_SPLIT, name, key)
            if split and name in ("common", "train"):
                with placed(name):
                    cls.model_validate(split)
        return splits["common"] | {key: value for key, value in given.items() if key not in splits} | splits["train"]


def _depth(depth: float) -> float:
    if not yolo.DEPTHS[0] <= depth <= yolo.DEPTHS[1]:
        raise ValueError(
            f"multiplies the repeats of a YOLO's blocks, so it is from {yolo.DEPTHS[0]} to {yolo.DEPTHS[1]}, "
            f"not {depth:g}. yolov8n has 0.33, and yolov8l has 1."
        )
    return depth


class Backbone(Section):
    refused = dict.fromkeys(("doublechannel", "downsample"), "A YOLO keeps its stages; set depth and base_channel.")

    depth: Annotated[Real, AfterValidator(_depth)] | None = None
    base_channel: Annotated[Count, Field(ge=yolo.CHANNELS[0], le=yolo.CHANNELS[1])] | None = None


class Network(Section):
    backbone: Backbone = Backbone()


class Model(Section):
    refused = {
        "super_network": NO_NAS,
        "ref": INHERITED,
    }

    name: str = "yolov8n"
    pretrained_model_file: str | None = None
    size: Count | None = None
    precision: Annotated[str, among(*PRECISIONS)] = "float32"
    compile: bool = False
    ipex: bool = False


class OptimizerParams(Section):
    lr: Annotated[Real, Field(gt=0)] | None = None
    momentum: Annotated[Real, Field(ge=0, lt=1)] | None = None
    weight_decay: Annotated[Real, Field(ge=0, lt=1)] | None = None


class Optimizer(Section):
    type: Annotated[str, among(*OPTIMIZERS)] = "AdamW"
    params: OptimizerParams = OptimizerParams()


class SchedulerParams(Section):
    refused = {
        "T_max": "The schedule always spans trainer.epochs.",
        "eta_min": "Use end_factor, the last learning rate as a fraction of the first.",
    }

    end_factor: Annotated[Real, Field(gt=0, le=1)] | None = None
    warmup_epochs: Annotated[Real, Field(ge=0)] | None = None
    gamma: Annotated[Real, Field(gt=0, le=1)] | None = None
    step_size: Count | None = None
    milestones: Annotated[list[Count], ONE_OR_MORE, Field(min_length=1)] | None = None


class Scheduler(Section):
    type: Annotated[str, among(*SCHEDULERS, refused=OTHER_SCHEDULES)] = "LinearLR"
    params: SchedulerParams = SchedulerParams()


class Metric(Section):
    type: Annotated[Literal["mAP", "mAP50"], BeforeValidator(objective)] = "mAP"


class Trainer(Section):
    refused = {
        "loss": "The model's own loss is used.",
        "syncbn": "Each rank keeps its own BatchNorm statistics, and rank 0's are saved.",
        "mixup": "Training uses mosaic, as Ultralytics does.",
        "report_freq": "Every epoch is logged; leave it out.",
        "callbacks": "For your own callbacks, train with bench.yolo.Trainer.",
        "distributed": "Use general.devices_per_trainer.",
        "ref": INHERITED,
    }

    type: Annotated[str, among("Trainer")] = "Trainer"
    epochs: Count = 3
    amp: bool = False
    seed: Annotated[Whole, Field(lt=2**31)] = 0
    grad_clip: Annotated[Real, Field(gt=0)] | None = None
    valid_interval: Count = 1
    metric: Metric = Metric()
    optimizer: Optimizer = Optimizer()
    lr_scheduler: Scheduler = Scheduler()

    @model_validator(mode="before")
    @classmethod
    def _use_amp(cls, given: Any) -> Any:
        """Vega's manual has `amp`, and its code `use_amp`."""
        if not isinstance(given, dict) or "amp" in given:
            return given
        return {"amp" if key == "use_amp" else key: value for key, value in given.items()}


class Settings(Section):
    dataset: Dataset = Dataset()
    model: Model = Model()
    network: Network = Network()
    trainer: Trainer = Trainer()

    @property
    def encoder(self) -> EncoderSpec:
        model, backbone = self.model, self.network.backbone
        name = yolo.rescaled(model.name, backbone.depth, backbone.base_channel)
        return EncoderSpec(name, model.pretrained_model_file, model.size, model.precision, model.compile, model.ipex)

    @classmethod
    def of(cls, flat: Mapping[str, Any]) -> Settings:
        nested: dict[str, Any] = {}
        for key, value in flat.items():
            *sections, name = key.split(".")
            level = nested
            for section in sections:
                level = level.setdefault(section, {})
            level[name] = value
        return Settings.model_validate(nested)

    def flat(self, *, defaults: bool = False) -> Sample:
        keys: dict[str, Any] = dict.fromkeys(Settings.model_fields, True) | {"model": set(Model.model_fields)}
        return dict(leaves(self.model_dump(include=keys, exclude_unset=not defaults)))


def checked(key: str, value: Any) -> Any:
    """The value as the setting holds it: `sgd` is `SGD`."""
    return Settings.of({key: value}).flat()[key]


def leaves(nested: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in nested.items():
        if isinstance(value, dict):
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def starting_from(before: Sample, own: Sample, searched: Collection[str] = ()) -> Sample:
    """A step's own settings win over those that it inherits.

    Another architecture can't take the earlier one's weights, and another model starts with its own depth and width.
    """
    earlier = {"model.name": Model().name} | before
    changed = [key for key in ARCHITECTURE if key in searched or own.get(key, earlier.get(key)) != earlier.get(key)]
    dropped = (WEIGHTS, DEPTH, WIDTH) if "model.name" in changed else (WEIGHTS,) if changed else ()
    return {
        key: value for key, value in (before | own).items() if value is not None and (key in own or key not in dropped)
    }
