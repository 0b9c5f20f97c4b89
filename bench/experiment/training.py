"""A step's settings as a training run, and that run inside its own process."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from ..encoders import yolo
from ..results.schema import Results, Window
from ..search.sections import PlacedError
from ..system.ranks import joined
from ..training import TrainSettings, train
from ..training.settings import Stretch
from .allocation import Allocation
from .settings import SCHEDULERS, Scheduler, Settings

# What training decides by itself, so a search that trains can't vary it.
UNUSED = ("dataset.prefetch_factor", "dataset.pin_memory", "dataset.decoder", "model.precision", "model.compile")
NEEDED = {"StepLR": "step_size", "MultiStepLR": "milestones", "ExponentialLR": "gamma"}
# The parameters that only some schedules read.
READ_BY = {"gamma": tuple(NEEDED), "step_size": ("StepLR",), "milestones": ("MultiStepLR",)}


def train_settings(
    settings: Settings, allocation: Allocation, folder: Path | None = None, stretch: Stretch | None = None
) -> TrainSettings:
    dataset, model, trainer = settings.dataset, settings.model, settings.trainer
    given = {
        "size": model.size,
        "learning_rate": trainer.optimizer.params.lr,
        **trainer.optimizer.params.model_dump(exclude={"lr"}),
        **_schedule(trainer.lr_scheduler),
        "grad_clip": trainer.grad_clip,
    }
    name, weights = settings.encoder.name, model.pretrained_model_file
    if name in yolo.NAMES or not yolo.is_name(name):  # the file's layout counts, unless a depth or width is asked for
        name, weights = weights or name, None
    half = "bfloat16" if allocation.kind == "cpu" else "float16"
    return TrainSettings(
        data=Path(dataset.data_path).expanduser() if dataset.data_path else None,
        images=dataset.images,
        encoder=name,
        weights=weights,
        shuffle=dataset.shuffle,
        drop_last=dataset.drop_last,
        train_portion=dataset.train_portion,
        valid_interval=trainer.valid_interval,
        seed=trainer.seed,
        stretch=stretch,
        epochs=trainer.epochs,
        batch_size=dataset.batch_size,
        num_workers=dataset.num_workers,
        loaders=(dataset.loader,),
        device=allocation.device,
        precision=half if trainer.amp else "float32",
        ipex=model.ipex,
        optimizer=trainer.optimizer.type.lower(),
        scheduler=SCHEDULERS[trainer.lr_scheduler.type],
        weights_dir=folder,
        **{name: value for name, value in given.items() if value is not None},
    )


def _schedule(scheduler: Scheduler) -> dict[str, Any]:
    """A search may vary the type, so parameters of the other types are left unused."""
    given = scheduler.params.model_dump()
    if (needed := NEEDED.get(scheduler.type)) and given[needed] is None:
        raise PlacedError(f"{scheduler.type} needs params.{needed}.", "trainer", "lr_scheduler")
    step_size = 1 if scheduler.type == "ExponentialLR" else given["step_size"]
    return given | {"step_size": step_size, "milestones": tuple(given["milestones"] or ())}


def run(send: Callable[[Window | Results], object], settings: TrainSettings) -> None:
    """Sends each epoch as it ends, then the whole."""
    with joined(settings.device) as ranks:

        def on_epoch(loader: str, epoch: int, window: Window) -> None:
            window.memory_bytes = sum(ranks.gather(_memory()))
            send(window)

        results = train(settings, on_epoch, ranks)
    if error := results.rows[0].error:
        raise ValueError(error)
    send(results)


def _memory() -> int:
    """The activations are freed by the end of an epoch, so for this process it is the peak that counts."""
    this = psutil.Process()
    total = getattr(this.memory_info(), "peak_wset", 0)
    if sys.platform != "win32":
        import resource

        total = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    for worker in this.children(recursive=True):
        with suppress(psutil.Error):
            total += worker.memory_full_info().uss
    return total
