"""Where images are kept. A source gives each one's bytes, name and stamp, and nothing past it opens a path."""

from __future__ import annotations

import os
from collections.abc import Iterable

import numpy as np

from .classes import checked_names, find_classes
from .folder import EXTENSIONS
from .local import LocalFiles
from .path_list import read_list
from .paths import Paths
from .source import Found

Location = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


def find(location: Location, classes: Iterable[str] | None = None) -> Found:
    """The images of a folder, a list file or a list of paths. Only a class folder gives a label other than -1."""
    names = None if classes is None else checked_names(classes)
    if not isinstance(location, str | os.PathLike):
        refuse_table(location)
        paths, name = Paths(location), "The list of paths"
    elif os.path.isdir(name := os.path.expanduser(location)):
        return find_classes(name, names)
    elif not os.path.exists(name):
        raise FileNotFoundError(f"{name} does not exist. Give a folder of images, or a text file that lists them.")
    else:
        paths = Paths([name] if name.lower().endswith(EXTENSIONS) else read_list(name))
    if not paths:
        raise ValueError(f"{name} is empty. Give at least one image.")
    return Found(LocalFiles(paths), np.full(len(paths), -1, np.int64), names or [])


def refuse_table(location: object) -> None:
    """Iterating over a pandas DataFrame gives its headings, which would be taken for paths."""
    if hasattr(type(location), "columns"):
        kind = type(location).__name__
        raise TypeError(f'A {kind} is not a list of paths. Give the column that holds them, such as table["path"].')
