"""Ultralytics' own training loader, kept from writing into the user's data set."""

from __future__ import annotations

import io
import os
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import torch

from loaders import DetectionDataset
from loaders.internals import label_file

from ..integrations import ultralytics


def build_loader(
    dataset: DetectionDataset,
    scratch: Path,
    *,
    batch_size: int,
    num_workers: int,
    device: torch.device,
    cache: str | bool = False,
    rank: int = -1,
) -> Any:
    """Built by the two calls that its trainer makes, with its default augmentations. -1 is its rank outside DDP.

    Call it inside `ultralytics.contained()`.
    """
    import cv2

    cv2.setNumThreads(0)  # as importing Ultralytics leaves it, or its workers' thread pools would compete
    data = ultralytics.load("data")
    options = {"imgsz": max(dataset.preprocess.size), "cache": cache, "deterministic": False}
    arguments = ultralytics.load("cfg").get_cfg(overrides=options)
    described = {"names": dict(enumerate(dataset.classes)), "nc": len(dataset.classes), "channels": 3}
    folder = str(_mirror(dataset.paths, scratch))
    try:
        with redirect_stdout(io.StringIO()):  # it draws the progress of cache="ram" even when told to be quiet
            theirs = data.build_yolo_dataset(arguments, folder, batch_size, described)
    except (FileNotFoundError, RuntimeError, ValueError) as error:
        cause = " ".join(ultralytics.load("utils").remove_colorstr(str(error)).split())
        raise ValueError(f"Ultralytics cannot read the data set: {cause[:300]}") from error
    loader = data.build_dataloader(theirs, batch_size, num_workers, shuffle=True, rank=rank, device=device)
    if loader.num_workers:  # it divides the cores among all the host's devices, used or not, and ours do not
        loader.num_workers = min(num_workers, len(loader))
    return loader


def _mirror(paths: Sequence[str], scratch: Path) -> Path:
    """Links to the files. Ultralytics saves its index beside them, and a JPEG that it repairs replaces the link."""
    images, labels = scratch / "images" / "train", scratch / "labels" / "train"
    images.mkdir(parents=True)
    labels.mkdir(parents=True)
    for number, path in enumerate(paths):
        (images / f"{number:09}{os.path.splitext(path)[1]}").symlink_to(path)
        if label := label_file(path):
            (labels / f"{number:09}.txt").symlink_to(label)
    return images
