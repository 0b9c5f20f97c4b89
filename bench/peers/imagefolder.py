"""The loader that users know: torchvision's ImageFolder with a Compose, on DataLoader with persistent workers."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import transforms as T
from torchvision.datasets import ImageFolder
from torchvision.transforms import functional as F

from loaders import Augment, ImageDataset, Preprocess
from loaders.internals import PADDING, fitted, size_with_margin


def stock(dataset: ImageDataset, *, batch_size: int, num_workers: int, device: torch.device) -> DataLoader[Any]:
    transform = _compose(dataset.preprocess, dataset.augment) if dataset.preprocess else dataset.transform
    return DataLoader(
        _Listed(dataset.paths, transform),
        batch_size,
        num_workers=num_workers,
        persistent_workers=num_workers > 0,
        pin_memory=device.type != "cpu",
    )


class _Listed(ImageFolder):
    """Only the listing differs: every row loads the same files in the same order, wherever they lie."""

    def __init__(self, paths: Sequence[str], transform: Any) -> None:
        self._paths = paths
        super().__init__("", transform)

    def find_classes(self, directory: Any) -> tuple[list[str], dict[str, int]]:
        return ["all"], {"all": 0}

    def make_dataset(self, *arguments: Any, **keywords: Any) -> list[tuple[str, int]]:
        return [(path, 0) for path in self._paths]


def _compose(preprocess: Preprocess, augment: Augment | None) -> T.Compose:
    mode = T.InterpolationMode(preprocess.interpolation)
    height, width = outer = size_with_margin(preprocess)
    steps: list[Any]
    if augment and augment.crop_scale:
        steps = [T.RandomResizedCrop(preprocess.size, augment.crop_scale, augment.crop_ratio, mode)]
        steps.append(T.RandomHorizontalFlip(augment.flip))
    elif preprocess.fit == "stretch" or (preprocess.fit == "crop" and height == width):
        steps = [T.Resize(outer if preprocess.fit == "stretch" else height, mode)]
        steps += [T.CenterCrop(preprocess.size)] * (preprocess.fit == "crop" or outer != preprocess.size)
    else:
        steps = [partial(_fit, preprocess, mode)]
    steps.append(T.PILToTensor() if preprocess.dtype == torch.uint8 else T.ToTensor())
    if any(preprocess.mean) or preprocess.std != (1, 1, 1):
        steps.append(T.Normalize(preprocess.mean, preprocess.std))
    if preprocess.dtype not in (torch.float32, torch.uint8):
        steps.append(T.ConvertImageDtype(preprocess.dtype))
    return T.Compose(steps)


def _fit(preprocess: Preprocess, mode: T.InterpolationMode, image: Image.Image) -> Image.Image:
    """torchvision has no transform for a letterbox, nor for filling an oblong."""
    resized, top, left = fitted(preprocess, image.height, image.width)
    canvas = Image.new("RGB", preprocess.size[::-1], (PADDING,) * 3)
    canvas.paste(F.resize(image, list(resized), mode), (-left, -top))
    return canvas
