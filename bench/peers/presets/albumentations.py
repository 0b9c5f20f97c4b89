"""The presets in Albumentations: OpenCV decodes, on one thread in each worker; the crop comes first; all is uint8."""

from __future__ import annotations

import os
from functools import partial
from typing import Any

import numpy as np
import torch

from loaders import ImageDataset

from ...recipes import DINO_VIEWS
from .byte_views import ERASED, ByteViews, Files

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or importing it asks the network for a newer release

import albumentations as A
import cv2


def build(preset: str, dataset: ImageDataset, **options: Any) -> ByteViews:
    views = [A.Compose(steps) for steps in _views(preset)]
    return ByteViews(Files(dataset.paths, partial(_load, views)), **options)


def _load(views: list[A.Compose], path: str) -> list[torch.Tensor]:
    cv2.setNumThreads(0)  # here, since a spawned worker inherits nothing
    image = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR_RGB)
    if image is None:
        raise ValueError(f"OpenCV cannot decode {path}.")
    return [torch.from_numpy(np.ascontiguousarray(view(image=image)["image"])).permute(2, 0, 1) for view in views]


def _views(preset: str) -> list[list[Any]]:
    if preset == "timm":
        operations = [*_operations(27, 0.27, 0.4, 0.81, 1, ERASED), A.InvertImg(p=1)]
        policy = [A.OneOf(operations, p=0.5) for _ in range(2)]
        return [[*_crop(224, (0.08, 1.0), cv2.INTER_CUBIC), *policy, _erase(0.25)]]
    if preset == "resnet":
        policy = [A.OneOf([*_operations(135, 0.99, 32 / 176, 0.99, 2, (0, 0, 0)), A.NoOp(p=1)], p=1)]
        return [[*_crop(176, (0.08, 1.0), cv2.INTER_LINEAR), *policy, _erase(0.1)]]
    if preset == "simclr":
        return [[*_crop(224, (0.08, 1.0), cv2.INTER_LINEAR), *_colour((0.8, 0.8, 0.8, 0.2), 23, 0.5)]]
    return [
        [
            *_crop(size, scale, cv2.INTER_CUBIC),
            *_colour((0.4, 0.4, 0.2, 0.1), 9, blur),
            *([A.Solarize((0.5, 0.5), p=solarize)] if solarize else []),
        ]
        for size, scale, blur, solarize in DINO_VIEWS
    ]


def _crop(size: int, scale: tuple[float, float], interpolation: int) -> list[Any]:
    return [A.RandomResizedCrop((size, size), scale, interpolation=interpolation), A.HorizontalFlip()]


def _colour(jitter: tuple[float, ...], window: int, blur: float) -> list[Any]:
    return [A.ColorJitter(*jitter, p=0.8), A.ToGray(p=0.2), A.GaussianBlur((window, window), (0.1, 2.0), p=blur)]


def _erase(chance: float) -> Any:
    return A.Erasing(fill=ERASED, p=chance)


def _operations(degrees: float, shear: float, shift: float, change: float, bits: int, fill: Any) -> list[Any]:
    """Albumentations has no RandAugment or TrivialAugment. These are its nearest to the operations that both have."""
    affine, slant = partial(A.Affine, fill=fill, p=1), float(np.degrees(np.arctan(shear)))
    return [
        affine(rotate=(-degrees, degrees)),
        affine(shear={"x": (-slant, slant), "y": (0, 0)}),
        affine(shear={"x": (0, 0), "y": (-slant, slant)}),
        affine(translate_percent={"x": (-shift, shift), "y": (0, 0)}),
        affine(translate_percent={"x": (0, 0), "y": (-shift, shift)}),
        A.RandomBrightnessContrast(change, 0, p=1),
        A.RandomBrightnessContrast(0, change, p=1),
        A.ColorJitter(0, 0, change, 0, p=1),
        A.Sharpen((0, change), p=1),
        A.Posterize((bits, 7), p=1),
        A.Solarize((0, 1), p=1),
        A.AutoContrast(p=1),
        A.Equalize(p=1),
    ]
