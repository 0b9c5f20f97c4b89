"""Jobs with boxes or masks, whose images differ in size."""

from __future__ import annotations

import random
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw
from torchvision import transforms as T
from torchvision import tv_tensors
from torchvision.io import ImageReadMode, decode_image
from torchvision.transforms import functional as F
from torchvision.transforms import v2

from ..recipes import MEAN, STD
from .catalog import Arguments
from .classification import Files

SHARES = torch.tensor([[0.1, 0.2, 0.5, 0.7], [0.4, 0.1, 0.9, 0.6], [0.3, 0.5, 0.7, 0.95]])  # three made-up boxes


def boxes_in(width: int, height: int) -> torch.Tensor:
    return SHARES * torch.tensor([width, height, width, height])


def padded(tensors: list[torch.Tensor], fill: int = 0) -> torch.Tensor:
    shape = [max(sides) for sides in zip(*(each.shape for each in tensors), strict=True)]
    batch = tensors[0].new_full((len(tensors), *shape), fill)
    for place, tensor in zip(batch, tensors, strict=True):
        place[..., : tensor.shape[-2], : tensor.shape[-1]].copy_(tensor)
    return batch


class Scenes(Files):
    def __getitem__(self, index: int) -> tuple[torch.Tensor, dict[str, torch.Tensor]]:
        image = Image.open(self.paths[index]).convert("RGB")
        boxes = boxes_in(*image.size)
        if random.random() < 0.5:
            image, boxes = (
                F.hflip(image),
                torch.tensor([image.width, 0] * 2) + boxes[:, [2, 1, 0, 3]] * torch.tensor([-1, 1] * 2),
            )
        if random.random() < 0.5:
            image, boxes = self.resized(image, boxes, random.choice([400, 500, 600]))
            height, width = (random.randint(min(384, side), min(600, side)) for side in image.size[::-1])
            top, left, _, _ = T.RandomCrop.get_params(image, (height, width))
            image, boxes = F.crop(image, top, left, height, width), (boxes - torch.tensor([left, top] * 2)).clamp(min=0)
        image, boxes = self.resized(image, boxes, random.randrange(480, 801, 32))
        return F.normalize(F.to_tensor(image), MEAN, STD), {"boxes": boxes / torch.tensor(image.size * 2)}

    def resized(self, image: Any, boxes: torch.Tensor, shorter: int) -> tuple[Any, torch.Tensor]:
        scale = min(shorter / min(image.size), 1333 / max(image.size))
        return F.resize(image, [max(1, round(side * scale)) for side in image.size[::-1]]), boxes * scale


def with_padding_masks(samples: list[tuple[torch.Tensor, Any]]) -> tuple[Any, ...]:
    images = padded([image for image, _ in samples])
    masks = torch.ones((len(images), *images.shape[2:]), dtype=torch.bool)
    for mask, (image, _) in zip(masks, samples, strict=True):
        mask[: image.shape[1], : image.shape[2]] = False
    return images, masks, [target for _, target in samples]


def detr(paths: list[str], scratch: Path) -> Arguments:
    return {"dataset": Scenes(paths), "batch_size": 2, "collate_fn": with_padding_masks}


class Masked(Files):
    def __init__(self, paths: list[str], scratch: Path) -> None:
        super().__init__(paths)
        self.masks = {path: scratch / f"{number}.png" for number, path in enumerate(dict.fromkeys(paths))}
        for path, place in self.masks.items():
            mask = Image.new("P", Image.open(path).size)
            mask.putpalette(bytes(range(256)) * 3)
            for label, box in enumerate(boxes_in(*mask.size).tolist(), 1):
                ImageDraw.Draw(mask).ellipse(box, label, 255, 3)
            mask.save(place)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        image: Any = Image.open(self.paths[index]).convert("RGB")
        mask: Any = Image.open(self.masks[self.paths[index]])
        side = random.randint(260, 1040)
        image, mask = F.resize(image, side), F.resize(mask, side, T.InterpolationMode.NEAREST)
        if random.random() < 0.5:
            image, mask = F.hflip(image), F.hflip(mask)
        if side < 480:
            more = [0, 0, max(0, 480 - image.width), max(0, 480 - image.height)]
            image, mask = F.pad(image, more), F.pad(mask, more, 255)
        box = T.RandomCrop.get_params(image, (480, 480))
        image, mask = F.crop(image, *box), F.crop(mask, *box)
        floats = F.convert_image_dtype(F.pil_to_tensor(image))
        return F.normalize(floats, MEAN, STD), torch.as_tensor(np.array(mask), dtype=torch.int64)


def both_padded(samples: list[tuple[torch.Tensor, torch.Tensor]]) -> tuple[torch.Tensor, torch.Tensor]:
    return padded([image for image, _ in samples]), padded([mask for _, mask in samples], 255)


def segmentation(paths: list[str], scratch: Path) -> Arguments:
    return {"dataset": Masked(paths, scratch), "batch_size": 8, "collate_fn": both_padded}


class Decoded(Files):
    def __getitem__(self, index: int) -> Any:
        image = tv_tensors.Image(decode_image(self.paths[index], ImageReadMode.RGB))
        height, width = image.shape[1:]
        boxes = tv_tensors.BoundingBoxes(boxes_in(width, height), format="XYXY", canvas_size=(height, width))
        return self.transform(image, {"boxes": boxes, "labels": torch.arange(len(boxes))})


def side_by_side(samples: list[Any]) -> tuple[Any, ...]:
    return tuple(zip(*samples, strict=True))


def v2_detection(paths: list[str], scratch: Path) -> Arguments:
    steps = [
        v2.RandomPhotometricDistort(),
        v2.RandomZoomOut([123, 117, 104], (1, 2)),
        v2.RandomIoUCrop(),
        v2.RandomShortestSize(list(range(480, 801, 32)), 1333),
        v2.RandomHorizontalFlip(),
        v2.SanitizeBoundingBoxes(),
        v2.ToDtype(torch.float32, scale=True),
        v2.ToPureTensor(),
    ]
    return {"dataset": Decoded(paths, v2.Compose(steps)), "batch_size": 2, "collate_fn": side_by_side}
