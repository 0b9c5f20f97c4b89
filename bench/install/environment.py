"""Make a virtual environment, and give it a torch that suits a kind of device."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import site
import subprocess
import sys
import sysconfig
import tempfile
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from . import pip
from .torch_build import BUILD_FOR, Installed, installed, release

INDEXES = {"xpu": "https://download.pytorch.org/whl/xpu", "npu": "https://download.pytorch.org/whl/cpu"}
NEEDS = {
    "cpu": "a torch and the torchvision that matches it",
    "cuda": "a CUDA build of torch and the torchvision that matches it",
    "xpu": "the XPU builds of torch and torchvision",
    "npu": "the CPU builds of torch and torchvision, and the same release of torch-npu",
}
USUAL_NPU_TORCH = "2.12.0"
CANN_IMPORTS = ("attrs", "decorator", "scipy")  # its operator compiler runs in this interpreter
CHECKED = ".torch-checked"  # a line for each request that the installed torch has passed


@dataclass(frozen=True)
class Request:
    """`index` and `npu_torch` are empty unless the user set them."""

    kind: str
    index: str = ""
    npu_torch: str = ""

    def __post_init__(self) -> None:
        if self.kind == "npu" and not re.fullmatch(r"(\d+\.\d+\.\d+(rc\d+|\.post\d+)?)?", self.npu_torch):
            raise ValueError(f"NPU_TORCH must be a release such as 2.9.0 or 2.9.0.post2, not {self.npu_torch!r}.")


class Environment:
    def __init__(self, folder: Path, request: Request) -> None:
        self.folder, self.request, self.kind = folder, request, request.kind
        self.python, self.checked = folder / "bin" / "python", folder / CHECKED
        self.index = request.index or INDEXES.get(self.kind, "")
        self.shown_index = re.sub(r"//[^/]*@", "//", self.index) or "pip's usual index"
        self.needs = f"DEVICE={self.kind} needs {NEEDS[self.kind]}."
        self.fix = "Set TORCH_INDEX to an index that has them, or PYTHON to an interpreter that has them."
        if self.python.exists():  # PYTHON has no say in an environment that exists
            self.fix = "Set TORCH_INDEX to an index that has them, or VENV to a new folder."

    def prepare(self) -> None:
        """A failure deletes the folder only if this call made it."""
        key = hashlib.sha256(repr(self.request).encode()).hexdigest()  # an index's address may hold a password
        if self.python.exists() and self.checked.is_file() and key in self.checked.read_text().split():
            return
        made_here, new = not os.path.lexists(self.folder), not self.python.exists()
        try:
            if new:
                self._create()
            self._install_torch(installed(self.python), new=new)
            self._check()
        except BaseException:
            if made_here:
                shutil.rmtree(self.folder, ignore_errors=True)
            raise
        with self.checked.open("a") as file:
            print(key, file=file)

    def add(self, requirements: list[str]) -> None:
        """Their own requirements can make pip replace torch, so a chosen build is pinned, and any is checked again."""
        pins, fix = [], "Fix that, then run make again."
        if self.index and not (found := installed(self.python)).failure:
            pins = found.pins
            fix += f" torch {found.torch} is kept: for another, set VENV to a new folder and PYTHON to one without it."
        pip.install(self.python, *pins, *requirements, what=f"{requirements[-1]} in {self.folder}", fix=fix)
        self._check()

    def _create(self) -> None:
        """It sees the interpreter's own packages only if torch is among them."""
        done = subprocess.run([sys.executable, "-m", "venv", self.folder], capture_output=True, text=True)
        if done.returncode:
            raise OSError(f"{self.folder} could not be made: {' '.join((done.stdout + done.stderr).split())}")
        self.checked.unlink(missing_ok=True)
        if find_spec("torch"):
            scheme = "venv" if "venv" in sysconfig.get_scheme_names() else "posix_prefix"
            packages = sysconfig.get_path("purelib", scheme, {"base": str(self.folder)})
            Path(packages, "vendor.pth").write_text("\n".join(site.getsitepackages()) + "\n")

    def _install_torch(self, found: Installed, *, new: bool) -> None:
        asked, in_use = self.request, bool(found.built_for) and not new
        if self.kind in INDEXES:
            other_release = self.kind == "npu" and asked.npu_torch not in ("", (found.torch_npu or "").split("+")[0])
            if found.torch_problem(self.kind) or other_release or (asked.index and found.torchvision and found.failure):
                self._replace(f"torch=={self._version_on_index()}", in_use=in_use)
                if self.kind == "npu":
                    # No wildcard: a later post-release of the same version is for a later CANN.
                    self._install(f"torch-npu=={asked.npu_torch or USUAL_NPU_TORCH}", index=False)
            elif not found.torchvision:
                self._install(f"torch=={found.torch}", "torchvision")
            if self.kind == "npu":
                self._install(*CANN_IMPORTS, index=False)
        elif asked.index:
            if (version := self._version_on_index()) != found.torch or found.problem(self.kind):
                self._replace(f"torch=={version}", in_use=in_use)
        elif not found.torch or not found.torchvision:
            self._install(f"torch=={found.torch}" if in_use else "torch", "torchvision")
        elif new and found.problem(self.kind):  # the interpreter's own torch stays as it is, behind this one
            self._replace("torch", in_use=False)

    def _version_on_index(self) -> str:
        """pip takes the highest version on any of its indexes, whatever the build, so the build is named exactly."""
        offered = pip.offered(self.python, "torch", self.index)
        if not offered:
            self._refuse(f"{self.shown_index} cannot be reached, or has no torch for this Python")
        fitting, label = offered, f"+{BUILD_FOR.get(self.kind)}"
        if self.kind == "npu":
            wanted = release(self.request.npu_torch or USUAL_NPU_TORCH)
            fitting = [version for version in offered if version.partition("+")[0] == wanted]
            if not fitting:
                self._refuse(f"{self.shown_index} has torch {offered[0]}, but not the {wanted} that NPU_TORCH asks for")
        labelled = [version for version in fitting if version.endswith(label)]
        if self.kind == "xpu" and not labelled:
            self._refuse(f"{self.shown_index} has torch {offered[0]}, but no XPU build")
        return (labelled or fitting)[0]

    def _replace(self, torch: str, *, in_use: bool) -> None:
        """pip can't undo an install, so a torch that is in use gives way only to one that has passed elsewhere."""
        pins = self._try_out().pins if in_use else []
        self.checked.unlink(missing_ok=True)
        if pins:  # in two steps, since --force-reinstall would also upgrade NumPy and all else that they need
            self._install(*pins, options=("--force-reinstall", "--no-deps"))
            self._install(*pins)
        else:
            self._install(torch, "torchvision", options=("--force-reinstall",))

    def _try_out(self) -> Installed:
        print(f"Trying the new torch in a temporary environment, before {self.folder} is changed.", flush=True)
        with tempfile.TemporaryDirectory(prefix="trial-", dir=self.folder) as folder:  # /tmp may be too small
            trial = Environment(Path(folder), self.request)
            trial.fix = self.fix
            trial.prepare()
            return installed(trial.python)

    def _install(self, *packages: str, index: bool = True, options: tuple[str, ...] = ()) -> None:
        source = ("--index-url", self.index) if index and self.index else ()
        what = f"{', '.join(packages)} from {self.shown_index}" if source else ", ".join(packages)
        fix = self.fix if index else "Check the network, and that NPU_TORCH has a release for this Python."
        pip.install(self.python, *packages, *options, *source, what=what, fix=f"{self.needs} {fix}")

    def _check(self) -> None:
        if problem := installed(self.python).problem(self.kind):
            self.checked.unlink(missing_ok=True)
            self._refuse(f"Found {problem}")

    def _refuse(self, found: str) -> None:
        raise ValueError(f"{found}. {self.needs} {self.fix}")
