"""Whether nvJPEG can reach a GPU's hardware JPEG decoder. If not, it silently decodes one image at a time."""

from __future__ import annotations

import ctypes
import sys

import torch

LIBRARY = "libnvcuvid.so.1"
CAUSE = f"{LIBRARY} cannot be loaded, so nvJPEG can't use this GPU's hardware decoder, and is slower"
FIX = "Start the container with NVIDIA_DRIVER_CAPABILITIES=compute,utility,video, or install the whole driver."


def is_out_of_reach(device: torch.device) -> bool:
    """False on cards that have no such decoder to lose."""
    if device.type != "cuda" or sys.platform != "linux" or torch.version.hip:
        return False
    card = torch.cuda.get_device_properties(device)
    if (card.major, card.minor) != (8, 0) and card.major < 9:  # A100 and A30, then Hopper and later
        return False
    try:
        ctypes.CDLL(LIBRARY)
    except OSError:
        return True
    return False
