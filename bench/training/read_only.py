"""Ultralytics' data set, kept from writing among the user's files. Importing this module imports Ultralytics."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from ..integrations import ultralytics

YOLODataset: Any = ultralytics.load("data").YOLODataset

if not all(hasattr(YOLODataset, hook) for hook in ("cache_labels", "verify_args")):
    raise ImportError(
        "This version of Ultralytics can't be kept from changing your images. Install one that can with: "
        "pip install 'loaderbench[yolo]'"
    )


class ReadOnlyDataset(YOLODataset):
    """Its paths are the user's own, since COCO's scoring and the saved predictions go by them."""

    def cache_labels(self, path: Path) -> dict[str, Any]:
        """Ultralytics would save the result beside the labels, over any file of that name."""
        with tempfile.TemporaryDirectory() as scratch:
            return super().cache_labels(Path(scratch, path.name))

    def verify_args(self) -> tuple[Any, Any]:
        verify, arguments = super().verify_args()
        return partial(_verify_a_copy, verify), arguments

    @property
    def npy_files(self) -> list[Path]:
        """Names that can't exist. Ultralytics takes IMAGE.npy for its own cache, and reads, replaces or deletes it."""
        return self._npy_files

    @npy_files.setter
    def npy_files(self, files: list[Path]) -> None:
        self._npy_files = [Path(os.devnull, "none.npy")] * len(files)


def _verify_a_copy(verify: Callable[[Any], Any], arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """Ultralytics encodes a JPEG again, in its place, if anything follows the end marker."""
    image, *others = arguments
    with tempfile.TemporaryDirectory() as scratch:
        copy = os.path.join(scratch, os.path.basename(image))
        with suppress(FileNotFoundError, IsADirectoryError, PermissionError):  # `verify` then calls it a bad file
            shutil.copyfile(image, copy)
        found, *facts, message = verify((copy, *others))
    return found and image, *facts, "" if "restored and saved" in message else message.replace(copy, image)
