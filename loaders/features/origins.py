"""Whose code a function, class or module is. That decides how much of it a fingerprint reads."""

from __future__ import annotations

import enum
import importlib.util
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

# Their functions mean the same in every release, so upgrading them must not empty a cache. Nor does Python's library.
STABLE_PACKAGES = {"torch", "numpy", "PIL", "loaders"}


class Origin(enum.Enum):
    STABLE = enum.auto()  # known by name only
    INSTALLED = enum.auto()  # any other package in site-packages
    OWN = enum.auto()  # the user's files, notebooks and editable installs


def origin(value: object) -> Origin:
    """An instance has the origin of its class."""
    if isinstance(value, FunctionType):
        return _of_namespace(value.__globals__)  # a decorator copies `__module__` from the function that it wraps
    if isinstance(value, ModuleType):
        return _of_namespace(vars(value))
    kind = value if isinstance(value, type) else type(value)
    name, forward = str(kind.__module__), vars(kind).get("forward")
    if isinstance(forward, FunctionType) and origin(forward) is Origin.OWN:  # a package's class may be patched
        return Origin.OWN
    if name == "builtins" and any(isinstance(member, FunctionType) for member in vars(kind).values()):  # from `exec`
        return Origin.OWN
    return _of_namespace(getattr(sys.modules.get(name), "__dict__", {"__name__": name}))


def import_own(name: str, package: str | None) -> ModuleType | None:
    """A module that a function imports when it runs, if it is the user's. Other packages may take long to import."""
    with suppress(Exception):  # the function may expect the import to fail, or never come to it
        name = importlib.util.resolve_name(name, package)
        spec = importlib.util.find_spec(name.partition(".")[0])
        if spec and _of_file(spec.name, spec.origin or next(iter(spec.submodule_search_locations or ()))) is Origin.OWN:
            return importlib.import_module(name)
    return None


def _of_namespace(namespace: Mapping[str, Any]) -> Origin:
    return _of_file(str(namespace.get("__name__")), str(namespace.get("__file__") or ""))


@lru_cache(4096)
def _of_file(module: str, file: str) -> Origin:
    package = module.partition(".")[0]
    if package in STABLE_PACKAGES:
        return Origin.STABLE
    if {"site-packages", "dist-packages"}.intersection(Path(file).parts):
        return Origin.INSTALLED
    # A user's file may have the name of a standard module.
    standard = not os.path.isabs(file) or Path(file).is_relative_to(Path(os.__file__).parent)
    return Origin.STABLE if package in sys.stdlib_module_names and standard else Origin.OWN
