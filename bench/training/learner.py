"""A YOLO with its optimizer: Ultralytics' model and loss, in a plain training step that runs on any vendor's device."""

from __future__ import annotations

import math
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ..encoders import yolo
from ..encoders.spec import PRECISIONS
from ..integrations import ipex, ultralytics
from ..output.atomic_write import replacing
from ..system.ranks import Ranks
from .settings import OPTIMIZERS, TrainSettings

MOST_WARMUP_EPOCHS = 3


def build_model(settings: TrainSettings, classes: list[str]) -> Any:
    """A detector for these classes, on the CPU, with seeded weights or as many of a .pt file's as fit."""
    tasks = ultralytics.load("nn.tasks")
    if yolo.is_checkpoint(settings.encoder):
        trained = yolo.read_checkpoint(settings.encoder)
        layout = trained.yaml
    else:
        trained = yolo.read_checkpoint(settings.weights) if settings.weights else None
        layout = yolo.layout(settings.encoder)
    if trained is not None and (task := tasks.guess_model_task(trained)) != "detect":
        file = settings.weights or settings.encoder
        raise ValueError(f"{file} is a model for the task {task}. Only a detector can be trained.")
    torch.manual_seed(settings.seed)
    model = tasks.DetectionModel(layout, nc=len(classes), verbose=False)
    model.names = dict(enumerate(classes))
    if trained is not None:
        model.load(trained, verbose=False)
    return model


def learning_rate_factor(settings: TrainSettings, progress: float) -> float:
    """`progress` is in epochs, at the end of the step."""
    share = progress / settings.epochs
    whole = max(0, math.ceil(progress) - 1)  # the epochs that had ended when the step began
    if settings.scheduler == "step":
        factor = settings.gamma ** (whole // settings.step_size)
    elif settings.scheduler == "milestones":
        factor = settings.gamma ** sum(milestone <= whole for milestone in settings.milestones)
    else:
        left = {"linear": 1 - share, "cosine": (1 + math.cos(math.pi * share)) / 2, "constant": 1}[settings.scheduler]
        factor = settings.end_factor + (1 - settings.end_factor) * left
    warmup = min(settings.epochs / 10, MOST_WARMUP_EPOCHS) if settings.warmup_epochs is None else settings.warmup_epochs
    return factor * (progress / warmup if progress < warmup else 1)


class Learner:
    """Trains a copy of `model`."""

    def __init__(self, model: Any, settings: TrainSettings, ranks: Ranks) -> None:
        self._settings, self._ranks, self._original = settings, ranks, model
        self._dtype = PRECISIONS[settings.precision]
        self._rate = settings.learning_rate or OPTIMIZERS[settings.optimizer]
        self._model = deepcopy(model).to(ranks.device).train()
        self._model.args = ultralytics.load("cfg").get_cfg(overrides={"epochs": settings.epochs})
        self._optimizer = self._build_optimizer()
        self.ipex = None
        if settings.ipex:
            self.ipex = ipex.optimize(self._model, self._optimizer, dtype=self._dtype)
            self._model, self._optimizer = self.ipex.model, self.ipex.optimizer or self._optimizer
        self._scaler = _scaler(ranks.device, enabled=self._dtype == torch.float16)
        self._forward = self._model
        if ranks.count > 1:
            self._forward = nn.parallel.DistributedDataParallel(self._model, find_unused_parameters=True)

    def step(self, batch: dict[str, Any], progress: float) -> torch.Tensor:
        """The batch's loss, summed over its images. It stays on the device, so that nothing waits for it."""
        for group in self._optimizer.param_groups:
            group["lr"] = self._rate * learning_rate_factor(self._settings, progress)
        with torch.autocast(self._ranks.device.type, self._dtype, enabled=self._dtype != torch.float32):
            loss = self._forward({**batch, "img": batch["img"].float().div_(255)})[0].sum()
        self._scaler.scale(loss * self._ranks.count).backward()  # DDP averages, and the loss is a sum
        self._scaler.unscale_(self._optimizer)
        nn.utils.clip_grad_norm_(self._model.parameters(), self._settings.grad_clip)
        self._scaler.step(self._optimizer)
        self._scaler.update()
        self._optimizer.zero_grad()
        return loss.detach().float()

    def end_epoch(self) -> Any:
        """The model as it now is, in eval mode and free of IPEX's layers, with rank 0's BatchNorm statistics."""
        if hasattr(self._model.criterion, "update"):  # models with two heads shift the weight between them
            self._model.criterion.update()
        plain = deepcopy(self._original).to(self._ranks.device).eval()
        plain.load_state_dict(self._model.state_dict())
        for buffer in plain.buffers() if self._ranks.count > 1 else []:
            if buffer.is_floating_point():
                torch.distributed.broadcast(buffer, 0)
        return plain

    def save_state(self, path: Path) -> None:
        state = {
            "model": self._model.state_dict(),
            "optimizers": {self._settings.optimizer: self._optimizer.state_dict()["state"]},
            "scaler": self._scaler.state_dict(),
        }
        with replacing(path) as temporary, temporary.open("wb") as file:
            torch.save(state, file)

    def load_state(self, path: Path, epochs: int) -> None:
        """Go on after so many epochs. The optimizer keeps its own settings, which may differ from those saved."""
        state = torch.load(path, map_location="cpu", weights_only=True)
        self._model.load_state_dict(state["model"])
        moments = state["optimizers"].get(self._settings.optimizer, {})
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": moments})
        if state["scaler"]:
            self._scaler.load_state_dict(state["scaler"])
        self._model.criterion = self._model.init_criterion()
        for _ in range(epochs if hasattr(self._model.criterion, "update") else 0):
            self._model.criterion.update()

    def _build_optimizer(self) -> torch.optim.Optimizer:
        settings, learned = self._settings, [each for each in self._model.parameters() if each.requires_grad]
        groups: list[dict[str, Any]] = [
            {"params": [each for each in learned if each.ndim > 1], "weight_decay": settings.weight_decay},
            {"params": [each for each in learned if each.ndim <= 1], "weight_decay": 0.0},
        ]
        if settings.optimizer == "sgd":
            return torch.optim.SGD(groups, self._rate, momentum=settings.momentum, nesterov=settings.momentum > 0)
        adam = torch.optim.AdamW if settings.optimizer == "adamw" else torch.optim.Adam
        return adam(groups, self._rate, betas=(settings.momentum, 0.999))


def check_precision(precision: str, device: torch.device) -> None:
    if precision != "float16" or device.type == "cpu":
        return
    card = torch.get_device_module(device).get_device_properties(device)
    if not getattr(card, "has_fp64", True):
        raise ValueError(
            f"Training in float16 scales the loss in float64, which {card.name} lacks. Use --precision bfloat16."
        )


def _scaler(device: torch.device, *, enabled: bool) -> Any:
    if enabled and device.type == "npu":  # as in Ultralytics: Ascend has its own way to detect an overflow
        return torch.get_device_module(device).amp.GradScaler()
    return torch.amp.GradScaler(device.type, enabled=enabled)


def save(model: Any, path: Path, size: int) -> None:
    """As a checkpoint that `YOLO(path)` loads. A crash leaves the last whole one."""
    with replacing(path) as temporary, temporary.open("wb") as file:
        torch.save({"model": deepcopy(model).cpu(), "train_args": {"task": "detect", "imgsz": size}}, file)
