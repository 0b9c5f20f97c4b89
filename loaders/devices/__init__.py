"""Devices by name."""

from __future__ import annotations

import importlib
import importlib.util
import re
from contextlib import suppress

import torch

from .vendors import VENDORS


def resolve(name: str | torch.device) -> torch.device:
    """The device called `name`; "auto" is the first accelerator present, or else the CPU."""
    kind, index = kind_of(name), str(name).strip().partition(":")[2]
    if kind == "cpu":
        return torch.device("cpu")
    present = require(kind)
    if int(index or 0) >= present:
        raise ValueError(f"There is no {name} here. The last such device is {kind}:{present - 1}.")
    return torch.device(kind, int(index) if index else torch.get_device_module(kind).current_device())


def require(kind: str) -> int:
    """How many accelerators of this kind there are. Raises ValueError if there are none."""
    if present := count(kind):
        return present
    raise ValueError(
        f"There is no {kind} device here. torch {torch.__version__} finds none. It needs {VENDORS[kind].needs}."
    )


def kind_of(name: str | torch.device) -> str:
    """The type of `resolve(name)`. It does not ask for the current device, which on Ascend opens card 0."""
    named = re.fullmatch(rf"(auto|cpu|{'|'.join(VENDORS)})(?::[0-9]+)?", str(name).strip().lower())
    if not named:
        raise ValueError(f"device must be one of auto, cpu, {', '.join(VENDORS)}, not {name!r}.")
    return _first_present() if named[1] == "auto" else named[1]


def make_current(device: torch.device) -> None:
    """Do this first in a new process, or pinning memory would make a context on device 0."""
    if device.type != "cpu":
        torch.get_device_module(device).set_device(device)


def synchronize(device: torch.device) -> None:
    """Wait for all the work that is queued on the device."""
    torch.get_device_module(device).synchronize(device)


def count(kind: str) -> int:
    """How many accelerators of this kind torch can use. A plugin that is installed but broken raises ImportError."""
    plugin, needs = VENDORS[kind].plugin, VENDORS[kind].needs
    if plugin and not hasattr(torch, kind) and importlib.util.find_spec(plugin):
        try:
            importlib.import_module(plugin)
        except Exception as error:  # beside the wrong torch or toolkit, it may raise anything
            raise ImportError(
                f"{plugin} cannot be loaded ({' '.join(str(error).split())}). It needs {needs}."
            ) from error
    module = getattr(torch, kind, None)
    return module.device_count() if module and module.is_available() else 0


def _first_present() -> str:
    for kind in VENDORS:
        with suppress(ImportError):
            if count(kind):
                return kind
    return "cpu"
