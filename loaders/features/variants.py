"""The variants of a fingerprint: models that it cannot tell apart, but that give other features for the probe."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from typing import NamedTuple

import torch

from ..stores.table import Table
from . import codec


class Variant(NamedTuple):
    number: int  # in the order in which they were first seen
    id: bytes  # its entries are kept under this. It is random, so that none outlives a damaged record
    shape: tuple[int, ...]  # of the probe
    dtype: torch.dtype
    setup: str  # what decided the rounding of `features`
    noise: float  # the largest distance that was seen between two runs
    features: torch.Tensor | None  # None if the model refused the probe


class Variants:
    """Those of one fingerprint, oldest first."""

    def __init__(self, table: Table, fingerprint: bytes) -> None:
        self._table, self._fingerprint = table, fingerprint
        self.read()

    def read(self) -> None:
        records = {int.from_bytes(key[-4:], "big"): value for key, value in self._table.scan(self._fingerprint)}
        self.known = [variant for number in sorted(records) if (variant := _unpack(number, records[number]))]
        self._next_number = max(records, default=-1) + 1

    def add(
        self, shape: tuple[int, ...], dtype: torch.dtype, setup: str, noise: float, features: torch.Tensor | None
    ) -> Variant | None:
        """None if another process has just added one, which is then among `known`."""
        ours = Variant(self._next_number, os.urandom(16), shape, dtype, setup, noise, features)
        self._table.put_first(self._fingerprint + ours.number.to_bytes(4, "big"), _pack(ours))
        self.read()
        return None if any(each.number == ours.number and each.id != ours.id for each in self.known) else ours


def _pack(variant: Variant) -> bytes:
    dtype = str(variant.dtype).removeprefix("torch.")
    line = json.dumps([variant.id.hex(), variant.shape, dtype, variant.setup, variant.noise]).encode()
    return line + b"\n" + (b"" if variant.features is None else codec.pack(variant.features[None])[0])


def _unpack(number: int, record: memoryview | None) -> Variant | None:
    line, _, entry = bytes(record or b"").partition(b"\n")
    with suppress(ValueError, TypeError, KeyError):
        name, shape, dtype, setup, noise = json.loads(line)
        row = codec.unpack(memoryview(entry))
        features = codec.stack([row])[0] if row else None
        return Variant(number, bytes.fromhex(name), tuple(shape), vars(torch)[dtype], setup, float(noise), features)
    return None
