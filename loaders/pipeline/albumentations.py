"""What `compile` makes of Albumentations' Compose, which takes its targets by name and keeps its own generators."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image


def is_from_albumentations(transform: Any) -> bool:
    return any(base.__module__.startswith("albumentations.core.") for base in type(transform).__mro__)


class CompiledAlbumentations:
    """It is the Compose in every call and attribute. It also takes a file or a Pillow image, as other recipes do."""

    native = False
    fingerprint = None

    def __init__(self, original: Any, read: Callable[[Any], np.ndarray], files: tuple[type, ...], remake: Any) -> None:
        """`read` gives the RGB pixels of one of `files`, and `remake` compiles the Compose again."""
        vars(self).update(original=original, _read=read, _images=(*files, Image.Image), _remake=remake)

    def __call__(self, *arguments: Any, **targets: Any) -> Any:
        """Given only an image that has no name, it gives only the image."""
        if len(arguments) == 1 and not targets and isinstance(arguments[0], self._images):
            return self.original(image=self._read(arguments[0]))["image"]
        if isinstance(targets.get("image"), self._images):
            targets["image"] = self._read(targets["image"])
        return self.original(*arguments, **targets)

    def explain(self) -> str:
        return (
            "Albumentations runs this transform, with its own draws and targets. In a loader of ours, our C decodes "
            "its files and runs its Normalize, its tables and its copies."
        )

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """An outer Compose passes its seed and its targets' settings only to what it takes for one of its own."""
        return type(self.original)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or "original" not in vars(self):
            raise AttributeError(name)
        return getattr(self.original, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.original, name, value)

    def __len__(self) -> int:
        return len(self.original)

    def __bool__(self) -> bool:
        return bool(self.original)

    def __getitem__(self, index: Any) -> Any:
        return self.original[index]

    def __reduce__(self) -> tuple[Any, ...]:
        return self._remake, (self.original,)

    def __repr__(self) -> str:
        return f"loaders.compile({self.original!r})"
