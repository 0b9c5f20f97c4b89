"""The jobs, by name. Each function takes image paths and a scratch folder, and returns a DataLoader's arguments."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

PILLOW, ARRAYS, NO_IMAGES = "Pillow and torchvision", "OpenCV, tensors and image processors", "no images"
Arguments = dict[str, Any]


class Job(NamedTuple):
    module: str
    manner: str
    group: str
    samples: int  # in an epoch, for each worker
    needs: tuple[str, ...] = ()

    @property
    def missing(self) -> list[str]:
        return [name for name in self.needs if not find_spec(name)]


JOBS = {
    "tutorial": Job("classification", "PyTorch's tutorial: a Dataset that opens and transforms", PILLOW, 640),
    "deit": Job("classification", "DeiT: a subclass of ImageFolder, with timm's RandAugment", PILLOW, 512, ("timm",)),
    "hugging-face": Job(
        "classification", "transformers' example: datasets with set_transform", PILLOW, 640, ("datasets",)
    ),
    "moco": Job("self_supervised", "MoCo: two views, with its own blur", PILLOW, 192),
    "dino": Job("self_supervised", "DINO: ten views, with its own blur and solarizing", PILLOW, 96),
    "open-clip": Job("captions", "open_clip from a CSV: convert comes after the crop", PILLOW, 512),
    "webdataset": Job("captions", "open_clip from tar shards, batched by WebDataset", PILLOW, 512, ("webdataset",)),
    "dreambooth": Job("generative", "diffusers' DreamBooth: exif_transpose, at 512 px", PILLOW, 192),
    "cyclegan": Job("generative", "CycleGAN: two images, and a new Compose for each", PILLOW, 256),
    "dit": Job("generative", "DiT: halving with BOX, and a crop in NumPy", PILLOW, 384),
    "detr": Job("detection", "DETR: torchvision's functions, padded in collate_fn", PILLOW, 96),
    "segmentation": Job("detection", "torchvision's segmentation: a photo and a PNG mask", PILLOW, 160),
    "text-recognition": Job("captions", "deep-text-recognition: grey images, resized in collate_fn", PILLOW, 960),
    "llava": Job("captions", "LLaVA: a padded square through CLIP's image processor", ARRAYS, 256, ("transformers",)),
    "kaggle": Job("opencv", "Kaggle: cv2.imread and Albumentations, at 512 px", ARRAYS, 256, ("cv2", "albumentations")),
    "mosaic": Job("opencv", "Ultralytics: a mosaic in OpenCV", ARRAYS, 128, ("cv2",)),
    "v2-detection": Job("detection", "torchvision's detection: decode_image and v2, with boxes", ARRAYS, 128),
    "cifar": Job("classification", "CIFAR: 32 px arrays, with a padded crop and a flip", ARRAYS, 8192),
    "text": Job("captions", "A language model: rows of tokens", NO_IMAGES, 32768),
}


def chosen(names: Sequence[str]) -> list[str]:
    """All of them for none."""
    names = list(dict.fromkeys(name.lower() for name in names))
    for name in names:
        if name not in JOBS:
            raise ValueError(f"There is no job {name!r}. The jobs are {', '.join(JOBS)}.")
        if missing := JOBS[name].missing:
            raise ImportError(f"The job {name} needs {' and '.join(missing)}. Run: pip install 'loaderbench[jobs]'")
    return names or list(JOBS)


def arguments_of(name: str, paths: list[str], scratch: Path) -> Arguments:
    module = importlib.import_module(f"{__package__}.{JOBS[name].module}")
    return getattr(module, name.replace("-", "_"))(paths, scratch)
