"""Jobs that train a model to make images."""

from __future__ import annotations

import random
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torchvision import transforms as T

from .captions import tokens_of
from .catalog import Arguments
from .classification import Files, ListedFolder


class Instances(Files):
    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        image: Any = ImageOps.exif_transpose(Image.open(self.paths[index]))
        if image.mode != "RGB":
            image = image.convert("RGB")
        return {"image": self.transform(image), "prompt": tokens_of("a photo of my dog")}


def for_diffusion(samples: list[dict[str, torch.Tensor]]) -> dict[str, torch.Tensor]:
    images = torch.stack([each["image"] for each in samples]).to(memory_format=torch.contiguous_format).float()
    return {"pixel_values": images, "input_ids": torch.cat([each["prompt"] for each in samples])}


def dreambooth(paths: list[str], scratch: Path) -> Arguments:
    recipe = T.Compose([T.Resize(512), T.RandomCrop(512), T.ToTensor(), T.Normalize([0.5], [0.5])])
    return {"dataset": Instances(paths, recipe), "batch_size": 4, "collate_fn": for_diffusion}


class Unpaired(Files):
    def __getitem__(self, index: int) -> dict[str, Any]:
        pair = self.paths[index], random.choice(self.paths)
        images = [self.new_recipe()(Image.open(path).convert("RGB")) for path in pair]
        return {"A": images[0], "B": images[1], "A_path": pair[0], "B_path": pair[1]}

    def new_recipe(self) -> T.Compose:
        """Its crop and flip are drawn first, so that a pair could share them."""
        left, top, is_flipped = random.randint(0, 30), random.randint(0, 30), random.random() > 0.5
        return T.Compose(
            [
                T.Resize([286, 286], T.InterpolationMode.BICUBIC),
                T.Lambda(lambda image: image.crop((left, top, left + 256, top + 256))),
                T.Lambda(lambda image: image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if is_flipped else image),
                T.ToTensor(),
                T.Normalize((0.5, 0.5, 0.5), (0.5, 0.5, 0.5)),
            ]
        )


def cyclegan(paths: list[str], scratch: Path) -> Arguments:
    return {"dataset": Unpaired(paths), "batch_size": 4}


def central_square(image: Image.Image, side: int = 256) -> Image.Image:
    while min(image.size) >= 2 * side:
        image = image.resize((image.width // 2, image.height // 2), Image.Resampling.BOX)
    scale = side / min(image.size)
    pixels = np.array(image.resize((round(image.width * scale), round(image.height * scale)), Image.Resampling.BICUBIC))
    top, left = ((length - side) // 2 for length in pixels.shape[:2])
    return Image.fromarray(pixels[top : top + side, left : left + side])


def dit(paths: list[str], scratch: Path) -> Arguments:
    steps = [T.Lambda(central_square), T.RandomHorizontalFlip(), T.ToTensor(), T.Normalize([0.5] * 3, [0.5] * 3, True)]
    return {"dataset": ListedFolder(paths, T.Compose(steps)), "batch_size": 32}
