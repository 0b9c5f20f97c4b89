"""Jobs that make several views of each image, with steps of their own."""

from __future__ import annotations

import random
from pathlib import Path
from typing import Any

from PIL import Image, ImageFilter, ImageOps
from torchvision import transforms as T

from ..recipes import DINO_VIEWS, MEAN, STD
from .catalog import Arguments
from .classification import ListedFolder


class Blur:
    def __init__(self, chance: float = 1) -> None:
        self.chance = chance

    def __call__(self, image: Image.Image) -> Image.Image:
        if random.random() >= self.chance:
            return image
        return image.filter(ImageFilter.GaussianBlur(random.uniform(0.1, 2)))


class Solarize:
    def __init__(self, chance: float) -> None:
        self.chance = chance

    def __call__(self, image: Image.Image) -> Image.Image:
        return ImageOps.solarize(image) if random.random() < self.chance else image


class Views:
    def __init__(self, recipes: list[Any]) -> None:
        self.recipes = recipes

    def __call__(self, image: Image.Image) -> list[Any]:
        return [recipe(image) for recipe in self.recipes]


def moco(paths: list[str], scratch: Path) -> Arguments:
    view = T.Compose(
        [
            T.RandomResizedCrop(224, scale=(0.2, 1)),
            T.RandomApply([T.ColorJitter(0.4, 0.4, 0.4, 0.1)], 0.8),
            T.RandomGrayscale(0.2),
            T.RandomApply([Blur()], 0.5),
            T.RandomHorizontalFlip(),
            T.ToTensor(),
            T.Normalize(MEAN, STD),
        ]
    )
    return {"dataset": ListedFolder(paths, Views([view, view])), "batch_size": 16}


def dino(paths: list[str], scratch: Path) -> Arguments:
    jitter = T.RandomApply([T.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8)
    colours = T.Compose([T.RandomHorizontalFlip(), jitter, T.RandomGrayscale(0.2)])
    to_floats = T.Compose([T.ToTensor(), T.Normalize(MEAN, STD)])
    recipes = {
        (size, scale, blur, solarize): T.Compose(
            [
                T.RandomResizedCrop(size, scale, interpolation=T.InterpolationMode.BICUBIC),
                colours,
                Blur(blur),
                *[Solarize(solarize)] * bool(solarize),
                to_floats,
            ]
        )
        for size, scale, blur, solarize in DINO_VIEWS
    }
    return {"dataset": ListedFolder(paths, Views([recipes[view] for view in DINO_VIEWS])), "batch_size": 8}
