"""What a trial runs with: the sections `dataset`, `model` and `trainer`. Between steps they travel as dotted keys."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

import loaders
from loaders.internals import DECODERS, MAX_PREFETCH, MAX_WORKERS

from ..encoders.spec import PRECISIONS, EncoderSpec
from ..measure.cases import MAX_BATCH
from ..search.sections import Count, Real, Section, Whole, among, choose
from ..search.space import NO_NAS, Sample

WEIGHTS = "model.pretrained_model_file"
INHERITED = "A step starts with the settings of the one before; leave it out."
ONE_SPLIT = "Put these keys directly under dataset, or under dataset.common."
OPTIMIZERS = ("SGD", "Adam", "AdamW")
SCHEDULERS = {"LinearLR": "linear", "CosineAnnealingLR": "cosine", "ConstantLR": "constant"}
OTHER_SCHEDULES = dict.fromkeys(
    ("StepLR", "MultiStepLR", "ExponentialLR", "WarmupScheduler"), "The nearest is LinearLR or CosineAnnealingLR."
)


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
        **dict.fromkeys(("shuffle", "drop_last"), "The step decides the order and the last batch; leave it out."),
        **dict.fromkeys(("train", "val", "test"), ONE_SPLIT),
    }

    data_path: str | None = None
    images: Annotated[Count, Field(le=1_000_000)] = 256

    @model_validator(mode="before")
    @classmethod
    def _common(cls, given: Any) -> Any:
        if not isinstance(given, dict) or not isinstance(common := given.get("common") or {}, dict):
            return given
        return common | {key: value for key, value in given.items() if key != "common"}


class Model(Section):
    refused = {
        **dict.fromkeys(("model_desc", "model_desc_file"), "Give model.name, an encoder such as yolov8n."),
        "super_network": NO_NAS,
        "ref": INHERITED,
    }

    name: str = "yolov8n"
    pretrained_model_file: str | None = None
    size: Count | None = None
    precision: Annotated[str, among(*PRECISIONS)] = "float32"
    compile: bool = False
    ipex: bool = False

    @property
    def spec(self) -> EncoderSpec:
        return EncoderSpec(self.name, self.pretrained_model_file, self.size, self.precision, self.compile, self.ipex)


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


class Scheduler(Section):
    type: Annotated[str, among(*SCHEDULERS, refused=OTHER_SCHEDULES)] = "LinearLR"
    params: SchedulerParams = SchedulerParams()


class Trainer(Section):
    refused = {
        "loss": "The model's own loss is used.",
        "metric": "mAP is always measured; name it in objective_keys.",
        "callbacks": "For your own callbacks, train with bench.yolo.Trainer.",
        "distributed": "Use general.devices_per_trainer.",
        "ref": INHERITED,
    }

    type: Annotated[str, among("Trainer")] = "Trainer"
    epochs: Count = 3
    amp: bool = False
    optimizer: Optimizer = Optimizer()
    lr_scheduler: Scheduler = Scheduler()


class Settings(Section):
    dataset: Dataset = Dataset()
    model: Model = Model()
    trainer: Trainer = Trainer()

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
        return dict(_leaves(self.model_dump(include=set(Settings.model_fields), exclude_unset=not defaults)))


def checked(key: str, value: Any) -> Any:
    """The value as the setting holds it: `sgd` is `SGD`."""
    return Settings.of({key: value}).flat()[key]


def _leaves(nested: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in nested.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def starting_from(before: Sample, own: Sample, searched: Container[str]) -> Sample:
    """A step's own settings win over those that it inherits. Another model can't take the earlier one's weights."""
    earlier = before.get("model.name", Model().name)
    if own.get("model.name", earlier) != earlier or "model.name" in searched:
        before = {key: value for key, value in before.items() if key != WEIGHTS}
    return before | own
