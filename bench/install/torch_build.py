"""Find out which torch an environment has, and what keeps it from serving a kind of device."""

from __future__ import annotations

import json
import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

# Each answer is printed as soon as it is known, since a wrong library can end the process.
REPORT = """
import json
from importlib import metadata

def tell(**facts):
    print("\\nfacts", json.dumps(facts), flush=True)

for name in ("torch", "torchvision", "torch_npu"):
    try:
        tell(**{name: metadata.version(name)})
    except metadata.PackageNotFoundError:
        pass
try:
    import torch
    builds = {"cuda": "cuda", "hip": "cuda", "xpu": "xpu"}  # ROCm's devices are also called cuda
    tell(built_for=next((kind for name, kind in builds.items() if getattr(torch.version, name, None)), "cpu"))
    import torchvision
    tell(failure=None)
except Exception as error:
    tell(failure=" ".join(str(error).split()).rstrip(".") or type(error).__name__)
"""
# torch-npu refuses to load beside a torch that was built for another accelerator.
BUILD_FOR = {"cuda": "cuda", "xpu": "xpu", "npu": "cpu"}


@dataclass(frozen=True)
class Installed:
    torch: str | None = None
    torchvision: str | None = None
    torch_npu: str | None = None
    built_for: str | None = None  # None if torch can't be imported
    failure: str | None = "it ended the process"

    @property
    def pins(self) -> list[str]:
        return [f"torch=={self.torch}", f"torchvision=={self.torchvision}"]

    def torch_problem(self, kind: str) -> str | None:
        if not self.built_for:
            return f"torch {self.torch}, which cannot be imported ({self.failure})" if self.torch else "no torch"
        if self.built_for != BUILD_FOR.get(kind, self.built_for):
            return f"torch {self.torch}, built for {self.built_for.upper()}"
        if kind == "npu" and release(self.torch_npu) != release(self.torch):
            return f"torch {self.torch} with {f'torch-npu {self.torch_npu}' if self.torch_npu else 'no torch-npu'}"
        return None

    def problem(self, kind: str) -> str | None:
        if (wrong := self.torch_problem(kind)) or not self.failure:
            return wrong
        if not self.torchvision:
            return f"torch {self.torch} with no torchvision"
        return f"torch {self.torch} with torchvision {self.torchvision}, which cannot be imported ({self.failure})"


def installed(python: Path) -> Installed:
    """No device or vendor's plugin is touched: an image is built without the drivers, and `doctor` must get to run."""
    variables = {**os.environ, "TORCH_DEVICE_BACKEND_AUTOLOAD": "0"}
    done = subprocess.run([python, "-c", REPORT], env=variables, capture_output=True, text=True, errors="replace")
    facts = {}
    for line in done.stdout.splitlines():
        if line.startswith("facts {"):
            facts.update(json.loads(line.removeprefix("facts ")))
    return Installed(**facts)


def release(version: str | None) -> str:
    """2.9.0 for 2.9.0+cpu, 2.9.0.post2, 2.9.0rc1 and 2.9.0a0+git1234."""
    found = re.match(r"\d+(\.\d+)*", version or "")
    return found[0] if found else ""
