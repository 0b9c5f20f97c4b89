"""The presets in torchvision's v2 transforms, on uint8 tensors from its own decoder, as its guide to speed advises."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from torchvision.transforms import v2

from loaders import ImageDataset

from ...recipes import DINO_VIEWS
from ..tuned import decode
from .byte_views import ERASED, ByteViews, Files

BILINEAR, BICUBIC = v2.InterpolationMode.BILINEAR, v2.InterpolationMode.BICUBIC


def build(preset: str, dataset: ImageDataset, **options: Any) -> ByteViews:
    views = [v2.Compose(steps) for steps in _views(preset)]
    return ByteViews(Files(dataset.paths, partial(_load, views)), **options)


def _load(views: list[v2.Compose], path: str) -> list[torch.Tensor]:
    image = decode(path)
    return [view(image) for view in views]


def _views(preset: str) -> list[list[Any]]:
    flip = v2.RandomHorizontalFlip()
    if preset == "timm":
        # timm applies each of its two operations half of the time, so one of torchvision's is as much work.
        policy = v2.RandAugment(1, 27, interpolation=BILINEAR, fill=list(ERASED))
        return [[v2.RandomResizedCrop(224, interpolation=BICUBIC), flip, policy, v2.RandomErasing(0.25, value=ERASED)]]
    if preset == "resnet":
        policy = v2.TrivialAugmentWide(interpolation=BILINEAR)
        return [[v2.RandomResizedCrop(176), flip, policy, v2.RandomErasing(0.1, value=ERASED)]]
    if preset == "simclr":
        return [[v2.RandomResizedCrop(224), flip, *_colour((0.8, 0.8, 0.8, 0.2), 23, 0.5)]]
    return [
        [
            v2.RandomResizedCrop(size, scale, interpolation=BICUBIC),
            flip,
            *_colour((0.4, 0.4, 0.2, 0.1), 9, blur),
            *([v2.RandomSolarize(128, solarize)] if solarize else []),
        ]
        for size, scale, blur, solarize in DINO_VIEWS
    ]


def _colour(jitter: tuple[float, ...], window: int, blur: float) -> list[Any]:
    return [
        v2.RandomApply([v2.ColorJitter(*jitter)], 0.8),
        v2.RandomGrayscale(0.2),
        v2.RandomApply([v2.GaussianBlur(window, (0.1, 2.0))], blur),
    ]
