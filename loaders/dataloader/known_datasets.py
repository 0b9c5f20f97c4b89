"""The data sets whose samples we can make ourselves: a file, a transform and a target."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any, NamedTuple

import torchvision
from torchvision.datasets import folder

from ..datasets.fields import fields_at
from ..datasets.image import ImageDataset, as_target
from ..pipeline.readers import patches
from ..sources.local import LocalFile
from ..sources.source import Item

# For an index: the file, and what follows the image in the sample, before any target_transform.
Look = Callable[[Any, Any], tuple[Item, tuple[Any, ...]]]


class Access(NamedTuple):
    look: Look
    doubt: Callable[[Any], str]  # why this one must run by itself after all, or else nothing


def access_to(dataset: object) -> Access | None:
    """By the code that gives its samples, so a subclass that only finds its files differently counts too."""
    if getattr(type(dataset), "__getitem__", None) is ImageDataset.__getitem__:
        return Access(_look_in_ours, _batched)
    return _THEIRS.get(defined_as(getattr(type(dataset), "__getitem__", None)))


def defined_as(function: Any) -> str:
    """Where its code was written. A wrapper may copy a function's name and module, but not its globals."""
    return f"{getattr(function, '__globals__', {}).get('__name__')}.{getattr(function, '__qualname__', '')}"


def _batched(dataset: Any) -> str:
    return "it has its own __getitems__" if getattr(dataset, "__getitems__", None) else ""


def _look_in_ours(dataset: ImageDataset, index: Any) -> tuple[Item, tuple[Any, ...]]:
    return dataset._source[index], (as_target(dataset.labels[index]), *fields_at(dataset._fields, index))


def _look_in_torchvision(dataset: Any, index: Any) -> tuple[Item, tuple[Any, ...]]:
    path, target = dataset.samples[index]
    return LocalFile(os.fspath(path)), (target,)


def _doubt_torchvision(dataset: Any) -> str:
    loader = dataset.loader
    if defined_as(loader) == f"{folder.__name__}.default_loader" and torchvision.get_image_backend() == "PIL":
        loader = folder.pil_loader
    return (
        _opens_otherwise(dataset) if defined_as(loader) == f"{folder.__name__}.pil_loader" else "it has its own loader="
    )


def _look_in_timm(dataset: Any, index: Any) -> tuple[Item, tuple[Any, ...]]:
    path, target = dataset.reader.samples[index]
    if target is None:
        raise LookupError  # timm gives -1, which it keeps from the target_transform
    return LocalFile(os.fspath(path)), (target,)


def _doubt_timm(dataset: Any) -> str:
    reads = defined_as(getattr(type(dataset.reader), "__getitem__", None))
    if reads != "timm.data.readers.reader_image_folder.ReaderImageFolder.__getitem__":
        return "it does not read a folder"
    if dataset.load_bytes or getattr(dataset, "input_img_mode", None) != "RGB":
        return "it does not load its images as RGB"
    if getattr(dataset, "additional_features", None) is not None:
        return "it has additional_features"
    return _opens_otherwise(dataset)


def _opens_otherwise(dataset: Any) -> str:
    patched = patches.current().patched_in_opening()
    return f"the function {patched}, with which it reads its files, has been replaced" if patched else _batched(dataset)


_THEIRS = {
    f"{folder.__name__}.DatasetFolder.__getitem__": Access(_look_in_torchvision, _doubt_torchvision),
    "timm.data.dataset.ImageDataset.__getitem__": Access(_look_in_timm, _doubt_timm),
}
