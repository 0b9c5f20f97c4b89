"""An experiment file: `general`, `pipeline` and a section for each step."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, model_validator

import loaders

from ..measure.build_loader import FEATURE_CACHE, UNDER_FEATURE_CACHE
from ..search.algorithm import Algorithm, objective
from ..search.quota import Quota
from ..search.sections import ONE_OR_MORE, Count, Misplaced, Real, Section, among, likely
from ..search.space import NO_NAS, Sample, Space
from .settings import Loading, Settings, checked
from .yaml_file import Document, explain

FORMAT = 1
STEP_NAME = re.compile(r"\w[\w.-]{0,63}")  # it names folders
OTHER_BACKENDS = dict.fromkeys(("tensorflow", "mindspore"), "The only backend is pytorch, on Ascend too.")
OTHER_STEPS = {
    "NasPipeStep": NO_NAS,
    "FullyTrainPipeStep": "Use TrainPipeStep.",
    "BenchmarkPipeStep": "Use BenchPipeStep, or a TrainPipeStep with an evaluator.",
    "HorovodTrainStep": "Use TrainPipeStep with general.devices_per_trainer.",
    "HcclTrainStep": "Use TrainPipeStep with general.devices_per_trainer.",
}
ONLY_HERE = "Use host_evaluator, and run the experiment on the machine that has the device."
FROM_BEFORE = "A step starts from the best of the one before; give other weights as model.pretrained_model_file."
# Trials must be comparable, and the search algorithm decides how long they run.
NOT_SEARCHED = ("dataset.data_path", "dataset.images", "trainer.type", "trainer.epochs")
SEARCHED = [key for key in Settings().flat(defaults=True) if key not in NOT_SEARCHED]


def _quota(text: str) -> str:
    Quota.parse(text)
    return text


class Task(Section):
    refused = {"task_id": "Each run gets a new folder; go on with one by --resume FOLDER."}

    local_base_path: str = "tasks"


class Logger(Section):
    level: Annotated[str, among("debug", "info", "warn", "warning", "error", "critical")] = "info"


class General(Section):
    refused = {
        "parallel_fully_train": "Use devices_per_trainer to train one model on several devices.",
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
    devices_per_trainer: Count = 1
    quota: Annotated[str, AfterValidator(_quota)] = ""


class PipeStep(Section):
    refused = dict.fromkeys(("models_folder", "hps_folder"), FROM_BEFORE)

    type: Annotated[str, among("SearchPipeStep", "TrainPipeStep", "BenchPipeStep", refused=OTHER_STEPS)]


class Metric(Section):
    type: Annotated[Literal["mAP", "mAP50"], BeforeValidator(objective)] = "mAP"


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
        return scored or any(key.startswith("trainer.") for key in keys)

    @model_validator(mode="after")
    def _check(self) -> Step:
        owners = {"SearchPipeStep": ("search_algorithm", "search_space"), "BenchPipeStep": ("loaders", "repeats")}
        for kind, keys in owners.items():
            for key in keys:
                if kind != self.pipe_step.type and key in self.model_fields_set:
                    raise Misplaced(f"belongs in a {kind}, and this is a {self.pipe_step.type}.", key)
                if kind == self.pipe_step.type and getattr(self, key) is None:
                    raise Misplaced(f"a {kind} needs {key}.")
        for key in ("trainer", "evaluator") if self.pipe_step.type == "BenchPipeStep" else ():
            if key in self.model_fields_set:
                raise Misplaced("has no effect in a BenchPipeStep, which only feeds the encoder.", key)
        return self.model_copy(update={"search_space": _fitted(self.search_space)}) if self.search_space else self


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
            raise Misplaced(f"this release reads format {FORMAT}, not {found}. Upgrade loaderbench.", "format")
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
            raise Misplaced(f"{key}: {explain(error)[1]}", *place) from None

    content = space.model_dump()
    for number, parameter in enumerate(space.hyperparameters):
        key, place = parameter.key, ("search_space", "hyperparameters", number)
        if key in NOT_SEARCHED:
            raise Misplaced(f"{key} can't be searched: every trial must have the same.", *place, "key")
        if key not in SEARCHED:
            raise Misplaced(NO_NAS if key.startswith("network.") else f"unknown key. {likely(key, SEARCHED)}", *place)
        values = fit(key, parameter.values, *place, "range")
        if parameter.type.startswith("FLOAT") and not isinstance(values[0], float):
            raise Misplaced(f"{key} takes no fractions. Use INT or CATEGORY.", *place, "type")
        content["hyperparameters"][number]["range"] = values
    for rule in content["condition"]:
        if not space.parameters[rule["parent"]].numeric:
            rule["range"] = fit(rule["parent"], rule["range"])
    content["forbidden"] = [{key: checked(key, value) for key, value in rule.items()} for rule in space.forbidden]
    return Space.model_validate(content)
