"""A digest of the code that a model runs, found without running it.

    model --> its layers, hooks and classes --> forward() --> the globals that it names --> their code --> ...
                                                     +------> the attributes that it names, on all that was found

That first walk also reads the user's variables. A second one adds the other methods of the user's classes, which may be
called by a computed name or set the model up, but not their variables: a learning rate must not empty the cache.
"""

from __future__ import annotations

import enum
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property, partial, partialmethod
from types import BuiltinFunctionType, FunctionType, MethodDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from ..stores.keys import digest
from .bytecode import summarise
from .fingerprint import PLAIN, describe, is_configuration, of_module
from .origins import Origin, import_own, origin

CALLED_UNNAMED = {"forward", "__call__", "__getitem__", "__getattr__"}
LARGEST_ARRAY = 1 << 24  # elements; a larger one may be a whole data set, mapped from disk
_DEFINITIONS = (FunctionType, type, ModuleType)
# Python's own wrappers, with the attributes that hold what they wrap.
_WRAPPERS: dict[type, tuple[str, ...]] = {
    MethodType: ("__func__", "__self__"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget",),
    cached_property: ("func",),
    partial: ("func", "args", "keywords"),
    partialmethod: ("func", "args", "keywords"),
}


class _Take(enum.Enum):
    """How much of a variable counts."""

    VALUES = enum.auto()  # its data, and all code in it
    CODE = enum.auto()  # functions, classes and objects with methods, also inside containers
    DEFINITION = enum.auto()  # only a function or class itself: a package's registries fill as it is used
    OWN_DEFINITIONS = enum.auto()  # the user's functions and classes, also inside containers


class _Reading(NamedTuple):
    text: str = ""
    objects: tuple[Any, ...] = ()  # to be read in their turn


_Place = tuple[int, str, _Take]  # the id of an object, the name of one of its variables, and how that is read

# Variables that the model was seen to write, such as a table of grids, with what they were before.
_scratch: dict[_Place, _Reading] = {}
_kept_alive: list[object] = []


def of_code(model: object, *, variables: bool = True) -> bytes:
    """Of a module, a function or any other callable."""
    running = _Walk(_uncompiled(model), _Take.VALUES if variables else _Take.CODE)
    own = [each for each in running.objects if isinstance(each, type) and origin(each) is Origin.OWN]
    return digest(running.lines, _Walk(own, _Take.OWN_DEFINITIONS).lines)


def modules_of(model: object) -> list[nn.Module]:
    """The module itself, or those that a function is seen to use."""
    if isinstance(model, nn.Module):
        return [model]
    return [each for each in _Walk(model, _Take.CODE).objects if isinstance(each, nn.Module)]


@contextmanager
def noting_scratch(model: object) -> Iterator[None]:
    """Put this around a call of the model."""
    model = _uncompiled(model)
    before = _Walk(model, _Take.VALUES)
    yield
    for place, (holder, now) in _Walk(model, _Take.VALUES).variables.items():
        _, earlier = before.variables.get(place, (holder, _Reading() if before.lacked(holder, place[1]) else now))
        if earlier.text != now.text or list(map(id, earlier.objects)) != list(map(id, now.objects)):
            _scratch[place] = earlier
            try:
                weakref.finalize(holder, _scratch.pop, place, None)
            except TypeError:
                _kept_alive.append(holder)  # so that no other object gets its id


def _uncompiled(model: object) -> object:
    return getattr(model, "_orig_mod", model) if isinstance(model, nn.Module) else model


class _Walk:
    """Objects are numbered in the order in which they are found, so no line holds a module's name or an address."""

    def __init__(self, root: object, take: _Take) -> None:
        self.lines: list[tuple[object, ...]] = []
        self.objects: list[Any] = []
        self._numbers: dict[int, int] = {}
        self.variables: dict[_Place, tuple[object, _Reading]] = {}
        self._take = take
        self._of_module = isinstance(root, nn.Module)  # a function's `version` stands for the weights behind it
        self._named = set(CALLED_UNNAMED)
        self._counters: set[str] = set()
        self._unread: dict[int, dict[str, Any]] = {}  # by an object's id, its members that no code has named so far
        self._write(None, "", _read(root, take))
        visited = 0
        while visited < len(self.objects):
            while visited < len(self.objects):
                self._visit(self.objects[visited])
                visited += 1
            for holder, members in self._unread.items():
                for name in sorted(self._named.intersection(members)):
                    self._member(self.objects[self._numbers[holder]], name, members.pop(name))

    def lacked(self, holder: object, name: str) -> bool:
        """For a variable that was not read: whether that is because it did not exist."""
        return id(holder) in self._unread and name not in self._unread[id(holder)]

    def _visit(self, value: Any) -> None:
        if isinstance(value, FunctionType):
            self._visit_function(value)
            return
        members = {name: member for name, member in _members(value).items() if isinstance(name, str)}
        if isinstance(value, type):
            self._write(value, value.__name__, _read(value.__bases__, self._code))
            if self._take is _Take.OWN_DEFINITIONS:
                for name in sorted(members):
                    if not name.startswith("__annotate"):
                        self._member(value, name, members.pop(name))
        elif not isinstance(value, ModuleType):
            self._write(value, "__class__", _read(type(value), self._code))
        if isinstance(value, nn.Module):
            self._visit_layer(value, members)
        self._unread[id(value)] = members

    def _visit_layer(self, layer: nn.Module, members: dict[str, Any]) -> None:
        self._variable(layer, "_modules", dict(members.pop("_modules", {}).items()), _Take.CODE)
        for name in ("_forward_pre_hooks", "_forward_hooks"):  # their keys count all the hooks of the process
            self._variable(layer, name, list(members.pop(name, {}).values()), _Take.CODE)
        for name in sorted(name for name, member in members.items() if isinstance(member, FunctionType)):
            if origin(members[name]) is Origin.OWN:
                self._member(layer, name, members.pop(name))

    def _visit_function(self, function: FunctionType) -> None:
        code, own = summarise(function.__code__), origin(function) is Origin.OWN
        self._write(function, "__code__", _Reading(code.digest))
        self._named |= code.attributes
        self._counters |= code.counters if own else set()
        defaults = function.__defaults__, function.__kwdefaults__
        self._variable(function, "__defaults__", defaults, _Take.VALUES)
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            try:
                value = cell.cell_contents
            except ValueError:  # not assigned yet
                continue
            self._variable(function, name, value, self._take if own else self._code)
        for names in sorted(code.globals):
            self._global(function, names)
        for name in sorted(code.imports) if own and self._take is not _Take.OWN_DEFINITIONS else ():
            if module := import_own(name, function.__globals__.get("__package__")):
                self._write(function, f"import {name}", _Reading("module", (module,)))

    def _global(self, function: FunctionType, names: tuple[str, ...]) -> None:
        """Follow a name such as `package.ops.pool` for as long as it leads through modules."""
        namespace, label = function.__globals__, ".".join(names)
        own = origin(function) is Origin.OWN
        for at, name in enumerate(names):
            if name.startswith("__") and name.endswith("__"):  # such as __file__
                return
            value = namespace.get(name, ())  # a built-in counts as nothing
            if not isinstance(value, ModuleType) or origin(value) is Origin.STABLE or at == len(names) - 1:
                take = self._take if own or self._take is _Take.OWN_DEFINITIONS else _Take.DEFINITION
                self._variable(namespace, name, value, take, (function, label))
                if take is _Take.VALUES and self._of_module and isinstance(value, nn.Module):
                    # It need not be one of the model's own layers, whose weights and settings are read elsewhere.
                    self._variable(value, "state", of_module(value), take)
                return
            namespace, own = vars(value), origin(value) is Origin.OWN

    def _member(self, holder: object, name: str, value: object) -> None:
        if name.startswith("__") and not callable(value):  # such as __module__ and __doc__
            return
        if isinstance(holder, ModuleType):
            self._variable(vars(holder), name, value, self._take, (holder, name))
        elif isinstance(holder, type):
            self._variable(holder, name, value, self._take if origin(holder) is Origin.OWN else _Take.DEFINITION)
        else:  # a layer's own settings are in the rest of the fingerprint
            settings = is_configuration(holder) and not isinstance(holder, nn.Module) and not name.startswith("_")
            self._variable(holder, name, value, self._take if settings else self._code)

    @property
    def _code(self) -> _Take:
        return _Take.CODE if self._take is _Take.VALUES else self._take

    def _variable(
        self, holder: object, name: str, value: object, take: _Take, label: tuple[object, str] | None = None
    ) -> None:
        if take is _Take.VALUES and name in self._counters:  # they would tell a model that has run from a fresh one
            take = _Take.CODE
        place = id(holder), name, take
        reading = _scratch[place] if place in _scratch else _read(value, take)
        self.variables[place] = holder, reading
        self._write(*(label or (holder, name)), reading)

    def _write(self, holder: object, name: str, reading: _Reading) -> None:
        for each in reading.objects:
            if id(each) not in self._numbers:
                self._numbers[id(each)] = len(self.objects)
                self.objects.append(each)
        if reading.text:
            found = [self._numbers[id(each)] for each in reading.objects]
            self.lines.append((self._numbers.get(id(holder)), name, reading.text, found))


def _read(root: object, take: _Take) -> _Reading:
    objects: list[Any] = []
    inside: set[int] = set()

    def text(value: Any) -> str:
        """Empty for a value with nothing that counts."""
        if type(value) in PLAIN or isinstance(value, enum.Enum | np.generic | np.ndarray | torch.Tensor):
            return _data(value) if take is _Take.VALUES else ""
        if id(value) in inside:
            return ""
        inside.add(id(value))
        found = container(value) if isinstance(value, dict | list | tuple | set | frozenset) else single(value)
        inside.remove(id(value))
        return found

    def container(value: Any) -> str:
        if take is _Take.DEFINITION:
            return ""
        if isinstance(value, set | frozenset):  # only data can be put in an order that every process agrees on
            return str(sorted(repr(each) for each in value if type(each) in PLAIN)) if take is _Take.VALUES else ""
        items = list(dict.items(value) if isinstance(value, dict) else enumerate(value))
        parts = [f"{describe(key)}:{found}" for key, each in items if (found := text(each))]
        return f"[{','.join(parts)}]" if parts else ""

    def single(value: Any) -> str:
        for kind, parts in _WRAPPERS.items():
            if isinstance(value, kind):
                return ",".join(filter(None, (text(getattr(value, part)) for part in parts)))
        whose, defined = origin(value), isinstance(value, _DEFINITIONS)
        if take is _Take.OWN_DEFINITIONS:
            wanted = defined and whose is Origin.OWN
        elif defined:
            wanted = whose is Origin.OWN if isinstance(value, ModuleType) else whose is not Origin.STABLE
        else:
            has_code = whose is not Origin.STABLE or isinstance(value, nn.Module) or is_configuration(value)
            wanted = has_code and take is not _Take.DEFINITION
        if wanted:
            objects.append(value)
            return "@"
        if isinstance(value, type):  # torch makes subclasses of the user's classes, as for a parametrization
            own = [text(base) for base in value.__mro__[1:] if origin(base) is not Origin.STABLE]
            return "".join(own) if take is _Take.OWN_DEFINITIONS else value.__name__ + "".join(own)
        if "__wrapped__" in _members(value):  # such as torch.no_grad() or lru_cache
            return text(_members(value)["__wrapped__"])
        named = defined or isinstance(value, BuiltinFunctionType | MethodDescriptorType | np.ufunc)
        return value.__name__ if named and take is not _Take.OWN_DEFINITIONS else ""

    return _Reading(text(root), tuple(objects))


def _members(value: object) -> Mapping[Any, Any]:
    """Without running any `__getattr__` of the user's."""
    try:
        return vars(value) if isinstance(value, type) else object.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}


def _data(value: Any) -> str:
    if not isinstance(value, torch.Tensor | np.ndarray):
        return describe(value)
    with suppress(RuntimeError, TypeError, ValueError):  # a tensor without values, as on the meta device
        if np.prod(value.shape) <= LARGEST_ARRAY:
            return describe(value)
    return str(value.dtype)
