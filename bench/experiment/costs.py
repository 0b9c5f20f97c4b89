"""What a model costs for one image: its operations, its parameters and its latency on this host."""

from __future__ import annotations

from collections.abc import Callable
from statistics import median
from types import SimpleNamespace

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from loaders.internals import data_yaml, devices

from .. import encoders, synthetic
from ..encoders import EncoderSpec
from ..measure.stopwatch import Stopwatch
from ..search.trial import Figures
from ..training import TrainSettings, learner

NAMES = {"flops", "params", "latency"}
WARM_UPS, RUNS = 3, 15


class _Predictions(nn.Module):
    """A detector in eval mode also returns its raw maps."""

    def __init__(self, detector: nn.Module) -> None:
        super().__init__()
        self.detector = detector

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.detector(images)[0]


def measure(send: Callable[[Figures], object], model_spec: EncoderSpec | TrainSettings, device_name: str) -> None:
    """Of the whole detector for a step that trains, and of the encoder for one that doesn't."""
    device = devices.resolve(device_name)
    model: nn.Module | None
    if isinstance(model_spec, TrainSettings):
        classes = data_yaml.describe(model_spec.data or synthetic.ensure(model_spec.images).yaml).classes
        model = _Predictions(learner.build_model(model_spec, classes)).eval().to(device)
        image = torch.zeros((1, 3, model_spec.size, model_spec.size), device=device)
    else:
        encoder = encoders.build(model_spec, device)
        model = encoder.model
        image = torch.zeros((1, 3, *encoder.preprocess.size), dtype=encoder.preprocess.dtype, device=device)
    if model is None:
        send(dict.fromkeys(NAMES, 0.0))
        return
    # The counter sees neither inside a compiled model nor inside fused attention.
    with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        getattr(model, "_orig_mod", model)(image)
    stopwatch = Stopwatch(device, SimpleNamespace())
    seconds = [stopwatch.epoch([image], model).seconds for _ in range(WARM_UPS + RUNS)][WARM_UPS:]
    params = sum(parameter.numel() for parameter in model.parameters())
    send({"flops": counter.get_total_flops() / 1e9, "params": params / 1e3, "latency": 1000 * median(seconds)})
