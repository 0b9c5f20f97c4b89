"""Build what a case names, ours or not, as one kind of thing: an iterable of batches that can be closed."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

import torch

import loaders
from loaders.internals import STRATEGIES

from ..encoders import user
from ..peers import CEILINGS, PEERS
from ..reports.snippets import ON_ORIGINAL
from .workload import Case

FEATURE_CACHE = "feature-cache"
UNDER_FEATURE_CACHE = "threads"
CACHES = ("pixel-cache", FEATURE_CACHE)


def kind_of(name: str) -> Literal["ours", "peer", "user", "ceiling"]:
    if name in STRATEGIES or name == FEATURE_CACHE:
        return "ours"
    return "ceiling" if name in CEILINGS else "peer" if name in PEERS else "user"


def decoder_of(case: Case) -> str | None:
    name = UNDER_FEATURE_CACHE if case.loader == FEATURE_CACHE else case.loader
    if name == "imagefolder":
        return "pillow"
    return case.options.get("decoder") or STRATEGIES[name][1] if name in STRATEGIES else None


def takes_compiled(name: str) -> bool:
    """The rows that stand for DataLoader get a recipe as it is, and so does a user's own loader."""
    return kind_of(name) == "ours" and name not in ON_ORIGINAL


def open_loader(
    case: Case,
    dataset: loaders.ImageDataset,
    device: torch.device,
    model: Any,
    folder: Path,
    stack: ExitStack,
    recipe: str | None = None,
) -> Iterable[Any]:
    """Caches live in `folder`. Closing `stack` ends the loader's workers."""
    shared: dict[str, Any] = {"batch_size": case.batch_size, "num_workers": case.num_workers, "device": device}
    # Every row draws the same crops, and the harness has already divided the images among the ranks.
    ours: dict[str, Any] = shared | {"seed": 0, "shard": "none"} | case.options
    if case.loader == FEATURE_CACHE:
        loader = stack.enter_context(loaders.create(UNDER_FEATURE_CACHE, dataset, **ours))
        return _Features(stack.enter_context(loaders.FeatureCache(folder, model, version="benchmark")), loader)
    if case.loader in STRATEGIES:
        stored: dict[str, Any] = {"cache_dir": folder} if case.loader == "pixel-cache" else {}
        return stack.enter_context(loaders.create(case.loader, dataset, **ours | stored))
    loader = _factory(case.loader, recipe)(dataset, **shared)
    if isinstance(loader, Iterator) or not isinstance(loader, Iterable):
        raise ValueError(f"{case.loader} must return something that can be iterated again for each epoch.")
    if hasattr(loader, "close"):
        stack.callback(loader.close)
    return loader


def views_of(batch: Any) -> Sequence[torch.Tensor]:
    """A batch's images or features: one tensor, or one for each view."""
    images = batch if isinstance(batch, torch.Tensor) else batch[0]
    return (images,) if isinstance(images, torch.Tensor) else images


def _factory(name: str, recipe: str | None) -> Any:
    peer = PEERS.get(name)
    if peer and peer.presets and recipe:
        return partial(user.resolve(peer.presets), recipe)
    return user.resolve(peer.factory if peer and peer.factory else name)


@dataclass
class _Features:
    cache: loaders.FeatureCache
    loader: loaders.Loader

    def __iter__(self) -> Iterator[Any]:
        return iter(self.cache.encode(self.loader))
