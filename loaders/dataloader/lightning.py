"""Ask the Lightning Trainer that holds a loader where it stands. It ends an epoch by counting, and tells no loader."""

from __future__ import annotations

import gc
import sys
from typing import Any


def trainer_of(loader: object) -> Any:
    """The one that is training on this loader, or else None. Nothing leads from the loader to it, so this searches."""
    kinds = tuple(
        sys.modules[name].Trainer for name in ("lightning.pytorch", "pytorch_lightning") if name in sys.modules
    )
    for trainer in (each for each in gc.get_objects() if issubclass(type(each), kinds)) if kinds else ():
        held = getattr(trainer.fit_loop._combined_loader, "flattened", ())
        if trainer.state.status == "running" and any(each is loader for each in held):
            return trainer
    return None


def is_starting_an_epoch(loader: object) -> bool:
    trainer = trainer_of(loader)
    return trainer is not None and trainer.fit_loop.epoch_loop.batch_progress.current.ready == 0
