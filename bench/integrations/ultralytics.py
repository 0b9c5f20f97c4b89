"""The one way in to Ultralytics, which left alone calls home, installs packages and changes the whole process.

It replaces `PIL.Image.open` and `torch.save` and sets thread counts, which would change what other loaders measure.
Import through `load`, and wrap anything that selects a device or trains in `contained`.
"""

from __future__ import annotations

import atexit
import importlib
import importlib.util
import os
import random
import shutil
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

# These stay set: some are read at run time, and spawned workers import Ultralytics afresh.
OFFLINE = {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "false", "ULTRALYTICS_API_KEY": ""}
REPORTERS = ("sync", "clearml", "comet", "dvc", "mlflow", "raytune", "tensorboard", "wandb")
FONTS = ("Arial.ttf", "Arial.Unicode.ttf")


def require() -> None:
    """Refuse, without importing it, if Ultralytics is not installed."""
    if importlib.util.find_spec("ultralytics") is None:
        raise ImportError("YOLO needs Ultralytics (AGPL-3.0). Install it with: pip install 'loaderbench[yolo]'")


def load(submodule: str = "") -> Any:
    """`ultralytics`, or a module of it such as "nn.tasks". A program that imported it first keeps its own settings."""
    require()
    if "ultralytics" not in sys.modules:
        _import_offline()
    with contained():
        return importlib.import_module(f"ultralytics.{submodule}" if submodule else "ultralytics")


@contextmanager
def contained() -> Iterator[None]:
    """Afterwards, put back the process-wide state that Ultralytics changes on import and in training."""
    with ExitStack() as undo:
        undo.callback(_restore_environment, dict(os.environ))
        import cv2

        for module, names in ((Image, ["open"]), (torch, ["save"]), (cv2, ["imread", "imwrite", "imshow"])):
            for name in names:
                undo.callback(setattr, module, name, getattr(module, name))
        undo.callback(cv2.setNumThreads, cv2.getNumThreads())
        undo.callback(_restore_threads, torch.get_num_threads())
        undo.callback(
            _restore_determinism,
            torch.are_deterministic_algorithms_enabled(),
            torch.is_deterministic_algorithms_warn_only_enabled(),
        )
        undo.callback(setattr, torch.backends.cudnn, "deterministic", torch.backends.cudnn.deterministic)
        undo.callback(torch.set_printoptions, **vars(torch._tensor_str.PRINT_OPTS))
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        undo.enter_context(torch.random.fork_rng(devices=[]))
        undo.enter_context(np.printoptions())
        undo.enter_context(warnings.catch_warnings())
        yield


def _import_offline() -> None:
    with contained():
        import matplotlib

    home = Path(tempfile.mkdtemp(prefix="loaderbench-ultralytics-"))
    atexit.register(shutil.rmtree, home, ignore_errors=True)
    (home / "Ultralytics").mkdir()
    for font in FONTS:  # even offline, a missing font is downloaded
        shutil.copyfile(Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), home / "Ultralytics" / font)
    os.environ.update(OFFLINE, YOLO_CONFIG_DIR=str(home))
    os.environ.setdefault("YOLO_VERBOSE", "false")
    with contained():
        settings = importlib.import_module("ultralytics").settings
        settings.update({name: False for name in REPORTERS if name in settings})


def _restore_environment(saved: dict[str, str]) -> None:
    for name in os.environ.keys() - saved.keys():
        del os.environ[name]
    os.environ.update(saved)


def _restore_threads(count: int) -> None:
    if torch.get_num_threads() != count:  # Setting even the same count changes how MKL chooses its own.
        torch.set_num_threads(count)


def _restore_determinism(enabled: bool, warn_only: bool) -> None:
    if torch.are_deterministic_algorithms_enabled() != enabled:  # The setter imports the compiler, which takes seconds.
        torch.use_deterministic_algorithms(enabled, warn_only=warn_only)
