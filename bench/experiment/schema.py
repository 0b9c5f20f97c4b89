"""An experiment file: `general`, `pipeline` and a section for each step."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, model_validator

import loaders

from ..measure.build_loader import CACHES, FEATURE_CACHE, UNDER_FEATURE_CACHE
from ..search import pbt
from ..search.algorithm import SCHEDULED, Algorithm
from ..search.quota import Quota
from ..search.sections import ONE_OR_MORE, Count, PlacedError, Real, Section, among, choose, likely
from ..search.space import Sample, Space
from .descriptions import DescribedModel
from .settings import DEPTH, FOR_TRAINING, WIDTH, Loading, Metric, Settings, checked
from .yaml_file import Document, explain

FORMAT = 1
STEP_NAME = re.compile(r"\w[\w.-]{0,63}")  # it names folders
OTHER_BACKENDS = dict.fromkeys(("tensorflow", "mindspore"), "The only backend is pytorch, on Ascend too.")
STEPS = ("SearchPipeStep", "TrainPipeStep", "BenchPipeStep")
OLDER_NAMES = {"NasPipeStep": "SearchPipeStep", "FullyTrainPipeStep": "TrainPipeStep"}
OTHER_STEPS = {
    "BenchmarkPipeStep": "Use BenchPipeStep, or a TrainPipeStep with an evaluator.",
    "HorovodTrainStep": "Use TrainPipeStep with general.devices_per_trainer.",
    "HcclTrainStep": "Use TrainPipeStep with general.devices_per_trainer.",
}
ONLY_HERE = "Use host_evaluator, and run the experiment on the machine that has the device."
# Trials must be comparable, and the search algorithm decides how long they run.
NOT_SEARCHED = (
    "dataset.data_path",
    "dataset.images",
    "trainer.type",
    "trainer.epochs",
    "trainer.valid_interval",
    "trainer.metric.type",
    "trainer.lr_scheduler.params.milestones",
)
TIMED = ("throughput", "joules_per_image", "memory")
SEARCHED = [key for key in Settings().flat(defaults=True) if key not in NOT_SEARCHED]


def _quota(text: str) -> str:
    Quota.parse(text)
    return text


def _step_type(name: Any) -> str:
    chosen = choose(name, [*STEPS, *OLDER_NAMES], OTHER_STEPS)
    return OLDER_NAMES.get(chosen, chosen)


class Task(Section):
    refused = {"task_id": "Each run gets a new folder; go on with one by --resume FOLDER."}

    local_base_path: str = "tasks"


class Logger(Section):
    level: Annotated[str, among("debug", "info", "warn", "warning", "error", "critical")] = "info"


class General(Section):
    refused = {
        "cluster": "An experiment uses one host; for several, run `loaderbench train` under torchrun.",
        "worker": "Use general.timeout, in hours.",
        "clean_worker_dir": "workers/ is always kept; leave it out.",
        "skip_trainer_error": "A search always goes on after a failed trial; leave it out.",
    }

    backend: Annotated[str, among("pytorch", refused=OTHER_BACKENDS)] = "pytorch"
    device_category: Annotated[str, among("auto", "CPU", "GPU", "XPU", "NPU")] = "auto"
    task: Task = Task()
    logger: Logger = Logger()
    timeout: Annotated[Real, Field(gt=0, le=10_000)] = 10.0
    requires: Annotated[list[str], ONE_OR_MORE] = []
    parallel_search: bool = False
    parallel_fully_train: bool = False
    devices_per_trainer: Count = 1
    quota: Annotated[str, AfterValidator(_quota)] = ""


class PipeStep(Section):
    refused = {"hps_folder": "Put each hps_ID.json beside its desc_ID.json, in models_folder."}

    type: Annotated[str, BeforeValidator(_step_type)]
    models_folder: str | None = None


class HostEvaluator(Section):
    type: Annotated[str, among("HostEvaluator", refused={"DeviceEvaluator": ONLY_HERE})] = "HostEvaluator"
    metric: Metric = Metric()


class Evaluator(Section):
    refused = dict.fromkeys(("device_evaluator", "remote_host"), ONLY_HERE)

    type: Annotated[str, among("Evaluator", "HostEvaluator", refused={"DeviceEvaluator": ONLY_HERE})] = "Evaluator"
    host_evaluator: HostEvaluator = HostEvaluator()


class Compared(Loading):
    """A row of a BenchPipeStep. What it leaves out comes from the step's `dataset`."""

    loader: Annotated[str, among(*loaders.names(), FEATURE_CACHE)] = "threads"
    title: str | None = None
    cache: Annotated[Literal["cold", "warm"], among("cold", "warm")] = "warm"  # for the two caches

    @property
    def settings(self) -> Sample:
        given = self.model_dump(exclude_unset=True, exclude={"title", "cache"})
        if self.loader == FEATURE_CACHE:
            given["loader"] = UNDER_FEATURE_CACHE
        return {f"dataset.{key}": value for key, value in given.items()}


class Step(Settings):
    pipe_step: PipeStep
    model: DescribedModel = DescribedModel()
    evaluator: Evaluator | None = None
    search_algorithm: Algorithm | None = None
    search_space: Space | None = None
    loaders: Annotated[list[Compared], Field(min_length=1, max_length=100)] = [Compared()]
    repeats: Annotated[Count, Field(le=1000)] = 5

    @property
    def searched(self) -> dict[str, list[Any]]:
        """Each key's categories, or the ends of its range."""
        return {key: each.values for key, each in self.search_space.parameters.items()} if self.search_space else {}

    @property
    def trains(self) -> bool:
        """A search trains only if it has a reason to. Otherwise its trials just feed the encoder."""
        if not self.search_algorithm:
            return self.pipe_step.type == "TrainPipeStep"
        keys = {*self.flat(), *self.searched} - set(NOT_SEARCHED)
        scored = any(name.startswith("mAP") for name in self.search_algorithm.objectives)
        return scored or any(key.startswith("trainer.") for key in keys) or bool(self.searched.keys() & FOR_TRAINING)

    @property
    def describes(self) -> bool:
        """Whether a TrainPipeStep that follows trains all that this step chose, and not only the best."""
        return bool(self.search_algorithm and (self.search_algorithm.keep or self.searched.keys() & {DEPTH, WIDTH}))

    @model_validator(mode="after")
    def _check(self) -> Step:
        kind, algorithm = self.pipe_step.type, self.search_algorithm
        owners = {"SearchPipeStep": ["search_algorithm", "search_space"], "BenchPipeStep": ["loaders", "repeats"]}
        if kind == "BenchPipeStep" and algorithm:
            self._check_contest(algorithm)
            owners["SearchPipeStep"].remove("search_algorithm")
        for owner, keys in owners.items():
            for key in keys:
                if owner != kind and key in self.model_fields_set:
                    raise PlacedError(f"belongs in a {owner}, and this is a {kind}.", key)
                if owner == kind and getattr(self, key) is None:
                    raise PlacedError(f"a {kind} needs {key}.")
        for key in ("trainer", "evaluator") if kind == "BenchPipeStep" else ():
            if key in self.model_fields_set:
                raise PlacedError("has no effect in a BenchPipeStep, which only feeds the encoder.", key)
        if self.pipe_step.models_folder and kind != "TrainPipeStep":
            raise PlacedError(f"belongs in a TrainPipeStep, and this is a {kind}.", "pipe_step", "models_folder")
        if not algorithm or not self.search_space:
            return self
        if algorithm.type == "PBTHpo":
            pbt.sizes(algorithm)
        learns = any(key.startswith(("trainer.", "network.")) or key in FOR_TRAINING for key in self.searched)
        if learns and algorithm.type in SCHEDULED and "objective_keys" not in algorithm.model_fields_set:
            algorithm = algorithm.model_copy(update={"objective_keys": [self.trainer.metric.type]})
        return self.model_copy(update={"search_space": _fitted(self.search_space), "search_algorithm": algorithm})

    def _check_contest(self, algorithm: Algorithm) -> None:
        """A BenchPipeStep in which BossHpo decides how often each row is timed."""
        if algorithm.type != "BossHpo":
            message = f"a BenchPipeStep takes only BossHpo; {algorithm.type} belongs in a SearchPipeStep."
            raise PlacedError(message, "search_algorithm", "type")
        if algorithm.objectives[0] not in TIMED:
            message = f"a BenchPipeStep does not measure it for a row. Choose from {', '.join(TIMED)}."
            raise PlacedError(message, "search_algorithm", "objective_keys")
        if "repeats" in self.model_fields_set:
            raise PlacedError("BossHpo decides how often a row is timed. Set policy.total_epochs.", "repeats")
        if algorithm.total_epochs < (needed := len(self.loaders) * algorithm.policy.min_epochs):
            message = f"must be at least {needed}, to time every row."
            raise PlacedError(message, "search_algorithm", "policy", "total_epochs")
        for number, row in enumerate(self.loaders):
            if row.loader == FEATURE_CACHE or (row.loader in CACHES and row.cache == "cold"):
                message = (
                    f"BossHpo can't time {FEATURE_CACHE} or a cold cache. Leave out this row, or search_algorithm."
                )
                raise PlacedError(message, "loaders", number)


class Outline(Section):
    format: Literal[1] = 1
    general: General = General()
    pipeline: Annotated[list[str], ONE_OR_MORE, Field(min_length=1)]


@dataclass(frozen=True)
class Experiment:
    document: Document
    general: General
    steps: dict[str, Step]


def load(path: Path) -> Experiment:
    document = Document(path)
    content = document.content
    with document.at():
        if isinstance(found := content.get("format"), int) and found > FORMAT:
            raise PlacedError(f"this release reads format {FORMAT}, not {found}. Upgrade loaderbench.", "format")
        # As in Vega, a step may be left out of the pipeline and stay in the file.
        sections = [key for key, value in content.items() if isinstance(value, dict) and "pipe_step" in value]
        names = content.get("pipeline")
        names = names if isinstance(names, list) else [names]
        outline = Outline.model_validate(
            {k: v for k, v in content.items() if k in Outline.model_fields or (k not in sections and k not in names)}
        )
    steps: dict[str, Step] = {}
    for number, name in enumerate(outline.pipeline):
        with document.at("pipeline", number):
            if name.lower() in (*map(str.lower, steps), *Outline.model_fields) or not STEP_NAME.fullmatch(name):
                raise ValueError(f"{name!r} can't name a step. Use letters, digits, _ and -, and each name once.")
            if name not in content:
                raise ValueError(f"there is no section {name}. {likely(name, map(str, sections)) if sections else ''}")
        with document.at(name):
            steps[name] = Step.model_validate(content[name])
    return Experiment(document, outline.general, steps)


def _fitted(space: Space) -> Space:
    """The space with each value checked against its setting, and spelt as the setting spells it."""

    def fit(key: str, values: list[Any], *place: str | int) -> list[Any]:
        try:
            return [checked(key, value) for value in values]
        except ValidationError as error:
            raise PlacedError(f"{key}: {explain(error)[1]}", *place) from None

    content = space.model_dump()
    for number, parameter in enumerate(space.hyperparameters):
        key, place = parameter.key, ("search_space", "hyperparameters", number)
        if key in NOT_SEARCHED:
            raise PlacedError(f"{key} can't be searched: every trial must have the same.", *place, "key")
        if key not in SEARCHED:
            near = [each for each in SEARCHED if each.partition(".")[0] == key.partition(".")[0]]
            raise PlacedError(f"unknown key. {likely(key, near or SEARCHED)}", *place)
        values = fit(key, parameter.values, *place, "range")
        if parameter.type.startswith("FLOAT") and not isinstance(values[0], float):
            raise PlacedError(f"{key} takes no fractions. Use INT or CATEGORY.", *place, "type")
        content["hyperparameters"][number]["range"] = values
    for rule in content["condition"]:
        if not space.parameters[rule["parent"]].numeric:
            rule["range"] = fit(rule["parent"], rule["range"])
    content["forbidden"] = [{key: checked(key, value) for key, value in rule.items()} for rule in space.forbidden]
    return Space.model_validate(content)
