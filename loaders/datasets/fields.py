"""A sample's other columns, and how torch collates them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from torch.utils.data._utils.collate import default_collate_fn_map

from ..sources.source import Column


class Fields(dict[str, Any]):
    """One sample's values by name. As a plain dict, one with a None or a ragged list could not be collated."""


def fields_at(columns: Mapping[str, Column], index: int) -> tuple[Fields, ...]:
    """What follows the label in a sample: its fields, or nothing if the data set has none."""
    return (Fields({name: column[index] for name, column in columns.items()}),) if columns else ()


def _collate(samples: Sequence[Fields], *, collate_fn_map: object = None) -> dict[str, list[Any]]:
    """As `Batch.fields` has them."""
    names = dict.fromkeys(name for fields in samples for name in fields)
    return {name: [fields.get(name) for fields in samples] for name in names}


default_collate_fn_map[Fields] = _collate
