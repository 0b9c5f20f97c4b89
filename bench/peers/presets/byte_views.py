"""A DataLoader whose workers send each view as bytes, which are then normalised a batch at a time on the device."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from loaders import Preprocess

from ...recipes import MEAN, STD
from ..normalising import Normalise

ERASED = tuple(round(255 * each) for each in MEAN)  # the bytes that come nearest to 0 once they are normalised


@dataclass
class Files(Dataset[list[torch.Tensor]]):
    paths: Sequence[str]
    load: Callable[[str], list[torch.Tensor]]

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> list[torch.Tensor]:
        return self.load(self.paths[index])


class ByteViews:
    def __init__(self, files: Files, *, batch_size: int, num_workers: int, device: torch.device) -> None:
        self._device, self._batch_size = device, batch_size
        self._normalisers: list[Normalise] = []
        self._loader = DataLoader(
            files,
            batch_size,
            num_workers=num_workers,
            persistent_workers=num_workers > 0,
            pin_memory=device.type != "cpu",
        )

    def __iter__(self) -> Iterator[tuple[Any]]:
        for views in self._loader:
            self._normalisers = self._normalisers or [
                Normalise(Preprocess(tuple(view.shape[2:]), mean=MEAN, std=STD), self._batch_size, self._device)
                for view in views
            ]
            moved = (view.to(self._device, non_blocking=True) for view in views)
            yield ([normalise(view) for normalise, view in zip(self._normalisers, moved, strict=True)],)
