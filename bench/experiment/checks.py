"""Find, before the first step starts, what would stop a later one."""

from __future__ import annotations

import json
import re
from importlib import import_module, metadata
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from loaders.internals import data_yaml, find

from .. import encoders
from ..measure.build_loader import FEATURE_CACHE
from ..measure.cases import GPU_DECODERS
from ..search import pbt
from ..search.sections import PlacedError
from ..search.space import Sample
from ..telemetry import sampler
from ..training.settings import MAX_EPOCHS
from . import descriptions, training
from .allocation import Allocation, allocate
from .schema import Experiment, Step
from .settings import DEPTH, WEIGHTS, WIDTH, Settings, starting_from
from .yaml_file import placed

# The settings that must be usable whichever value a search chooses, each of them by itself.
NAMED = ("model.name", "model.pretrained_model_file", "dataset.loader", "trainer.lr_scheduler.type")
# One value of these will do, since what matters is that they are set.
SET = (DEPTH, WIDTH, "trainer.lr_scheduler.params.gamma", "trainer.lr_scheduler.params.step_size")


def check(experiment: Experiment, *, resumed: bool = False) -> None:
    document, general = experiment.document, experiment.general
    for number, requirement in enumerate(general.requires):
        with document.at("general", "requires", number):
            installed(requirement)
    with document.at("general"):
        split = allocate(general, parallel=general.parallel_search)
        allocate(general, parallel=general.parallel_fully_train)
    possible: list[Sample] = [{}]
    seen: set[tuple[str, bool]] = set()
    for name, step in experiment.steps.items():
        with document.at(name):
            earlier = list(experiment.steps)[: list(experiment.steps).index(name)]
            models = descriptions.foreseen(step, earlier)
            with placed("model", "pretrained_model_file"):
                descriptions.check_weights(
                    starting_from({}, model.settings | descriptions.own_settings(step, model)) for model in models
                )
            possible = [
                starting_from(model.settings | each, descriptions.own_settings(step, model), step.searched)
                for each in possible
                for model in models
            ]
            possible = [{key: value for key, value in each.items() if key not in step.searched} for each in possible]
            possible = [each | {key: step.searched[key][0] for key in step.searched.keys() & SET} for each in possible]
            for key in step.searched.keys() & NAMED:
                possible = _distinct([each | {key: value} for each in possible for value in step.searched[key]])
            rows = [{key: row.settings[key] for key in row.settings.keys() & NAMED} for row in step.loaders]
            possible = _distinct([each | row for each in possible for row in rows])  # any row of a comparison may win
            for each in possible:
                _check_settings(Settings.of(each), step, split[0])
            if not resumed:  # a run that has begun may end, and its report says the same
                _check_names(step, possible)
            _check_schedule(step, {Settings.of(each).trainer.lr_scheduler.type for each in possible})
            if (source := possible[0].get("dataset.data_path")) and (source, step.trains) not in seen:
                _check_data(source, trains=step.trains)
                seen.add((source, step.trains))
            if step.search_algorithm:
                _check_search(step, split)


def installed(text: str) -> None:
    """By its name on PyPI, or by the name that is imported. Nothing is installed or run."""
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        raise ValueError(f"{text!r} is not a requirement such as timm or timm>=1.0.") from None
    if requirement.marker and not requirement.marker.evaluate():
        return
    name = requirement.name
    versions = [found.version for found in metadata.distributions(name=name)]
    versions = versions or list(map(metadata.version, metadata.packages_distributions().get(name, ())))
    if not versions:
        raise ValueError(f"{name} is not installed. Install it first; an experiment installs nothing.")
    if not requirement.specifier.contains(versions[0], prereleases=True):
        raise ValueError(f"it needs {text}, and {versions[0]} is installed.")


def _distinct(samples: list[Sample]) -> list[Sample]:
    return list({json.dumps(each, sort_keys=True): each for each in samples}.values())


def _check_settings(settings: Settings, step: Step, allocation: Allocation) -> None:
    source = settings.dataset.data_path
    if source and not Path(source).expanduser().exists():
        message = f"{source} does not exist. Paths start from the working directory."
        if re.match(r"\w\w+:", source):  # An address or a command, whose credentials every step would store.
            message = "can't be an address. Download the data, or list the addresses of its images in a file."
        raise PlacedError(message, "dataset", "data_path")
    if source and step.trains and not data_yaml.is_yaml(source):
        raise PlacedError(f"training needs a YOLO data set's yaml, not {source}.", "dataset", "data_path")
    try:
        encoders.check(settings.encoder)
    except (ValueError, OSError) as error:
        raise PlacedError(str(error), "model") from None
    for number, row in enumerate(step.loaders):
        if row.loader == FEATURE_CACHE and settings.model.name == "none":
            raise PlacedError(f"{FEATURE_CACHE} needs a model other than none.", "loaders", number, "loader")
    if step.trains:
        if (loader := settings.dataset.loader) in GPU_DECODERS:
            message = f"training can't use {loader}, which this step or an earlier one may choose. Set another here."
            raise PlacedError(message, "dataset", "loader")
        training.train_settings(settings, allocation)
        for key in training.UNUSED:
            if key in step.searched or key in step.flat():
                raise PlacedError(
                    "has no effect in a step that trains. For half precision, set trainer.amp.", *key.split(".")
                )


def _check_names(step: Step, possible: list[Sample]) -> None:
    if step.trains and len(step.searched.get("model.name", ())) > 1 and WEIGHTS not in step.searched:
        for each in possible:
            if each.get(WEIGHTS) and not each.keys() & {DEPTH, WIDTH}:
                message = "brings its own layout, so every model.name would train the same model. Leave it out."
                raise PlacedError(message, *WEIGHTS.split("."))


def _check_schedule(step: Step, types: set[str]) -> None:
    """`types` are those that the step may run with."""
    if step.pipe_step.models_folder and "trainer.lr_scheduler.type" not in step.flat():
        return  # an hps file that is not written yet may name the type
    for name, readers in training.READ_BY.items():
        key = f"trainer.lr_scheduler.params.{name}"
        if (key in step.flat() or key in step.searched) and types.isdisjoint(readers):
            message = f"{name} has no effect on {' or '.join(sorted(types))}. Choose from {', '.join(readers)}."
            raise PlacedError(message, *(["search_space"] if key in step.searched else key.split(".")))


def _check_data(source: str, *, trains: bool) -> None:
    try:
        if data_yaml.is_yaml(source):
            described = data_yaml.describe(source)
            for split in ("train", "val") if trains else ("train",):
                described.sources(split)
        else:
            find(source)
    except (ValueError, OSError) as error:
        raise PlacedError(str(error), "dataset", "data_path") from None


def _check_search(step: Step, split: list[Allocation]) -> None:
    import_module("..search.study", __package__)  # it needs Optuna
    if step.search_algorithm and step.search_algorithm.type == "PBTHpo":
        _, each, rungs = pbt.sizes(step.search_algorithm)
        if each * rungs > MAX_EPOCHS:
            message = f"{rungs:,} rungs of {each:,} epochs are more than the {MAX_EPOCHS:,} that a training can have."
            raise PlacedError(message, "search_algorithm", "policy")
    if step.search_algorithm and "joules_per_image" in step.search_algorithm.objectives:
        place = "search_algorithm", "objective_keys"
        if len(split) > 1 and split[0].kind == "cpu":
            raise PlacedError("a CPU has one energy counter, so joules_per_image rules out parallel_search.", *place)
        if reason := sampler.probe(split[0].device)["power"]:
            raise PlacedError(f"joules_per_image can't be measured: {reason}.", *place)
