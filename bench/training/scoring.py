"""A detector's mAP, with the thresholds, matching and averaging of Ultralytics' validator."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torchvision.ops import box_convert, box_iou

from loaders import Loader

from ..integrations import ultralytics
from ..system.ranks import Ranks


@torch.no_grad()
def score(model: Any, loader: Loader, ranks: Ranks, scratch: Path) -> tuple[float | None, float | None]:
    """mAP50 and mAP50-95 over all ranks' batches of bytes; None if they hold no objects."""
    validator = ultralytics.load("models.yolo.detect").DetectionValidator(save_dir=scratch)
    suppress, limits = ultralytics.load("utils.nms").non_max_suppression, validator.args
    mine = []
    for batch in loader:
        predictions = suppress(
            model(batch.images.float().div_(255))[0].cpu(),
            limits.conf,
            limits.iou,
            multi_label=True,
            max_det=limits.max_det,
            end2end=model.end2end,
            max_time_img=math.inf,  # or a busy machine would lose images, and score lower
        )
        height, width = batch.images.shape[2:]
        corners = box_convert(batch.boxes.cpu(), "cxcywh", "xyxy") * torch.tensor([width, height] * 2)
        classes, owners = batch.classes.cpu(), batch.batch_index.cpu()
        for number, found in enumerate(predictions):
            true = classes[owners == number]
            hits = torch.zeros(len(found), validator.niou, dtype=torch.bool)
            if len(true) and len(found):
                overlaps = box_iou(corners[owners == number], found[:, :4]).nan_to_num()
                hits = validator.match_predictions(found[:, 5], true, overlaps)
            mine.append([each.numpy() for each in (hits, found[:, 4], found[:, 5], true)])
    images = [image for theirs in ranks.gather(mine) for image in theirs]
    if not any(len(image[-1]) for image in images):
        return None, None
    columns = map(np.concatenate, zip(*images, strict=True))
    precision = ultralytics.load("utils.metrics").ap_per_class(*columns)[5]  # by class and threshold
    return float(precision[:, 0].mean()), float(precision.mean())
