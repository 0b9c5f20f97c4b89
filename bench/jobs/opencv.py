"""Jobs that hold their pixels in OpenCV's arrays."""

from __future__ import annotations

import os
import random
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

from .catalog import Arguments
from .classification import Files

SIDE = 640


def one_thread(worker: int) -> None:
    cv2.setNumThreads(0)


class Leaves(Files):
    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        image: Any = cv2.imread(self.paths[index])
        return self.transform(image=cv2.cvtColor(image, cv2.COLOR_BGR2RGB))["image"], index % 5


def kaggle(paths: list[str], scratch: Path) -> Arguments:
    os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")  # or importing it asks PyPI for a newer release
    import albumentations as A
    from albumentations.pytorch import ToTensorV2

    steps = [
        A.RandomResizedCrop((512, 512)),
        A.Transpose(),
        A.HorizontalFlip(),
        A.VerticalFlip(),
        A.Affine(scale=(0.9, 1.1), translate_percent=(-0.06, 0.06), rotate=(-45, 45), p=0.5),
        A.HueSaturationValue(),
        A.RandomBrightnessContrast(),
        A.Normalize(),
        A.CoarseDropout(),
        ToTensorV2(),
    ]
    return {"dataset": Leaves(paths, A.Compose(steps, seed=0)), "batch_size": 16, "worker_init_fn": one_thread}


class Mosaics(Files):
    def __getitem__(self, index: int) -> torch.Tensor:
        canvas = np.full((2 * SIDE, 2 * SIDE, 3), 114, np.uint8)
        y, x = (random.randint(SIDE // 2, 3 * SIDE // 2) for _ in range(2))
        for corner, path in enumerate([self.paths[index], *random.choices(self.paths, k=3)]):
            tile = self.tile(path)
            top, left = y - len(tile) * (corner < 2), x - tile.shape[1] * (corner % 2 == 0)
            shown = tile[max(0, -top) : 2 * SIDE - top, max(0, -left) : 2 * SIDE - left]
            canvas[max(0, top) :, max(0, left) :][: len(shown), : shown.shape[1]] = shown
        scale = random.uniform(0.5, 1.5)
        shifts = [SIDE * (random.uniform(0.4, 0.6) - scale) for _ in range(2)]
        matrix = np.array([[scale, 0, shifts[0]], [0, scale, shifts[1]]])
        image = self.recoloured(cv2.warpAffine(canvas, matrix, (SIDE, SIDE), borderValue=(114, 114, 114)))
        image = image[:, ::-1] if random.random() < 0.5 else image
        return torch.from_numpy(np.ascontiguousarray(image.transpose(2, 0, 1)[::-1]))

    def tile(self, path: str) -> np.ndarray:
        image: Any = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR)
        scale = SIDE / max(image.shape[:2])
        return cv2.resize(image, [max(1, round(side * scale)) for side in image.shape[1::-1]])

    def recoloured(self, image: np.ndarray) -> np.ndarray:
        hue, saturation, value = np.random.uniform(-1, 1, 3) * [0.015, 0.7, 0.4]
        levels = np.arange(256)
        tables = (levels + 180 * hue) % 180, levels * (1 + saturation), levels * (1 + value)
        planes = zip(cv2.split(cv2.cvtColor(image, cv2.COLOR_BGR2HSV)), tables, strict=True)
        changed = [cv2.LUT(plane, table.clip(0, 255).astype(np.uint8)) for plane, table in planes]
        return cv2.cvtColor(cv2.merge(changed), cv2.COLOR_HSV2BGR)


def mosaic(paths: list[str], scratch: Path) -> Arguments:
    return {"dataset": Mosaics(paths), "batch_size": 8, "worker_init_fn": one_thread}
