"""A side stream on which batches are made, and the events that order it against the host and the consumer.

    mover's thread      take or fill a pinned buffer --> queue the copy and any kernels --> record `ready`
    consumer's thread   make its own stream wait for `ready` --> record_stream --> record `reached`

A pinned buffer is written again only after its `ready`. Tensors belong to the side stream's pool, and record_stream
keeps the allocator from reusing one that the consumer's queued kernels have yet to read.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from ..contracts import Loaded
from ..engine.batch_pickle import is_plain
from ..engine.thread_pool import use_one_core
from ..options import Options
from . import resolve
from .vendors import VENDORS

STAGED_BATCHES = 3
# Batches that may wait in the consumer's queue of kernels. Without a limit, a host that outruns the device fills it.
MAX_QUEUED = 3


class Sent(NamedTuple):
    loaded: Loaded
    ready: Any = None


@dataclass
class _Staging:
    """Pinned memory for one batch: a buffer for each of its tensors, in the order in which they are uploaded."""

    buffers: dict[int, torch.Tensor] = field(default_factory=dict)
    used: int = 0
    borrowed: list[torch.Tensor] = field(default_factory=list)  # pinned already, and to be kept until they are copied
    ready: Any = None

    def hold(self, tensor: torch.Tensor) -> torch.Tensor:
        if tensor.is_pinned():
            self.borrowed.append(tensor)
            return tensor
        buffer = self.buffers.get(self.used)
        if buffer is None or len(buffer) < tensor.nbytes:
            size = 1 << (tensor.nbytes - 1).bit_length()  # torch's pinned allocator rounds up like this anyway
            buffer = self.buffers[self.used] = torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True)
        self.used += 1
        staged = buffer[: tensor.nbytes]
        # torch's copy would wake its whole thread pool, on cores that are busy decoding.
        np.copyto(staged.numpy(), tensor.as_strided([tensor.numel()], [1]).view(torch.uint8).numpy())
        return staged.view(tensor.dtype).view(tensor.shape)


class HostStream:
    """A CopyStream for the CPU, where there is nothing to copy or wait for."""

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def enter(self) -> None:
        """Called once in the mover's thread, as are `send` and `upload`."""

    def send(self, make: Callable[[], Loaded]) -> Sent:
        """Make one batch on the side stream."""
        return Sent(make())

    def upload(self, tensor: torch.Tensor) -> torch.Tensor:
        """Inside `send`: the tensor on the device, with its memory format."""
        return tensor

    def receive(self, sent: Sent) -> Loaded:
        """In the consumer's thread: the batch, safe to use on the current stream."""
        return sent.loaded

    def drain(self) -> None:
        """Wait for all that is queued on the side stream."""


class PinningStream(HostStream):
    """For users who move batches themselves. torch's pinned allocator knows when their copies have ended."""

    def __init__(self, device: torch.device, accelerator: torch.device) -> None:
        self.device = device
        self._accelerator = accelerator

    def enter(self) -> None:
        torch.get_device_module(self._accelerator).set_device(self._accelerator)
        use_one_core()  # for the copies, as in torch's own thread for pinning

    def send(self, make: Callable[[], Loaded]) -> Sent:
        loaded = make()
        pinned = tree_map_only(torch.Tensor, lambda each: each.pin_memory() if is_plain(each) else each, loaded.data)
        return Sent(loaded._replace(data=pinned))


class CopyStream(HostStream):
    def __init__(self, device: torch.device, *, pin: bool) -> None:
        self.device = device
        self._pin = pin
        self._module = torch.get_device_module(device)
        self._stream = self._module.Stream(device)
        self._ring = deque(_Staging() for _ in range(STAGED_BATCHES))
        self._reached: deque[Any] = deque(maxlen=MAX_QUEUED)

    def enter(self) -> None:
        self._module.set_device(self.device)  # a new thread starts on device 0, and would make a context there
        self._module.set_stream(self._stream)

    def send(self, make: Callable[[], Loaded]) -> Sent:
        if len(self._reached) == MAX_QUEUED:
            self._reached[0].synchronize()
        self._ring.rotate()
        staging = self._ring[0]
        if staging.ready is not None:
            staging.ready.synchronize()
        staging.used = 0
        try:
            loaded = make()
        finally:
            staging.ready = self._mark(self._stream)
            if staging.borrowed:  # the workers need their buffer back
                staging.ready.synchronize()
                staging.borrowed.clear()
        return Sent(loaded, staging.ready)

    def upload(self, tensor: torch.Tensor) -> torch.Tensor:
        if not is_plain(tensor):
            return tensor  # `receive` moves it
        # Sent as contiguous memory and turned back afterwards, because torch_npu has no channels-last copy.
        order = sorted(range(tensor.dim()), key=lambda axis: -tensor.stride()[axis])
        dense = tensor.permute(order).resolve_conj().resolve_neg().contiguous()
        moved = (self._ring[0].hold(dense) if self._pin else dense).to(self.device, non_blocking=self._pin)
        return moved if order == sorted(order) else moved.permute([order.index(axis) for axis in range(len(order))])

    def receive(self, sent: Sent) -> Loaded:
        stream = self._module.current_stream(self.device)
        stream.wait_event(sent.ready)
        tensors = [leaf for leaf in tree_leaves(sent.loaded.data) if isinstance(leaf, torch.Tensor)]
        made = [tensor for tensor in tensors if tensor.device == self.device and tensor.layout == torch.strided]
        for tensor in made:
            tensor.record_stream(stream)
        self._reached.append(self._mark(stream))
        if len(made) == len(tensors):
            return sent.loaded
        return sent.loaded._replace(data=tree_map_only(torch.Tensor, lambda t: t.to(self.device), sent.loaded.data))

    def drain(self) -> None:
        self._stream.synchronize()

    def _mark(self, stream: Any) -> Any:
        event = self._module.Event(**VENDORS[self.device.type].event)
        event.record(stream)
        return event


def stream_for(options: Options) -> HostStream:
    if options.device.type != "cpu":
        return CopyStream(options.device, pin=options.pin_memory is not False)
    if options.pin_memory and (accelerator := resolve("auto")).type != "cpu":
        return PinningStream(options.device, accelerator)
    return HostStream(options.device)
