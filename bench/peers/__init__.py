"""Other people's loaders, each behind the same factory that a user's own loader has."""

from __future__ import annotations

from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple


class Peer(NamedTuple):
    factory: str | None  # None if it only runs presets
    package: str
    install: str = ""
    augments: bool = False
    device: str | None = None  # the only kind of device that it runs on
    any_recipe: bool = False  # whether `factory` takes a data set with a transform
    presets: str | None = None  # a factory for its own version of a preset, whose name is its first argument
    part: str = ""  # a folder that older releases of the package lack. Importing it to find out would take seconds

    @property
    def installed(self) -> bool:
        found = find_spec(self.package.partition(".")[0]) and find_spec(self.package)
        return bool(found and (not self.part or Path(found.origin or "").parent.joinpath(self.part).is_dir()))


CEILINGS = {"decode-only": "native", "decode-only-turbo": "turbo"}  # each with its decoder
_DALI = "pip install nvidia-dali-cuda130, or the build for your CUDA"
PEERS = {
    "imagefolder": Peer("bench.peers.imagefolder:stock", "torchvision", augments=True, any_recipe=True),
    "tuned-dataloader": Peer(
        "bench.peers.tuned:Tuned", "torchvision", augments=True, presets="bench.peers.presets.v2:build"
    ),
    "albumentations": Peer(
        None, "albumentations", "pip install albumentations", presets="bench.peers.presets.albumentations:build"
    ),
    "dali": Peer("bench.peers.dali:on_cpu", "nvidia.dali", _DALI, presets="bench.peers.presets.dali:Preset"),
    "dali-gpu": Peer("bench.peers.dali:on_gpu", "nvidia.dali", _DALI, device="cuda"),
    "dali-torchvision": Peer(
        "bench.peers.dali_torchvision:DaliTorchvision", "nvidia.dali", _DALI, part="experimental/torchvision"
    ),
    "spdl": Peer("bench.peers.spdl:Spdl", "spdl", "pip install spdl, and FFmpeg's libraries"),
    **{
        name: Peer(f"bench.peers.ceiling:{each}", "simplejpeg", augments=True, any_recipe=True)
        for name, each in CEILINGS.items()
    },
}
