"""The facts about this machine that a reader needs in order to judge a run."""

from __future__ import annotations

import platform
import re
import subprocess
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import PIL
import psutil
import torch

from loaders.internals import instructions, usable_cpus

from ..results.schema import Machine

PACKAGES = re.compile(
    r"loaderbench|torch(vision|codec|[-_]npu)?|numpy|simplejpeg|timm|spdl|ultralytics.*|nvidia[-_]dali.*"
    r"|intel[-_]extension[-_]for[-_]pytorch|albumentations|opencv[-_]python.*"
)


def describe(device: torch.device) -> Machine:
    cpu = _cpu()
    installed = {str(package.metadata["Name"]).lower(): package.version for package in metadata.distributions()}
    # Pillow-SIMD takes Pillow's place, and differs in name only by this suffix.
    pillow = "pillow-simd" if ".post" in PIL.__version__ else "pillow"
    return Machine(
        cpu=cpu,
        usable_cpus=usable_cpus(),
        memory_bytes=psutil.virtual_memory().total,
        system=f"{platform.system()} {platform.machine()}",
        device=str(device),
        device_name=cpu if device.type == "cpu" else torch.get_device_module(device).get_device_name(device),
        resize=instructions(),
        versions={
            "python": platform.python_version(),
            pillow: PIL.__version__,
            **{name: installed[name] for name in sorted(installed) if PACKAGES.fullmatch(name)},
        },
        commit=_commit(),
    )


def _cpu() -> str:
    """With the family and model, since a virtual machine may give several generations the same name."""
    with suppress(OSError):
        facts = dict(re.findall(r"^(.+?)\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
        if facts.keys() >= {"model name", "cpu family", "model"}:
            return f"{facts['model name'].strip()} (family {facts['cpu family']}, model {facts['model']})"
        if "model name" in facts:
            return str(facts["model name"]).strip()
    return platform.processor() or platform.machine()


def _commit() -> str | None:
    """Of loaderbench itself, when it runs from a checkout. "-dirty" means that its code had been edited."""
    root = Path(__file__).parents[2]
    if not (root / ".git").exists():
        return None
    try:
        commit, edits = (
            subprocess.check_output(["git", "-C", root, *command], text=True, stderr=subprocess.DEVNULL).strip()
            for command in (["rev-parse", "--short=12", "HEAD"], ["status", "--porcelain", "loaders", "bench"])
        )
    except (OSError, subprocess.CalledProcessError):
        return None
    return commit + ("-dirty" if edits else "")
