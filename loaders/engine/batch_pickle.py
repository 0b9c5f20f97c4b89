"""Send any collated batch between processes: large tensors through a slot, everything else in a pickle.

torch's own way makes a shared file for every tensor, which fills /dev/shm and holds a descriptor for each one kept.
"""

from __future__ import annotations

import io
import pickle
from typing import Any, NamedTuple

import numpy as np
import torch

from .buffers import ALIGNMENT

LARGE_BYTES = 64 << 10  # smaller tensors are copied, so that keeping a batch's labels does not hold its slot


class PickledBatch(NamedTuple):
    pickled: bytes
    length: int  # bytes used in the slot

    def open(self, memory: np.ndarray | None) -> Any:
        return _Unpacker(self.pickled, memory).load()


def pack(value: Any, slot: np.ndarray) -> PickledBatch:
    stream = io.BytesIO()
    packer = _Packer(stream, slot)
    packer.dump(value)
    return PickledBatch(stream.getvalue(), packer.used)


class _Packer(pickle.Pickler):
    def __init__(self, stream: io.BytesIO, slot: np.ndarray) -> None:
        super().__init__(stream, pickle.HIGHEST_PROTOCOL)
        self._slot = slot
        self.used = 0

    def persistent_id(self, value: Any) -> Any:
        if type(value) is not torch.Tensor or value.layout != torch.strided or not value.numel():
            return None
        if value.requires_grad or value.is_quantized or value.is_nested or not value.is_cpu:
            return None
        strides = torch.empty_like(value, device="meta").stride()  # dense, and in the same memory format
        where: int | bytearray = self.used
        if LARGE_BYTES <= value.nbytes <= len(self._slot) - self.used:
            self.used = min(len(self._slot), self.used - (-value.nbytes // ALIGNMENT) * ALIGNMENT)
        else:
            where = bytearray(value.nbytes)
        record = (where, value.dtype, tuple(value.shape), strides)
        _tensor(self._slot, *record).copy_(value)
        return record


class _Unpacker(pickle.Unpickler):
    def __init__(self, pickled: bytes, memory: np.ndarray | None) -> None:
        super().__init__(io.BytesIO(pickled))
        self._memory = memory

    def persistent_load(self, record: Any) -> torch.Tensor:
        return _tensor(self._memory, *record)


def _tensor(
    memory: Any, where: int | bytearray, dtype: torch.dtype, shape: tuple[int, ...], strides: tuple[int, ...]
) -> torch.Tensor:
    buffer, offset = (memory, where) if isinstance(where, int) else (where, 0)
    flat = torch.frombuffer(buffer, dtype=dtype, count=torch.Size(shape).numel(), offset=offset)
    return flat.as_strided(shape, strides)
