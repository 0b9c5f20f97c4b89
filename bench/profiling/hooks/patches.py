"""Route the construction of each loader, its `iter()` and its iterator's `next()` past the recorder."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from contextlib import suppress
from types import ModuleType
from typing import Any

from .log import ITER, NEXT
from .recorder import Pass, Recorder

_PASS = "_loaderbench_pass"
_PATCHED = "_loaderbench_patched"


class _Thread(threading.local):
    inside = False  # a loader's call. A loader that it uses in turn is a part of it, and is not counted again.


_thread = _Thread()
_recorder = Recorder()


class WatchedIterator:
    """Stands for an iterator that is not torch's own, such as a subclass's generator."""

    def __init__(self, iterator: Any, current: Pass) -> None:
        vars(self).update({"_loaderbench_iterator": iterator, _PASS: current})

    def __iter__(self) -> WatchedIterator:
        return self

    def __next__(self) -> Any:
        return _timed(vars(self)[_PASS], NEXT, next, self._loaderbench_iterator)

    def __len__(self) -> int:
        return len(self._loaderbench_iterator)

    def __bool__(self) -> bool:
        return bool(self._loaderbench_iterator)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loaderbench_iterator, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._loaderbench_iterator, name, value)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._loaderbench_iterator.__reduce_ex__(protocol)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._loaderbench_iterator)


def apply(module: ModuleType) -> None:
    if hasattr(module, "_BaseDataLoaderIter"):
        _patch_next(module._BaseDataLoaderIter)
        _patch_loader(module.DataLoader)
    elif hasattr(module, "expect_missing_files"):  # many projects have a `loaders` of their own
        _patch_loader(module.Loader)


def _timed(current: Pass | None, kind: int, call: Callable[[Any], Any], argument: Any) -> Any:
    entered = current and not _thread.inside and _recorder.enter(current, kind)
    if not entered:
        return call(argument)
    given = []
    try:
        _thread.inside = True
        given.append(call(argument))
        return given[0]
    finally:
        _thread.inside = False
        _recorder.leave(current, entered, given if kind == NEXT else [])


def _patch_loader(base: Any) -> None:
    construct = base.__init__

    @functools.wraps(construct)
    def __init__(self: Any, *arguments: Any, **options: Any) -> None:
        construct(self, *arguments, **options)
        _patch_iter(type(self), base)  # again, in case the job has replaced the method since
        _recorder.made(self)

    def __init_subclass__(cls: Any, **options: Any) -> None:
        super(base, cls).__init_subclass__(**options)
        _patch_iter(cls, base)

    base.__init__, base.__init_subclass__ = __init__, classmethod(__init_subclass__)
    for cls in (base, *base.__subclasses__()):
        _patch_iter(cls, base)


def _patch_iter(cls: type, base: type) -> None:
    owner: Any = next(each for each in cls.__mro__ if "__iter__" in vars(each))  # it may be a mixin
    begin = owner.__iter__
    if begin is None or getattr(begin, _PATCHED, None) is begin:
        return

    @functools.wraps(begin)
    def __iter__(self: Any, *arguments: Any, **options: Any) -> Any:
        if _thread.inside or arguments or options or not isinstance(self, base):
            return begin(self, *arguments, **options)
        current = _recorder.new_pass(self)
        iterator = _timed(current, ITER, begin, self)
        advance = getattr(type(iterator), "__next__", None)
        if not current or not advance:
            return iterator
        if getattr(advance, _PATCHED, None) is not advance:
            return WatchedIterator(iterator, current)
        vars(iterator)[_PASS] = current  # torch's own is handed out as it is: frameworks look inside it
        return iterator

    setattr(__iter__, _PATCHED, __iter__)
    with suppress(TypeError, AttributeError):  # a class written in C
        owner.__iter__ = __iter__


def _patch_next(cls: Any) -> None:
    advance = cls.__next__

    @functools.wraps(advance)
    def __next__(self: Any) -> Any:
        return _timed(vars(self).get(_PASS), NEXT, advance, self)

    setattr(__next__, _PATCHED, __next__)
    cls.__next__ = __next__
