"""The timed loop. Every figure of speed in a `run` comes from here."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable
from typing import Any

import torch

from loaders.internals import devices

from ..results.schema import Window
from .build_loader import views_of


class Stopwatch:
    """`waiting_since.value` is when the loop began to wait for the loader, or infinity; a watchdog can read it."""

    def __init__(self, device: torch.device, waiting_since: Any) -> None:
        self._device = device
        self._waiting_since = waiting_since
        self._in_model = 0.0
        self.dtype: torch.dtype | None = None  # the model's, where batches may have another

    def watch(self, model: torch.nn.Module) -> None:
        """Call it once for a model. The feature cache runs that inside `next()`, which is then no wait for data."""
        model.register_forward_pre_hook(self._enter_model)
        model.register_forward_hook(self._leave_model)

    def epoch(self, loader: Iterable[Any], model: torch.nn.Module | None) -> Window:
        """From before `iter()` until the loader has ended and the device is idle."""
        images, waits = 0, []
        devices.synchronize(self._device)
        start = asked = self._ask()
        for batch in loader:
            waits.append(time.perf_counter() - asked - self._in_model)
            views = [view.to(self._device, non_blocking=True) for view in views_of(batch)]
            images += len(views[0])
            if model is not None:
                with torch.inference_mode():
                    for at in range(len(views)):
                        model(views[at].to(self.dtype) if self.dtype else views[at])
            del batch, views  # as after a training step, their buffers are free for the loader again
            asked = self._ask()
        self._waiting_since.value = math.inf
        devices.synchronize(self._device)
        return Window(images=images, seconds=time.perf_counter() - start, waits=waits)

    def _ask(self) -> float:
        self._waiting_since.value, self._in_model = time.monotonic(), 0.0
        return time.perf_counter()

    @torch.compiler.disable
    def _enter_model(self, *_: object) -> None:
        self._waiting_since.value = math.inf
        self._in_model -= time.perf_counter()

    @torch.compiler.disable
    def _leave_model(self, model: object, inputs: object, output: torch.Tensor) -> None:
        # Read one value, as a loop that logs its loss does. Until then the device is busy, and no wait starves it.
        output[(0,) * output.dim()].item()
        self._in_model += time.perf_counter()
        self._waiting_since.value = time.monotonic()
