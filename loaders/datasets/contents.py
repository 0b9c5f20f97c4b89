"""A digest of all that decides what a library's transform does, to tell whether the user has edited it."""

from __future__ import annotations

import pickle
from types import BuiltinFunctionType, FunctionType, SimpleNamespace
from typing import Any

import xxhash

# Their code reads nothing of the user's but the object's own attributes.
LIBRARIES = {
    "_operator",
    "builtins",
    "collections",
    "copyreg",
    "loaders",
    "numpy",
    "PIL",
    "timm",
    "torch",
    "torchvision",
}


class _LibraryPickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        is_code = isinstance(value, type | FunctionType | BuiltinFunctionType)
        if is_code and str(value.__module__).partition(".")[0] not in LIBRARIES:
            raise pickle.PicklingError
        return NotImplemented


def digest_of(value: object) -> bytes | None:
    """None if it holds the user's own code, which may read anything."""
    digest = xxhash.xxh3_128()
    try:
        _LibraryPickler(SimpleNamespace(write=digest.update), pickle.HIGHEST_PROTOCOL).dump(value)
    except Exception:  # a user's __reduce__ may raise anything
        return None
    return digest.digest()
