"""Other people's loaders, each behind the same factory that a user's own loader has."""

from __future__ import annotations

from importlib.util import find_spec
from typing import NamedTuple


class Peer(NamedTuple):
    factory: str
    package: str
    install: str = ""
    augments: bool = False
    device: str | None = None  # the only kind of device that it runs on

    @property
    def installed(self) -> bool:
        return find_spec(self.package.partition(".")[0]) is not None and find_spec(self.package) is not None


CEILINGS = {"decode-only": "native", "decode-only-turbo": "turbo"}  # each with its decoder
_DALI = "pip install nvidia-dali-cuda130, or the build for your CUDA"
PEERS = {
    "tuned-dataloader": Peer("bench.peers.tuned:Tuned", "torchvision", augments=True),
    "dali": Peer("bench.peers.dali:on_cpu", "nvidia.dali", _DALI),
    "dali-gpu": Peer("bench.peers.dali:on_gpu", "nvidia.dali", _DALI, device="cuda"),
    "spdl": Peer("bench.peers.spdl:Spdl", "spdl", "pip install spdl, and FFmpeg's libraries"),
    **{name: Peer(f"bench.peers.ceiling:{each}", "simplejpeg", augments=True) for name, each in CEILINGS.items()},
}
