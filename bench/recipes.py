"""The presets of `--recipe`: well-known training recipes, from stock torchvision and timm transforms.

The code that `run` and `tune` recommend imports them from here.
"""

from __future__ import annotations

from typing import Any

import torch
from torchvision import transforms as T

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
PRESETS = ("timm", "resnet", "simclr", "dino")


def timm() -> Any:
    """At 224: a bicubic crop, a flip, timm's RandAugment and erasing."""
    from timm.data import create_transform

    return create_transform(
        224, is_training=True, interpolation="bicubic", auto_augment="rand-m9-mstd0.5-inc1", re_prob=0.25
    )


def resnet() -> T.Compose:
    """The one behind torchvision's IMAGENET1K_V2 weights of ResNet-50, at 176."""
    return T.Compose(
        [
            T.RandomResizedCrop(176),
            T.RandomHorizontalFlip(),
            T.TrivialAugmentWide(interpolation=T.InterpolationMode.BILINEAR),
            T.PILToTensor(),
            T.ConvertImageDtype(torch.float32),
            T.Normalize(MEAN, STD),
            T.RandomErasing(0.1),
        ]
    )


def simclr() -> T.Compose:
    """One of SimCLR's two views, at 224."""
    return T.Compose(
        [
            T.RandomResizedCrop(224),
            T.RandomHorizontalFlip(),
            T.RandomApply([T.ColorJitter(0.8, 0.8, 0.8, 0.2)], 0.8),
            T.RandomGrayscale(0.2),
            T.RandomApply([T.GaussianBlur(23, (0.1, 2.0))], 0.5),
            T.ToTensor(),
            T.Normalize(MEAN, STD),
        ]
    )


# Each view's size, its crop's share of the area, and the chances of a blur and of solarizing.
DINO_VIEWS = [(224, (0.4, 1.0), 1.0, 0.0), (224, (0.4, 1.0), 0.1, 0.2), *[(96, (0.05, 0.4), 0.5, 0.0)] * 8]


def dino() -> list[T.Compose]:
    """Two views of 224 and eight of 96. The blur is torchvision's, of 9 pixels, where DINO's own code has Pillow's."""
    return [
        T.Compose(
            [
                T.RandomResizedCrop(size, scale, interpolation=T.InterpolationMode.BICUBIC),
                T.RandomHorizontalFlip(),
                T.RandomApply([T.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8),
                T.RandomGrayscale(0.2),
                T.RandomApply([T.GaussianBlur(9, (0.1, 2.0))], blur),
                *([T.RandomSolarize(128, solarize)] if solarize else []),
                T.ToTensor(),
                T.Normalize(MEAN, STD),
            ]
        )
        for size, scale, blur, solarize in DINO_VIEWS
    ]
