"""Folders of extracted features in formats 1 and 2."""

from __future__ import annotations

import csv
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from loaders import BadImageError, ImageDataset
from loaders.internals import UnknownRangeError, may_have_been_misread

from ..encoders import Encoder, timm_models
from ..extract.output import INDEX, Manifest
from ..extract.parts import Part, save, short_name


def match_saved_preprocess(encoder: Encoder, saved: str | None) -> None:
    """41fe4f8 left out timm's margin. Features that are added to its own must be made in the same way."""
    without_margin = replace(encoder.preprocess, crop_fraction=1.0)
    is_timms = isinstance(getattr(encoder.model, "_orig_mod", encoder.model), timm_models.Features)
    if is_timms and repr(without_margin) == saved != repr(encoder.preprocess):
        encoder.notes.append(
            f"The saved features were made without timm's crop_pct of {encoder.preprocess.crop_fraction}, so any new "
            "ones are too. For the model's own preprocessing, choose another --out."
        )
        encoder.preprocess = without_margin


def upgrade_receipt(part: Part, dataset: ImageDataset) -> bool:
    """For a part whose images are unchanged. False if one of them was decoded wrongly."""
    receipt = part.receipt()
    assert receipt
    if receipt.names is not None:
        return True
    kept = part.kept(receipt.skipped)
    misread = [index for index, is_so in zip(kept, part.for_items(_was_misread, kept), strict=True) if is_so]
    for index in misread:
        try:
            dataset[index]
        except UnknownRangeError:  # now, while the folder still has its index
            raise
        except BadImageError:
            pass
    if not misread:
        save(part.receipt_file, receipt.model_copy(update={"names": part.names(receipt.skipped)}))
    return not misread


def saved_names(parts: list[Part], folder: Path, saved: Manifest | None) -> Counter[str]:
    """Of the images with features in these parts. For an older receipt, only the index has them."""
    names: Counter[str] = Counter()
    older = set()
    for part in parts:
        if receipt := part.saved():
            names.update(receipt.names or ())
            if receipt.names is None:
                older.add(part.file.name)
    if older and saved:
        with suppress(FileNotFoundError), (folder / INDEX).open(encoding="utf-8-sig", newline="") as file:
            names.update(short_name(row["path"], saved.data) for row in csv.DictReader(file) if row["file"] in older)
    return names


def _was_misread(item: Any) -> bool:
    try:
        return may_have_been_misread(item.name, item.read())
    except BadImageError:
        return True
