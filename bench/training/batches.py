"""Our loaders and Ultralytics' behind one interface: epochs of batches in Ultralytics' form, on the device."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import loaders
from loaders import DetectionBatch, DetectionDataset
from loaders.internals import default_workers

from ..integrations import ultralytics
from ..system.ranks import Ranks
from . import peer
from .settings import PEERS, TrainSettings

TENSORS = ("img", "cls", "bboxes", "batch_idx")


def as_ultralytics(batch: DetectionBatch) -> dict[str, Any]:
    """The images must be bytes: Ultralytics divides by 255 whatever their dtype."""
    tensors = batch.images, batch.classes.float()[:, None], batch.boxes, batch.batch_index.float()
    return {**dict(zip(TENSORS, tensors, strict=True)), "im_file": batch.paths}


def workers_of(settings: TrainSettings) -> int:
    return default_workers() if settings.num_workers is None else settings.num_workers


class Ours:
    def __init__(
        self, name: str, dataset: DetectionDataset, settings: TrainSettings, ranks: Ranks, scratch: Path
    ) -> None:
        dataset.mosaic = True
        self.loader = loaders.create(
            name,
            dataset,
            batch_size=settings.batch_size,
            num_workers=workers_of(settings),
            shuffle=settings.shuffle,
            drop_last=settings.drop_last,
            seed=settings.seed,
            device=ranks.device,
            on_error="skip",
            shard="even",
            cache_dir=scratch if name == "pixel-cache" else None,
        )
        self.steps = len(self.loader)
        if not self.steps:
            self.loader.close()
            raise ValueError(f"drop_last leaves no batch of {settings.batch_size} from {len(dataset)} training images.")

    def epoch(self, number: int) -> Iterator[dict[str, Any]]:
        self.loader.set_epoch(number)
        return map(as_ultralytics, self.loader)

    def close_mosaic(self) -> None:
        self.loader.dataset.mosaic = False

    def left_out(self) -> list[str]:
        return [f"{path}: {reason}" for path, reason in self.loader.skipped]


class Theirs:
    def __init__(
        self, name: str, dataset: DetectionDataset, settings: TrainSettings, ranks: Ranks, scratch: Path
    ) -> None:
        self._device, self._paths = ranks.device, dataset.paths
        self.loader = peer.build_loader(
            dataset,
            scratch,
            batch_size=settings.batch_size,
            num_workers=workers_of(settings),
            device=ranks.device,
            cache=PEERS[name],
            rank=ranks.rank if ranks.count > 1 else -1,
        )
        if PEERS[name] and not self.loader.dataset.cache:
            raise ValueError("Ultralytics finds too little memory to hold the images.")
        # Each rank drops bad files by itself, and one with a step more than the others would wait for ever.
        self.steps = min(ranks.gather(len(self.loader)))

    def epoch(self, number: int) -> Iterator[dict[str, Any]]:
        if hasattr(self.loader.sampler, "set_epoch"):
            self.loader.sampler.set_epoch(number)
        for batch in islice(self.loader, self.steps):
            yield {key: batch[key].to(self._device, non_blocking=True) for key in TENSORS}

    def close_mosaic(self) -> None:
        self.loader.dataset.close_mosaic(ultralytics.load("cfg").get_cfg())
        self.loader.reset()

    def left_out(self) -> list[str]:
        kept = {int(Path(link).stem) for link in self.loader.dataset.im_files}
        return [f"{path}: Ultralytics refuses it" for number, path in enumerate(self._paths) if number not in kept]
