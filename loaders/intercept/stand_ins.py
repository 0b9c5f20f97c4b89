"""Put our functions in the place of a library's, and take them out again."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from functools import update_wrapper
from types import FunctionType
from typing import Any

from ..pipeline.readers import patches

Make = Callable[[Any], Any]  # from the library's function to ours


class StandIn:
    """For an attribute of a module or class, or an item of a dict. What the user has patched stays theirs."""

    def __init__(self, owner: Any, name: Any, make: Make, library: str = "") -> None:
        """`library` names the function's package, unless that is one of `patches.LIBRARIES`."""
        self._owner, self._name, self._make, self._library = owner, name, make, library
        self._names = owner if isinstance(owner, dict) else vars(owner)
        self._original: Any = None
        self._ours: Any = None
        self._made: list[Any] = []  # kept, since they are known by their ids

    @property
    def is_in_place(self) -> bool:
        return self._ours is not None and self._names.get(self._name) is self._ours

    def put(self) -> None:
        found = self._names.get(self._name)
        if found is not self._original:
            if found is None or id(found) in patches.ORIGINALS or self._is_patch(found):
                return
            self._original, self._ours = found, self._make(found)
            if isinstance(self._ours, FunctionType):
                update_wrapper(self._ours, found)
                vars(self._ours)["__prepare_scriptable__"] = lambda: found  # for torch.jit.script
            self._made.append(self._ours)
            patches.ORIGINALS[id(self._ours)] = found
        if found is not None:
            self._set(self._ours)

    def take_out(self) -> None:
        if self.is_in_place:
            self._set(self._original)

    def _is_patch(self, found: Any) -> bool:
        if not self._library:
            return patches.is_patch(found)
        return not (isinstance(found, FunctionType) and found.__globals__["__name__"].startswith(f"{self._library}."))

    def _set(self, value: Any) -> None:
        if self._names is self._owner:
            self._owner[self._name] = value
        else:
            setattr(self._owner, self._name, value)


class StandIns:
    """In place for as long as any thread is within this context."""

    def __init__(self, *each: StandIn) -> None:
        self._each = each
        self._users = 0
        self._lock = threading.Lock()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=lambda: setattr(self, "_lock", threading.Lock()))

    def __enter__(self) -> None:
        with self._lock:
            self._users += 1
            for each in self._each if self._users == 1 else ():
                each.put()

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            for each in () if self._users else self._each:
                each.take_out()
