"""The settings that `tune` saves: a JSON object of keyword arguments for `loaders.create`.

Format 1 is the one without a `format` key, so that `create(dataset=data, **json.load(file))` works as it stands.
Any later format must carry its number, and is refused here.
"""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import loaders
from loaders.internals import DECODERS, MAX_PREFETCH, MAX_WORKERS, one_of, read_text, whole_number

from ..encoders import user
from .atomic_write import replacing

FORMAT = 1
MAX_BYTES = 1 << 16
NUMBERS = {"batch_size": (1, None), "num_workers": (0, MAX_WORKERS), "prefetch_factor": (1, MAX_PREFETCH)}
KEYS = ("name", *NUMBERS, "pin_memory", "decoder")


def save(path: Path, arguments: Mapping[str, Any]) -> Path:
    text = json.dumps(_checked(arguments), indent=2)
    with replacing(path) as temporary:
        temporary.write_text(text + "\n", encoding="ascii")
    return path


def load(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Keyword arguments for `create`, checked. `name` is always there; any other of KEYS may be missing."""
    path = Path(path).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"{path} is not a file. Give the settings.json that `loaderbench tune` saved.")
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is over {MAX_BYTES >> 10} KiB, too large to be saved settings.")
    text = read_text(path)
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not JSON: {error}.") from None
    if not isinstance(content, dict):
        raise ValueError(f'{path} must hold one JSON object, such as {{"name": "threads", "batch_size": 32}}.')
    if (found := content.pop("format", FORMAT)) != FORMAT:
        raise ValueError(f"{path} has format {found}, and this release reads {FORMAT}. Upgrade loaderbench.")
    try:
        return _checked(content)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _checked(arguments: Mapping[str, Any]) -> dict[str, Any]:
    given = {one_of("A setting", key, KEYS): value for key, value in arguments.items() if value is not None}
    if not user.is_reference(str(given.get("name"))):  # the user's own loader, for `run --settings`
        one_of("name", given.get("name"), loaders.names())
    for key in NUMBERS.keys() & given:
        given[key] = whole_number(key, given[key], *NUMBERS[key])
    if "decoder" in given:
        one_of("decoder", given["decoder"], DECODERS)
    if not isinstance(given.get("pin_memory", False), bool):
        raise ValueError(f"pin_memory must be true or false, not {given['pin_memory']!r}.")
    return given
