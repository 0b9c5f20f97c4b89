"""What runs as each Python under `python -m loaders` starts. It imports the rest when an epoch begins."""

from __future__ import annotations

import atexit
import importlib
import importlib.util
import os
import sys
from functools import cache
from importlib.machinery import ModuleSpec
from types import ModuleType

SETTING, ROOT = "LOADERBENCH_INSTALL", "LOADERBENCH_INSTALL_PID"
TORCHS = "torch.utils.data.dataloader"
PRIVATE_NAME = (
    "_loaderbench_loaders"  # for the package, where the script has a `loaders` of its own or cannot find ours
)
PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))

_reporting: set[int] = set()  # the processes that will report


class Finder:
    """It finds our package under its private name, and patches torch's module once that has run."""

    _is_finding = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name == PRIVATE_NAME:
            return importlib.util.spec_from_file_location(name, os.path.join(PACKAGE, "__init__.py"))
        if name != TORCHS or self._is_finding:
            return None
        self._is_finding = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_finding = False
        if spec and spec.loader and getattr(spec.loader, "name", None) == name:  # not one that other modules share
            run = spec.loader.exec_module

            def run_and_patch(module: ModuleType) -> None:
                run(module)
                _patch(module)

            spec.loader.exec_module = run_and_patch  # type: ignore[method-assign]
        return spec


def install() -> None:
    if os.environ.get(SETTING):
        sys.meta_path.insert(0, Finder())
        if TORCHS in sys.modules:  # a .pth file has imported it
            _patch(sys.modules[TORCHS])
        if os.environ.get(ROOT) == str(os.getpid()):
            atexit.register(_report_nothing, os.getpid())


def _report_nothing(pid: int) -> None:
    if pid == os.getpid() and not _reporting:
        _print(["No DataLoader was used in this process. Any process that it started reports for itself."])


def _patch(module: ModuleType) -> None:
    theirs = module.DataLoader._get_iterator

    def _get_iterator(loader: object) -> object:
        """The user may wrap it, so it stays in its place."""
        try:
            ours = _import_install()
        except ImportError as error:  # a launcher has started another environment's Python
            if os.getpid() not in _reporting:
                _reporting.add(os.getpid())
                _print([f"{sys.executable} cannot import us, and loads as it is: {error}"])
            return theirs(loader)
        ours.native.warn_if_slow()
        return ours.iterator_for(loader)

    module.DataLoader._get_iterator = _get_iterator


@cache
def _import_install() -> ModuleType:
    module = sys.modules.get("loaders")
    spec = getattr(module, "__spec__", None) if module else importlib.util.find_spec("loaders")
    is_ours = spec and spec.origin and os.path.dirname(os.path.realpath(spec.origin)) == os.path.realpath(PACKAGE)
    return importlib.import_module(f"{'loaders' if is_ours else PRIVATE_NAME}.dataloader.install")


def report_at_exit(ours: ModuleType) -> None:
    """multiprocessing's exit handlers also run in its forked children, where atexit's do not."""
    from multiprocessing import util

    if os.getpid() not in _reporting:
        _reporting.add(os.getpid())
        util.Finalize(None, lambda: _print(ours.summary()), exitpriority=0)


def _print(lines: list[str]) -> None:
    if os.environ.get(SETTING) == "report" and sys.stderr and not sys.stderr.closed:
        name = f"loaders, rank {os.environ['RANK']}" if os.environ.get("RANK") else "loaders"
        sys.stderr.write("".join(f"{line}\n" if line.startswith(" ") else f"{name}: {line}\n" for line in lines))
