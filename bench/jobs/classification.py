"""Jobs that train a classifier."""

from __future__ import annotations

import importlib
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import Dataset
from torchvision import transforms as T
from torchvision.datasets import ImageFolder
from torchvision.datasets.folder import default_loader

from ..recipes import MEAN, STD, timm
from .catalog import Arguments


def crop_and_flip() -> T.Compose:
    return T.Compose([T.RandomResizedCrop(224), T.RandomHorizontalFlip(), T.ToTensor(), T.Normalize(MEAN, STD)])


class Files(Dataset[Any]):
    """The base of the jobs' own data sets."""

    def __init__(self, paths: list[str], transform: Any = None) -> None:
        self.paths, self.transform = paths, transform

    def __len__(self) -> int:
        return len(self.paths)


class Photos(Files):
    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        image = Image.open(self.paths[index]).convert("RGB")
        return self.transform(image), index % 10


def tutorial(paths: list[str], scratch: Path) -> Arguments:
    return {"dataset": Photos(paths, crop_and_flip()), "batch_size": 32}


class ListedFolder(ImageFolder):
    """It takes its samples from a list, and leaves the rest to ImageFolder."""

    def __init__(self, paths: list[str], transform: Any) -> None:
        self.samples = [(path, index % 10) for index, path in enumerate(paths)]
        self.loader, self.transform, self.target_transform = default_loader, transform, None


class Indexed(ListedFolder):
    def __getitem__(self, index: int) -> tuple[Any, ...]:
        return *super().__getitem__(index), index


def deit(paths: list[str], scratch: Path) -> Arguments:
    return {"dataset": Indexed(paths, timm()), "batch_size": 32}


class OnColumns:
    def __init__(self) -> None:
        self.transform = crop_and_flip()

    def __call__(self, rows: dict[str, list[Any]]) -> dict[str, list[Any]]:
        rows["pixel_values"] = [self.transform(image.convert("RGB")) for image in rows["image"]]
        return rows


def for_trainer(rows: list[dict[str, Any]]) -> dict[str, torch.Tensor]:
    pixels, labels = [row["pixel_values"] for row in rows], [row["label"] for row in rows]
    return {"pixel_values": torch.stack(pixels), "labels": torch.tensor(labels)}


def hugging_face(paths: list[str], scratch: Path) -> Arguments:
    datasets = importlib.import_module("datasets")

    files = [{"bytes": Path(path).read_bytes(), "path": None} for path in paths]
    table = datasets.Dataset.from_dict({"image": files, "label": [index % 10 for index in range(len(paths))]})
    table = table.cast_column("image", datasets.Image())
    table.set_transform(OnColumns())
    return {"dataset": table, "batch_size": 32, "collate_fn": for_trainer}


class InMemory(Files):
    def __init__(self, paths: list[str], transform: Any) -> None:
        super().__init__(paths, transform)
        small = {path: np.asarray(Image.open(path).convert("RGB").resize((32, 32))) for path in set(paths)}
        self.pixels = np.stack([small[path] for path in paths])

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return self.transform(Image.fromarray(self.pixels[index])), index % 10


def cifar(paths: list[str], scratch: Path) -> Arguments:
    steps = [T.RandomCrop(32, padding=4), T.RandomHorizontalFlip(), T.ToTensor(), T.Normalize(MEAN, STD)]
    return {"dataset": InMemory(paths, T.Compose(steps)), "batch_size": 128}
