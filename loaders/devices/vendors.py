"""All that differs between accelerators. For the rest, torch's device modules have one interface."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple


class Vendor(NamedTuple):
    needs: str
    plugin: str | None = None  # a module whose import adds the device type to torch
    event: Mapping[str, bool] = {}  # arguments for Event
    longest_waits: Mapping[str, str] = {}  # variables for a distributed backend that ignores torch's timeout


# In the order that "auto" tries them.
VENDORS = {
    # A wait for a plain CUDA event spins, on a core that could be decoding.
    "cuda": Vendor(
        "an NVIDIA driver and a CUDA build of torch, for a CUDA no newer than the one that nvidia-smi shows",
        event={"blocking": True},
    ),
    "xpu": Vendor("Intel's GPU driver and torch's XPU build, from https://download.pytorch.org/whl/xpu"),
    "npu": Vendor(
        "Ascend's CANN toolkit with its set_env.sh sourced, the CPU build of torch and the matching torch-npu",
        plugin="torch_npu",
        # In seconds: the most that every Ascend product accepts.
        longest_waits={"HCCL_EXEC_TIMEOUT": "17340", "HCCL_CONNECT_TIMEOUT": "7200"},
    ),
}
