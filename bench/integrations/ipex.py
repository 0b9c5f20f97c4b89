"""Intel Extension for PyTorch, where it can be used.

IPEX is retired, and each release pairs with one minor version of torch. Beside any other, importing it can end the
process with no exception to catch, so the versions are compared from package metadata first.
"""

from __future__ import annotations

from dataclasses import dataclass
from importlib import metadata

import torch

DISTRIBUTION = "intel-extension-for-pytorch"


@dataclass(frozen=True)
class Optimized:
    """What to go on with: IPEX's model and optimizer if `used`, otherwise the originals. `note` says which, and why."""

    model: torch.nn.Module
    optimizer: torch.optim.Optimizer | None
    used: bool
    note: str


def unusable_reason(device_type: str = "cpu") -> str | None:
    """Why IPEX can't be used on this kind of device, or None if it can. Never imports it."""
    if device_type not in ("cpu", "xpu"):
        return f"it runs on cpu and xpu, not on {device_type}"
    try:
        version = metadata.version(DISTRIBUTION)
    except metadata.PackageNotFoundError:
        return "it is not installed (pip install '.[ipex]' in the checkout, which brings torch 2.8)"
    torch_version = metadata.version("torch")
    if _minor(version) != _minor(torch_version):
        return f"IPEX {version} needs torch {_minor(version)}, and this is torch {torch_version}"
    if device_type == "xpu" and "xpu" not in version:
        return f"IPEX {version} is the build for CPUs, and xpu needs Intel's +xpu build"
    return None


def optimize(
    model: torch.nn.Module, optimizer: torch.optim.Optimizer | None = None, *, dtype: torch.dtype = torch.float32
) -> Optimized:
    """`ipex.optimize` for a model that is already on its device: in eval mode alone, in train mode with `optimizer`."""
    if model.training != (optimizer is not None):
        raise ValueError("IPEX takes a model in eval mode alone, or a model in train mode with its optimizer.")
    reason = unusable_reason(next(model.parameters(), torch.empty(0)).device.type)
    if reason is None:
        try:
            import intel_extension_for_pytorch as ipex

            result = ipex.optimize(model, dtype=dtype, optimizer=optimizer)
        # IPEX refuses a dtype that the hardware lacks with an assertion, and a missing driver library is an OSError.
        except (AssertionError, ImportError, OSError, RuntimeError) as error:
            reason = " ".join(str(error).split()).rstrip(".")
        else:
            model, optimizer = (result, None) if optimizer is None else result
            return Optimized(model, optimizer, True, f"Optimised with IPEX {metadata.version(DISTRIBUTION)}.")
    return Optimized(model, optimizer, False, f"IPEX is not used: {reason}.")


def _minor(version: str) -> str:
    return ".".join(version.split(".")[:2])
