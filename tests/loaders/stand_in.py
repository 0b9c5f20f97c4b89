"""A recording stand-in for torch.cuda, torch.xpu and torch.npu. Nothing here runs on an accelerator.

Work is done at once on the CPU, but counts as unfinished until a wait proves otherwise: each stream, and the host, has
a clock that says how much of every stream's work it is sure to come after. A use without that proof is a race.
"""

import threading
from collections import Counter
from contextlib import nullcontext
from typing import NamedTuple

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from loaders import devices

real_to, real_empty = torch.Tensor.to, torch.empty


class Device(NamedTuple):
    """torch.device("npu") needs torch_npu, which changes torch for the whole process."""

    type: str
    index: int

    def __str__(self):
        return f"{self.type}:{self.index}"


class Call(NamedTuple):
    name: str
    stream: object
    thread: str
    detail: object = None


class Block(NamedTuple):
    """Device memory, with the work that last wrote it and the streams for which the allocator would hold it."""

    keep: torch.Tensor
    stream: object
    tick: int
    held_for: set


class Stream:
    def __init__(self, module):
        self.module, self.clock = module, Counter()

    def queue(self):
        self.clock |= self.module.host
        self.clock[self] += 1
        return self.clock[self]

    def wait_event(self, event):
        self.module.note("wait_event", self)
        self.clock |= event.clock

    def synchronize(self):
        self.module.note("stream.synchronize", self)
        self.module.reach(self.clock)

    @property
    def unfinished(self):
        return self.clock[self] - self.module.host[self]


class Event:
    def __init__(self, module):
        self.module, self.clock, self.stream = module, Counter(), None

    def record(self, stream):
        self.module.note("record", stream)
        self.clock, self.stream = stream.clock.copy(), stream

    def synchronize(self):
        self.module.note("event.synchronize", self.stream)
        self.module.reach(self.clock)


class OnDevice(torch.Tensor):
    module = None

    @property
    def device(self):
        return self.module.device

    def record_stream(self, stream):
        self.module.note("record_stream", stream)
        self.module.blocks[address(self)].held_for.add(stream)

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunctionSubclass():
            result = function(*args, **kwargs or {})
            tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
            in_place = function.__name__ == "__setitem__" or (tensors and result is tensors[0])
            fresh = isinstance(result, torch.Tensor) and address(result) not in map(address, tensors)
            if in_place or fresh or function.__name__ == "tolist":
                cls.module.run(tensors, result if fresh else tensors[0] if in_place else None)
            return tree_map_only(torch.Tensor, lambda tensor: tensor.as_subclass(cls), result)


def address(tensor):
    with torch._C.DisableTorchFunctionSubclass():
        return tensor.untyped_storage().data_ptr()


class AsTorchs:
    """In torch's modules, `device` is a context manager."""

    def __init__(self, module):
        self._module = module

    def __getattr__(self, name):
        return getattr(self._module, name)

    def device(self, device):
        assert device == self._module.device
        return nullcontext()


class Module:
    """The second device of its kind, so that a thread that was left on the first one shows."""

    def __init__(self, kind, monkeypatch):
        self.device = Device(kind, 1) if kind == "npu" else torch.device(kind, 1)
        self.calls, self.races, self.blocks, self.pinned = [], [], {}, {}
        self.host, self.default = Counter(), Stream(self)
        self._streams, self._copies, self._local, self._lock = [self.default], [], threading.local(), threading.RLock()
        resolve, get_module = devices.resolve, torch.get_device_module
        monkeypatch.setattr(OnDevice, "module", self)
        monkeypatch.setattr(devices, "resolve", lambda name: self.device if name == kind else resolve(name))
        monkeypatch.setattr(
            torch, "get_device_module", lambda d: AsTorchs(self) if d in (self.device, kind) else get_module(d)
        )
        monkeypatch.setattr(devices, "count", lambda asked: 2 * (asked == kind))
        monkeypatch.setattr(torch, "empty", self._empty)
        monkeypatch.setattr(torch.Tensor, "to", lambda *args, **kwargs: self._to(*args, **kwargs))
        monkeypatch.setattr(torch.Tensor, "is_pinned", lambda tensor: self.is_pinned(tensor))
        monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: self._pin(tensor.clone()))

    def Stream(self, device):
        assert device == self.device
        self._streams.append(Stream(self))
        return self._streams[-1]

    def Event(self, **options):
        assert set(options) <= ({"enable_timing"} if self.device.type == "xpu" else {"enable_timing", "blocking"})
        return Event(self)

    def current_device(self):
        return self.device.index

    def set_device(self, device):
        self._local.device = device

    def set_stream(self, stream):
        self._local.stream = stream

    def current_stream(self, device=None):
        return getattr(self._local, "stream", self.default)

    def synchronize(self, device):
        self.note("synchronize", None)
        for stream in self._streams:
            self.reach(stream.clock)

    def note(self, name, stream, detail=None):
        thread = threading.current_thread()
        self.calls.append(Call(name, stream, thread.name, detail))
        if thread is not threading.main_thread() and getattr(self._local, "device", None) != self.device:
            self.races.append(f"{name} in a thread that is on another device")

    def reach(self, clock):
        """The host learns that work has ended. Until now, a copy's source had to stay as it was."""
        with self._lock:
            self.host = self.host | clock.copy()
            if any(not torch.equal(source, before) for source, before, *_ in self._copies):
                self.races.append("a host buffer was overwritten during its copy")
            self._copies = [copy for copy in self._copies if copy[3] > self.host[copy[2]]]

    @property
    def copying(self):
        return bool(self._copies)

    def run(self, inputs, output):
        """A kernel on the current stream; or, with no output, a read back to the host."""
        stream = self.current_stream()
        tick = stream.queue()
        self.note("kernel", stream)
        for block in (self.blocks[address(tensor)] for tensor in inputs):
            if stream.clock[block.stream] < block.tick:
                self.races.append("a tensor was read before it was written")
            if stream is self.default and stream not in block.held_for:
                self.races.append("a tensor could be reused while another stream reads it")
        if output is None:
            self.reach(stream.clock)
        else:
            self.blocks[address(output)] = Block(output, stream, tick, {stream})

    def adopt(self, tensor):
        self.run([], tensor)
        return tensor.as_subclass(OnDevice)

    def is_pinned(self, tensor):
        return any(0 <= address(tensor) - start < block.nbytes for start, block in list(self.pinned.items()))

    def _pin(self, tensor):
        self.note("pin", None)
        self.pinned[address(tensor)] = tensor
        return tensor

    def _empty(self, *size, pin_memory=False, **options):
        tensor = real_empty(*size, **options)
        return self._pin(tensor) if pin_memory else tensor

    def _to(self, tensor, *args, non_blocking=False, **kwargs):
        if args != (self.device,):
            return real_to(tensor, *args, **kwargs)
        if isinstance(tensor, OnDevice):
            return tensor
        stream, moved = self.current_stream(), tensor.detach().clone()
        tick = stream.queue()
        self.blocks[address(moved)] = Block(moved, stream, tick, {stream})
        self.note("copy", stream, (tensor.dtype, tensor.dim(), self.is_pinned(tensor), non_blocking))
        if self.device.type == "npu" and not tensor.is_contiguous():
            self.races.append("torch_npu was asked to keep a memory format")
        with self._lock:
            self._copies.append((tensor, moved.clone(), stream, tick))
        if not non_blocking:
            self.reach(stream.clock)
        return moved.as_subclass(OnDevice)


def consume(tensor):
    """Read the tensor on the current stream, as a model would, without making the host wait. Gives its values."""
    assert tensor.device == OnDevice.module.device
    return tensor.clone().as_subclass(torch.Tensor)
