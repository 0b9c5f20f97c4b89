"""How long the accelerator stood idle while the host waited for a batch.

    host      step ----| wait for a batch |---- step
    stream    kernels of the step ....... A      B kernels of the next step

Event A is queued when the wait begins and B when it ends. The device reaches A when it runs out of work, so the time
from A to B is what the wait cost it: none, if it was still busy. Events are read once they are done, never waited for.
"""

from __future__ import annotations

import sys
from collections import deque
from typing import Any

from .log import Record

KINDS = ("cuda", "xpu", "npu")


class DeviceClock:
    def __init__(self, kind: str, module: Any, index: int) -> None:
        self.name = f"{kind}:{index}"
        self._module, self._index = module, index
        self._pending: deque[tuple[Record, Any, Any]] = deque()

    @classmethod
    def find(cls) -> DeviceClock | None:
        """The device on which the job holds memory. An event on any other would create a context there."""
        for kind in KINDS:
            module = vars(sys.modules["torch"]).get(kind)
            if module and module.is_initialized():
                for index in (module.current_device(), *range(module.device_count())):
                    if module.memory_reserved(index):
                        return cls(kind, module, index)
        return None

    def mark(self) -> Any:
        """None while a graph is being captured, which an event would become part of."""
        capturing = getattr(self._module, "is_current_stream_capturing", None)
        if capturing and self._module.current_device() == self._index and capturing():
            return None
        event = self._module.Event(enable_timing=True)
        event.record(self._module.current_stream(self._index))
        return event

    def finish(self, record: Record, began: Any) -> None:
        if ended := self.mark():
            self._pending.append((record, began, ended))
            while self._pending and self._pending[0][1].query() and self._pending[0][2].query():
                record, began, ended = self._pending.popleft()
                record.set("idle", max(0.0, began.elapsed_time(ended) / 1000))
