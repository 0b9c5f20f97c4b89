"""Jobs with text beside their images, or with text alone."""

from __future__ import annotations

import io
import tarfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import Dataset
from torchvision import transforms as T

from .catalog import Arguments
from .classification import Files

MEAN, STD = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)  # CLIP's
SHARD = 64  # samples


def tokens_of(caption: str) -> torch.Tensor:
    return torch.tensor(list(caption.encode().ljust(77, b"\0")))


def in_rgb(image: Image.Image) -> Image.Image:
    return image.convert("RGB")


def clips_recipe() -> T.Compose:
    crop = T.RandomResizedCrop(224, (0.9, 1), interpolation=T.InterpolationMode.BICUBIC)
    return T.Compose([crop, in_rgb, T.ToTensor(), T.Normalize(MEAN, STD)])


class Captioned(Files):
    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        return self.transform(Image.open(self.paths[index])), tokens_of(f"photo number {index}")


def open_clip(paths: list[str], scratch: Path) -> Arguments:
    return {"dataset": Captioned(paths, clips_recipe()), "batch_size": 32}


def webdataset(paths: list[str], scratch: Path) -> Arguments:
    import webdataset as wds

    shards = [str(scratch / f"{start}.tar") for start in range(0, len(paths), SHARD)]
    for number, shard in enumerate(shards):
        with tarfile.open(shard, "w") as tar:
            for index, path in list(enumerate(paths))[number * SHARD :][:SHARD]:
                for ending, data in (("jpg", Path(path).read_bytes()), ("txt", b"photo number %d" % index)):
                    member = tarfile.TarInfo(f"{index}.{ending}")
                    member.size = len(data)
                    tar.addfile(member, io.BytesIO(data))
    samples = wds.WebDataset(shards, shardshuffle=False, empty_check=False).decode("pilrgb").to_tuple("jpg", "txt")
    return {"dataset": samples.map_tuple(clips_recipe(), tokens_of).batched(32), "batch_size": None, "shuffle": None}


class Words(Files):
    def __getitem__(self, index: int) -> tuple[Image.Image, str]:
        return Image.open(io.BytesIO(Path(self.paths[index]).read_bytes())).convert("L"), f"word {index}"


def to_one_size(samples: list[tuple[Image.Image, str]]) -> tuple[torch.Tensor, list[str]]:
    lines = [
        T.ToTensor()(image.resize((100, 32), Image.Resampling.BICUBIC)).sub_(0.5).div_(0.5) for image, _ in samples
    ]
    return torch.cat([line.unsqueeze(0) for line in lines]), [word for _, word in samples]


def text_recognition(paths: list[str], scratch: Path) -> Arguments:
    return {"dataset": Words(paths), "batch_size": 64, "collate_fn": to_one_size}


class Conversations(Files):
    def __getitem__(self, index: int) -> dict[str, Any]:
        image = Image.open(self.paths[index]).convert("RGB")
        if image.width != image.height:
            side = max(image.size)
            square = Image.new("RGB", (side, side), tuple(int(255 * each) for each in MEAN))
            square.paste(image, ((side - image.width) // 2, (side - image.height) // 2))
            image = square
        pixels = self.transform.preprocess(image, return_tensors="pt")["pixel_values"][0]
        return {"image": pixels, "input_ids": tokens_of(f"What is in photo number {index}?")}


def llava(paths: list[str], scratch: Path) -> Arguments:
    from transformers import CLIPImageProcessor

    processor = CLIPImageProcessor(size={"shortest_edge": 336}, crop_size={"height": 336, "width": 336})
    return {"dataset": Conversations(paths, processor), "batch_size": 16}


class Tokens(Dataset[Any]):
    def __init__(self, rows: int) -> None:
        self.tokens = np.random.default_rng(0).integers(0, 50_000, 16 * rows + 257, np.uint16)
        self.rows = rows

    def __len__(self) -> int:
        return self.rows

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        row = torch.from_numpy(self.tokens[16 * index :][:257].astype(np.int64))
        return row[:-1], row[1:]


def text(paths: list[str], scratch: Path) -> Arguments:
    return {"dataset": Tokens(len(paths)), "batch_size": 64}
