"""What runs inside the job. It imports nothing else of ours, and never imports torch before the job does."""

from __future__ import annotations

import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

FOLDER = "LOADERBENCH_PROFILE_FOLDER"
STEPS = "LOADERBENCH_PROFILE_STEPS"
ADVICE = "LOADERBENCH_PROFILE_ADVICE"
MODULES = ("torch.utils.data.dataloader", "loaders.create.loader")


class AfterImport:
    """A finder that lets the others find a module, and patches it once it has run."""

    def __init__(self) -> None:
        self._finding: set[str] = set()

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in MODULES or name in self._finding:
            return None
        self._finding.add(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._finding.discard(name)
        if spec and spec.loader and getattr(spec.loader, "name", None) == name:  # not one that other modules share
            run = spec.loader.exec_module

            def run_and_patch(module: ModuleType) -> None:
                run(module)
                _patch(module)

            spec.loader.exec_module = run_and_patch  # type: ignore[method-assign]
        return spec


def install() -> None:
    if os.environ.get(FOLDER):
        sys.meta_path.insert(0, AfterImport())
        for name in MODULES:
            if name in sys.modules:  # a .pth file has imported it
                _patch(sys.modules[name])


def _patch(module: ModuleType) -> None:
    try:
        from . import patches

        patches.apply(module)
    except Exception as error:
        print(f"loaderbench: {module.__name__} is not watched: {error!r}", file=sys.stderr)
