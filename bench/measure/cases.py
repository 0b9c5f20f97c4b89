"""The rows of a run, from the names that the user gave or else from what this machine has."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import torch

import loaders
from loaders.internals import MAX_WORKERS, default_workers, is_loose, whole_number

from ..encoders import EncoderSpec, user
from ..peers import CEILINGS, PEERS
from ..recipes import PRESETS
from .build_loader import CACHES, FEATURE_CACHE, decoder_of
from .settings import Settings
from .workload import Case

USUAL_BATCH = 16
MAX_BATCH = 65_536
MAX_ROWS = 200
GPU_DECODERS = {"nvjpeg": "cuda"}  # on another device it only stands in for itself, so it isn't a usual row


def known() -> list[str]:
    return [*loaders.names(), FEATURE_CACHE, *PEERS]


def usual(settings: Settings, device: torch.device) -> list[str]:
    return [
        name
        for name in known()
        if not _obstacle(name, settings, device) and GPU_DECODERS.get(name, device.type) == device.type
    ]


def checked(name: str, settings: Settings, device: torch.device) -> str:
    if user.is_reference(name):
        user.check(EncoderSpec(name))
        return name
    if name.lower() not in known():
        raise ValueError(f"Unknown loader {name!r}. Choose from {', '.join(known())} or package.module:factory.")
    if obstacle := _obstacle(name.lower(), settings, device):
        raise ValueError(f"{name} {obstacle}.")
    return name.lower()


def expand(names: Sequence[str], batch_sizes: Sequence[int], workers: Sequence[int], *, draft: bool) -> list[Case]:
    """Each loader at each size and worker count; a cache both cold and warm; with `draft`, a draft row as well."""
    for size in batch_sizes:
        whole_number("--batch-size", size, 1, MAX_BATCH)
    for count in workers:
        whole_number("--num-workers", count, 0, MAX_WORKERS)
    found: list[Case] = []
    for size, name, count in product(batch_sizes, names, workers):
        case = Case(name, size, 0 if name == "baseline" else count)
        variants = [replace(case, cache="cold"), replace(case, cache="warm")] if name in CACHES else [case]
        if draft and name not in CACHES and name not in GPU_DECODERS and decoder_of(case) in ("native", "turbo"):
            variants.append(replace(case, draft=True))
        found += [variant for variant in variants if variant not in found]
        if len(found) > MAX_ROWS:
            raise ValueError(f"That makes over {MAX_ROWS} rows. Give fewer loaders, batch sizes or worker counts.")
    return found


def case_of(arguments: Mapping[str, Any], cores: int | None = None) -> Case:
    """From keyword arguments for `loaders.create`."""
    options = dict(arguments)
    name, size = options.pop("name"), options.pop("batch_size")
    workers = options.pop("num_workers", cores or default_workers())
    return Case(name, size, 0 if name == "baseline" else workers, options)


def tuned(arguments: Mapping[str, Any], batch_size: int, workers: int) -> Case:
    """The row for saved settings."""
    case = case_of({"batch_size": batch_size, "num_workers": workers, **arguments})
    return replace(case, cache="warm" if case.loader in CACHES else None, title=f"{case.loader} (saved)")


def _obstacle(name: str, settings: Settings, device: torch.device) -> str | None:
    peer = PEERS.get(name)
    if peer and not peer.installed:
        return f"is not installed: {peer.install}"
    if peer and peer.device not in (None, device.type):
        return f"needs --device {peer.device}"
    if peer and not peer.factory and not settings.recipe:
        return f"only runs the presets of --recipe: {', '.join(PRESETS)}"
    if settings.recipe and peer and peer.presets and settings.recipe not in PRESETS:
        return f"has its own versions of {', '.join(PRESETS)}, and cannot run another recipe"
    if settings.recipe and (name in (FEATURE_CACHE, *GPU_DECODERS) or (peer and not (peer.any_recipe or peer.presets))):
        return "is not measured with a recipe. Leave out --recipe, or that loader"
    if peer and name not in CEILINGS and settings.data and not is_loose(settings.data):
        return "reads only loose files on a local disk"
    if settings.augment and (name in CACHES or (peer and not peer.augments)):
        return "is not measured with random crops. Leave out --augment, or that loader"
    if name == FEATURE_CACHE and settings.encoder.name == "none":
        return "needs an encoder other than none"
    return None
