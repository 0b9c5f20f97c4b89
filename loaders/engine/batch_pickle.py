"""Send any collated batch between processes: large arrays through a slot, and everything else in a pickle.

torch's own way makes a shared file for every tensor, which costs page faults and a descriptor for each one kept.
"""

from __future__ import annotations

import io
import pickle
from multiprocessing.reduction import ForkingPickler
from typing import Any, NamedTuple

import numpy as np
import torch
from torchvision.tv_tensors import TVTensor

from .buffers import ALIGNMENT

LARGE_BYTES = 64 << 10  # smaller arrays are copied, so that keeping a batch's labels does not hold its slot


class PickledBatch(NamedTuple):
    pickled: bytes
    spans: list[tuple[int, int]]  # where its large arrays start and stop in the slot

    @property
    def length(self) -> int:
        return max((stop for _, stop in self.spans), default=0)

    def open(self, memory: np.ndarray | None) -> Any:
        """Each large array keeps `memory` alive."""
        whole = memoryview(b"" if memory is None else memory.data)
        return pickle.loads(self.pickled, buffers=[whole[start:stop] for start, stop in self.spans])


class SlotWriter:
    """One batch's use of a slot. What does not fit goes into the pickle."""

    def __init__(self, slot: np.ndarray) -> None:
        self._slot = slot
        self._used = 0
        self._spans: list[tuple[int, int]] = []
        self.sources: list[int] = []  # the addresses of the large arrays that were packed

    def room(self, size: int) -> np.ndarray | None:
        """It keeps the very array of the slot alive."""
        start = self._reserve(size)
        return None if start is None else self._slot[start : start + size]

    def empty(
        self, shape: tuple[int, ...], dtype: torch.dtype, memory_format: torch.memory_format = torch.contiguous_format
    ) -> torch.Tensor:
        """A tensor that will need no copy. It keeps the very array of the slot alive."""
        like = torch.empty(shape, dtype=dtype, device="meta", memory_format=memory_format)
        if (start := self._reserve(like.nbytes)) is None:
            return torch.empty_like(like, device="cpu")
        return tensor_on(self._slot.data[start : start + like.nbytes], dtype, shape, like.stride())

    def pack(self, value: Any, *, as_torch_does: bool = False) -> PickledBatch:
        """`as_torch_does` is for what is not a plain tensor, such as one on a GPU."""
        pickler = _Pickler(stream := io.BytesIO(), 5, buffer_callback=self._stays_in_pickle)
        pickler.keeps_shared = as_torch_does
        if as_torch_does:
            pickler.dispatch_table = ForkingPickler(stream).dispatch_table
        pickler.dump(value)
        return PickledBatch(stream.getvalue(), self._spans)

    def _reserve(self, size: int) -> int | None:
        start = self._used
        if not LARGE_BYTES <= size <= len(self._slot) - start:
            return None
        self._used -= -size // ALIGNMENT * ALIGNMENT
        return start

    def _is_sent(self, start: int, stop: int) -> bool:
        """Arrays that share memory in the worker must not do so in the training process."""
        return any(start < end and begin < stop for begin, end in self._spans)

    def _stays_in_pickle(self, buffer: pickle.PickleBuffer) -> bool:
        data = np.frombuffer(buffer.raw(), np.uint8)
        if len(data) < LARGE_BYTES:
            return True
        self.sources.append(data.ctypes.data)
        start: int | None = data.ctypes.data - self._slot.ctypes.data
        if start is None or not 0 <= start < len(self._slot) or self._is_sent(start, start + len(data)):
            if (start := self._reserve(len(data))) is None:
                return True
            self._slot[start : start + len(data)] = data
        self._spans.append((start, start + len(data)))
        return False


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether a copy of its bytes is a copy of the tensor."""
    special = tensor.requires_grad or tensor.is_quantized or tensor.is_nested or tensor.layout != torch.strided
    return type(tensor) is torch.Tensor and tensor.is_cpu and not special and tensor.numel() > 0


class _Pickler(pickle.Pickler):
    keeps_shared = False

    def reducer_override(self, value: Any) -> Any:
        if type(value) is np.ndarray and not value.flags.writeable:  # a multiprocessing queue gives a writable one
            return value.copy("K").__reduce_ex__(5)
        if isinstance(value, TVTensor):
            return _subclass, (value.as_subclass(torch.Tensor), type(value), vars(value))
        if type(value) is not torch.Tensor or not is_plain(value) or (self.keeps_shared and value.is_shared()):
            return NotImplemented
        value = value.resolve_conj().resolve_neg()
        if value.stride() != torch.empty_like(value, device="meta").stride():
            value = value.clone()  # dense, and in the same memory format
        flat = value.as_strided([value.numel()], [1]).view(torch.uint8).numpy()
        return tensor_on, (pickle.PickleBuffer(flat), value.dtype, tuple(value.shape), value.stride())


def tensor_on(buffer: Any, dtype: torch.dtype, shape: tuple[int, ...], strides: tuple[int, ...]) -> torch.Tensor:
    """Not a view, which some in-place methods refuse."""
    return torch.frombuffer(buffer, dtype=dtype).as_strided(shape, strides).data


def _subclass(tensor: torch.Tensor, kind: type[TVTensor], attributes: dict[str, Any]) -> TVTensor:
    wrapped = tensor.as_subclass(kind)
    vars(wrapped).update(attributes)
    return wrapped
