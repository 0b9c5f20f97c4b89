"""Settings as the lines of Python that a user would write. They must rebuild all that was measured."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

from ..results.schema import RecipeFacts

if TYPE_CHECKING:
    from loaders import Preprocess

# `workload.TRAINING` as text, since importing it would bring torch into the reports.
TRAINING = "loaders.Augment(crop_scale=(0.08, 1.0), flip=0.5)"
NO_AUGMENTATION = "# This has no augmentation. If your job has some, measure with it: --recipe module:transform"
ON_ORIGINAL = ("baseline", "prefetch")  # the strategies that stand for DataLoader, and so get a recipe as it is


@dataclass(frozen=True, kw_only=True)
class Setup:
    """What all rows of a run share. A recipe takes the place of `preprocess`, which is from `preprocess_code`."""

    preprocess: str
    augment: bool
    recipe: RecipeFacts | None
    device: str
    ranks: int = 1


def preprocess_code(preprocess: Preprocess) -> str:
    usual = type(preprocess)(preprocess.size)
    values = {field.name: getattr(preprocess, field.name) for field in fields(preprocess)}
    changed = {name: value for name, value in values.items() if value != getattr(usual, name)}
    return f"loaders.Preprocess({', '.join([_literal(preprocess.size), *_keywords(changed)])})"


def loader_code(setup: Setup, name: str, arguments: Mapping[str, Any]) -> list[str]:
    """A program that makes `data` and `loader` from the images in `folder`. `name` may be package.module:factory."""
    module, is_own, factory = name.partition(":")
    imports = [setup.recipe.import_line] if setup.recipe else []
    making = _making(setup, compiled=not is_own and name not in ON_ORIGINAL)
    if is_own:
        imports.append(f"from {module} import {factory.partition('.')[0]}")
        call = f"{factory}({', '.join(['data', *_keywords(arguments)])}, device=torch.device({_literal(setup.device)}))"
    else:
        trains = setup.recipe.random if setup.recipe else setup.augment
        more: dict[str, Any] = {"shuffle": True} if trains else {}
        if setup.device != "cpu":
            more["device"] = setup.device
        if setup.ranks > 1:
            more["shard"] = "even" if trains else "exact"
        call = f"loaders.create({', '.join([_literal(name), 'data', *_keywords({**arguments, **more})])})"
    return [
        f"import loaders{', torch' * ('torch.' in making + call)}",
        *imports,
        *([] if setup.recipe or setup.augment else [NO_AUGMENTATION]),
        f"data = loaders.ImageDataset(folder, {making})",
        f"loader = {call}",
    ]


def _making(setup: Setup, *, compiled: bool) -> str:
    recipe = setup.recipe
    if not recipe:
        return setup.preprocess + f", augment={TRAINING}" * setup.augment
    if compiled:
        return f"transform=loaders.compile({recipe.expression})"
    if recipe.is_list:
        return f"transform=lambda image, views={recipe.expression}: [view(image) for view in views]"
    return f"transform={recipe.expression}"


def _keywords(arguments: Mapping[str, Any]) -> list[str]:
    return [f"{name}={_literal(value)}" for name, value in arguments.items()]


def _literal(value: Any) -> str:
    if isinstance(value, tuple) and len(set(value)) == 1:
        return repr(value[0])
    return json.dumps(value) if isinstance(value, str) else repr(value)
