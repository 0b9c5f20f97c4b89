"""Settings as the lines of Python that a user would write."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import fields
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from loaders import Preprocess

# `workload.TRAINING` as text, since importing it would bring torch into the reports.
TRAINING = "loaders.Augment(crop_scale=(0.08, 1.0), flip=0.5)"


def preprocess_code(preprocess: Preprocess) -> str:
    usual = type(preprocess)(preprocess.size)
    values = {field.name: getattr(preprocess, field.name) for field in fields(preprocess)}
    changed = {name: value for name, value in values.items() if value != getattr(usual, name)}
    return f"loaders.Preprocess({', '.join([_literal(preprocess.size), *_keywords(changed)])})"


def loader_code(preprocess: str, name: str, arguments: Mapping[str, Any], *, augment: bool, device: str) -> list[str]:
    """The lines that make the dataset and the loader. `preprocess` is from `preprocess_code`."""
    keywords = _keywords({**arguments, **({} if device == "cpu" else {"device": device})})
    return [
        f"data = loaders.ImageDataset(folder, {preprocess}{f', augment={TRAINING}' if augment else ''})",
        f"loader = loaders.create({', '.join([_literal(name), 'data', *keywords])})",
    ]


def _keywords(arguments: Mapping[str, Any]) -> list[str]:
    return [f"{name}={_literal(value)}" for name, value in arguments.items()]


def _literal(value: Any) -> str:
    if isinstance(value, tuple) and len(set(value)) == 1:
        return repr(value[0])
    return json.dumps(value) if isinstance(value, str) else repr(value)
