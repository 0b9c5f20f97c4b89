"""One image's features as bytes: a line such as `float32 197 768`, then the values."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import torch

from .fingerprint import raw_bytes

LONGEST_HEADER = 128


class Form(NamedTuple):
    dtype: torch.dtype
    shape: tuple[int, ...]
    length: int  # of the values, in bytes


class Row(NamedTuple):
    form: Form
    values: memoryview


def pack(features: torch.Tensor) -> list[bytes]:
    header = _header(features.dtype, features.shape[1:])
    return [header + row.data for row in raw_bytes(features).reshape(len(features), -1)]


def entry_of(row: Row) -> bytes:
    return _header(row.form.dtype, row.form.shape) + row.values


def unpack(entry: memoryview | None) -> Row | None:
    """None unless the entry is what `pack` writes."""
    if entry is not None:
        header = bytes(entry[:LONGEST_HEADER]).partition(b"\n")[0]
        form, values = _form(header), entry[len(header) + 1 :]
        if form and form.length == len(values):
            return Row(form, values)
    return None


def stack(rows: Sequence[Row]) -> torch.Tensor:
    form = rows[0].form
    if other := next((row.form for row in rows if row.form != form), None):
        raise ValueError(
            f"Features of {form.dtype} {list(form.shape)} and {other.dtype} {list(other.shape)} cannot share a batch. "
            "The model must give every image the same shape."
        )
    values = bytearray().join([row.values for row in rows])
    return torch.frombuffer(values, dtype=form.dtype).view(len(rows), *form.shape)


def _header(dtype: torch.dtype, shape: Sequence[int]) -> bytes:
    return " ".join([str(dtype).removeprefix("torch."), *map(str, shape)]).encode() + b"\n"


@lru_cache(64)
def _form(header: bytes) -> Form | None:
    name, *sides = header.split(b" ")
    dtype = vars(torch).get(name.decode("latin-1"))
    if not isinstance(dtype, torch.dtype) or not all(side.isdigit() and int(side) for side in sides):
        return None
    shape = tuple(map(int, sides))
    return Form(dtype, shape, math.prod(shape) * dtype.itemsize)
