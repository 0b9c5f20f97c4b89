"""Which models a step runs: those described in `models_folder`, in `model_desc_file` or in `model_desc`."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from pydantic import BeforeValidator

from loaders.internals import read_text

from ..encoders import yolo
from ..search import folder as stored
from ..search.sections import ONE_OR_MORE, Section, among
from ..search.space import Sample
from .settings import ARCHITECTURE, DEPTH, WEIGHTS, WIDTH, Backbone, Model, Settings, leaves, starting_from
from .yaml_file import MAX_BYTES, explain, placed

if TYPE_CHECKING:
    from .schema import Step

RUN_FOLDER = "{local_base_path}"
IN_THIS_RUN = re.compile(re.escape(RUN_FOLDER) + r"/+output/+(?P<step>[^/]+)/*(?P<file>(?<=/)desc_[^/]+\.json)?")
MAX_MODELS = 1000


def _yolo(name: Any) -> str:
    name = str(name).strip()
    if not _describable(name.lower()):
        raise ValueError(f"{name} is not a YOLO, and Vega's own networks are not supported. Choose {yolo.CHOICES}.")
    return name if yolo.is_checkpoint(name) else name.lower()


def _describable(name: str) -> bool:
    return yolo.is_name(name) or yolo.is_checkpoint(name)


class DescribedBackbone(Backbone):
    type: Annotated[str, BeforeValidator(_yolo)] | None = None  # None is the step's model.name


class Description(Section):
    refused = dict.fromkeys(("type", "head", "super_network"), "Describe a YOLO under backbone; it brings its head.")

    modules: Annotated[list[Annotated[str, among("backbone")]], ONE_OR_MORE] = ["backbone"]
    backbone: DescribedBackbone

    @property
    def architecture(self) -> Sample:
        """None stands for the model's own depth or width, whatever an earlier step chose."""
        backbone = self.backbone
        return ({"model.name": backbone.type} if backbone.type else {}) | {
            DEPTH: backbone.depth,
            WIDTH: backbone.base_channel,
        }


class DescribedModel(Model):
    model_desc: Description | None = None
    model_desc_file: str | None = None


class Described(NamedTuple):
    architecture: Sample
    settings: Sample  # from the hps file beside the description


def models(step: Step, inherited: Sample, run: Path, before: str | None) -> dict[str, Sample]:
    """Each model's settings, by its id if it has one. `before` names the step before, if its choices are to be trained.

    Of a model's hps file, what tells it from the folder's other models wins over inherited settings. The rest gives
    way to them, or a step in between would have tuned in vain.
    """
    found = _find(step, run)
    if not found and before and step.pipe_step.type == "TrainPipeStep" and not step.flat().keys() & ARCHITECTURE:
        found = _in_folder(run / "output" / before, required=False)
    found = found or {"": Described({}, {})}
    every = [each.settings for each in found.values()]
    distinct = {key for each in every for key in each if any(other.get(key) != each[key] for other in every)}
    architectures = [each.architecture for each in found.values()]
    if distinct & set(ARCHITECTURE) or any(each != architectures[0] for each in architectures):
        distinct.add(WEIGHTS)  # they fit one of the models at most, and would give it a head start
    shared = {key: value for key, value in inherited.items() if key not in distinct}
    chosen = {
        name: starting_from(_overlaid(each, shared), own_settings(step, each), step.searched)
        for name, each in found.items()
    }
    with placed("model", "pretrained_model_file"):
        check_weights(chosen.values())
    return chosen


def own_settings(step: Step, described: Described) -> Sample:
    """A description wins over the step's keys, where it gives a value."""
    given = {key: value for key, value in described.architecture.items() if value is not None}
    return described.architecture | step.flat() | given


def check_weights(models: Iterable[Sample]) -> None:
    """Without a depth or width, a file of weights brings its own layout, so two names would train the same model."""
    names: dict[str, str] = {}
    for each in models:
        if WEIGHTS in each and not each.keys() & {DEPTH, WIDTH}:
            file, name = each[WEIGHTS], Settings.of(each).model.name
            if names.setdefault(file, name) != name:
                raise ValueError(
                    f"{file} can't be both {names[file]} and {name}. "
                    "Give each model its own model.pretrained_model_file, in its hps_ID.json."
                )


def foreseen(step: Step, earlier: Sequence[str]) -> list[Described]:
    """As far as they can be read before the run. What the run itself will write must come from an earlier step."""
    path, place = step.pipe_step.models_folder, ("pipe_step", "models_folder")
    if not path:
        path, place = step.model.model_desc_file, ("model", "model_desc_file")
    if not path or RUN_FOLDER not in path:
        return list(_find(step, Path()).values()) or [Described({}, {})]
    with placed(*place):
        named, file = IN_THIS_RUN.fullmatch(path), "" if step.pipe_step.models_folder else "desc_ID.json"
        if not named or named["step"] not in earlier or bool(named["file"]) != bool(file):
            choices = ", ".join(f"{RUN_FOLDER}/output/{name}/{file}" for name in earlier) or "a path outside this run"
            raise ValueError(f"{path} is not the output of an earlier step. Choose from {choices}.")
    return [Described({}, {})]


def write(path: Path, settings: Sample) -> None:
    """Only a YOLO has a description."""
    chosen = Settings.of(settings)
    if _describable(chosen.model.name):
        backbone = {"type": chosen.model.name, **chosen.network.backbone.model_dump(exclude_none=True)}
        stored.write(path, {"modules": ["backbone"], "backbone": backbone})


def _overlaid(described: Described, inherited: Sample) -> Sample:
    """Inherited weights belong to the inherited architecture, and those in an hps file to its own."""
    return described.settings | starting_from(inherited, described.architecture)


def _find(step: Step, run: Path) -> dict[str, Described]:
    def located(path: str) -> Path:
        return Path(path.replace(RUN_FOLDER, str(run))).expanduser()

    if folder := step.pipe_step.models_folder:
        with placed("pipe_step", "models_folder"):
            return _in_folder(located(folder), required=True)
    if file := step.model.model_desc_file:
        with placed("model", "model_desc_file"):
            return {"": Described(_architecture(located(file)), {})}
    return {"": Described(step.model.model_desc.architecture, {})} if step.model.model_desc else {}


def _in_folder(folder: Path, *, required: bool) -> dict[str, Described]:
    if not folder.is_dir():
        raise ValueError(f"{folder} is not a folder. Paths start from the working directory.")
    files, settings = (_by_id(folder, kind) for kind in ("desc", "hps"))
    if (required and not files) or len(files) > MAX_MODELS:
        raise ValueError(f"{folder} must hold from 1 to {MAX_MODELS:,} files named desc_ID.json, not {len(files):,}.")
    return {
        name: Described(_architecture(files[name]), _settings(settings[name]) if name in settings else {})
        for name in sorted(files, key=lambda name: (len(name), name))
    }


def _by_id(folder: Path, kind: str) -> dict[str, Path]:
    pattern = re.compile(rf"{kind}_(.+)\.json", re.IGNORECASE)
    return {named[1]: path for path in folder.iterdir() if (named := pattern.fullmatch(path.name))}


def _architecture(path: Path) -> Sample:
    content = _read(path)
    try:
        return Description.model_validate(content).architecture
    except ValueError as error:
        raise _mistake(path, error) from None


def _settings(path: Path) -> Sample:
    """Ours have dotted keys, and Vega's are nested."""
    content = _read(path)
    try:
        return Settings.of(dict(leaves(content))).flat()
    except ValueError as error:
        raise _mistake(path, error) from None


def _mistake(path: Path, error: ValueError) -> ValueError:
    place, message = explain(error)
    return ValueError(f"{path}, {'.'.join(map(str, place))}: {message}")


def _read(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise ValueError(f"{path} is not a file. Paths start from the working directory.")
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is over {MAX_BYTES >> 10} KiB, too large to describe a model.")
    try:
        content = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not JSON: {error}.") from None
    if not isinstance(content, dict):
        raise ValueError(f"{path} should hold keys and values.")
    if (found := content.pop("format", stored.FORMAT)) != stored.FORMAT:
        raise ValueError(f"{path} has format {found}, and this release reads {stored.FORMAT}. Upgrade loaderbench.")
    return content
