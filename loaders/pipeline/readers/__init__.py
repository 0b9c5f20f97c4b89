"""Read a user's transform into steps. Only a class that is exactly the library's own, unchanged, is read."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Iterator
from enum import Enum
from typing import Any

import numpy as np
from torch import Tensor, nn

from ... import native
from ..image_type import ImageType
from ..steps.base import Step
from ..steps.groups import InOrder
from ..steps.user_step import Group, UserStep
from ..steps.values import Convert
from . import comparison, groups, patches, timm, torchvision
from .settings import Declined, Reader, library_of, require

READERS: dict[tuple[str, str], Reader] = {**torchvision.READERS, **timm.READERS}
_OF_EVERY_MODULE = frozenset(vars(nn.Module()))
_PLAIN = (int, float, str, bool, type(None))
_HOOKS = ("_forward_hooks", "_forward_pre_hooks")


def read(transform: Any) -> UserStep | Group:
    kind = type(transform)
    name = getattr(transform, "__qualname__", kind.__name__).rpartition(".")[2]
    key = library_of(kind), kind.__name__
    if doubt := _doubt(transform):
        return UserStep(name, transform, doubt)
    if key in groups.READERS:
        try:
            step, settings = groups.READERS[key].read(transform, read)
            if native.kernel and not isinstance(step, InOrder):
                require(not (doubt := comparison.difference_of_group(transform, groups.READERS[key].read)), doubt)
            return Group(name, transform, step, settings)
        except (Declined, AttributeError, TypeError, ValueError) as error:
            return UserStep(name, transform, _reason(error))
    return UserStep(timm.name_of(transform) if key[0] == "timm" else name, transform, _read_for)


def forwarded(transform: Any) -> Any:
    """The transform within an object that does nothing but `return self.transforms(image)`, as presets often do."""
    kind = type(transform)
    code, held = (
        getattr(inspect.getattr_static(kind, "__call__", None), "__code__", None),
        getattr(transform, "__dict__", {}),
    )
    if code is None or code.co_code != _forward.__code__.co_code or code.co_argcount != 2:
        return transform
    name = code.co_names[0]
    is_plain = not hasattr(kind, name) and kind.__getattribute__ is object.__getattribute__
    return forwarded(held[name]) if is_plain and library_of(type(held.get(name))) else transform


def _forward(self: Any, image: Any) -> Any:
    return self.transforms(image)


def snapshot(transform: Any) -> Any:
    """A copy that later changes to the transform do not reach. Objects that we do not know are not copied."""
    return copy.deepcopy(transform, {id(each): each for each in _unknown(read(transform))})


def settings_of(value: Any) -> object:
    """Quick to take, and equal to an earlier one only if `read` would give the same steps."""
    kind = type(value)
    if kind in _PLAIN or isinstance(value, Enum):
        return value
    if isinstance(value, list | tuple | dict):
        return kind, *map(settings_of, value.items() if isinstance(value, dict) else value)
    if isinstance(value, Tensor | np.ndarray | np.generic):
        return value.tolist()
    if (inner := forwarded(value)) is not value:
        return settings_of(inner)
    if library_of(kind):
        own = {name: each for name, each in getattr(value, "__dict__", {}).items() if name not in _OF_EVERY_MODULE}
        held = [getattr(value, name) for name in ("_modules", *_HOOKS) if getattr(value, name, None)]
        return _Same(value), settings_of(own), settings_of(held)
    return _Same(value)


class _Same:
    """Equal only for the very same object, which it keeps alive."""

    def __init__(self, value: object) -> None:
        self._value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and self._value is other._value


def _unknown(step: Step) -> Iterator[Any]:
    if isinstance(step, UserStep):
        if isinstance(step.read, str):
            yield step.original
    else:
        for inner in getattr(step, "steps", None) or filter(None, [getattr(step, "step", None)]):
            yield from _unknown(inner)


def _read_for(transform: Any, image_type: ImageType) -> Step | str:
    kind = type(transform)
    library = library_of(kind)
    if image_type.mask and library != "v2":
        return "it takes no mask"
    read_as, alone = READERS[library, kind.__name__].read, image_type._replace(mask=None)
    try:
        step = read_as(transform, image_type)
        if not native.kernel or isinstance(step, Convert):  # its values were found by running the original
            return step
        return comparison.difference(transform, alone, lambda trial: read_as(trial, alone)) or step
    except Exception as error:  # a setting of any type may have been assigned; the original is then the judge of it
        return _reason(error)


def _reason(error: Exception) -> str:
    return str(error) if isinstance(error, Declined) else f"its settings are not ones that we know ({error})"


def _doubt(transform: Any) -> str:
    """Why this object may not do what its class's reader assumes, or else nothing."""
    kind = type(transform)
    key = library_of(kind), kind.__name__
    reader = READERS.get(key) or groups.READERS.get(key)
    if kind.__module__ == "loaders.pipeline.compiled":  # which imports this module
        return "it is compiled by itself. Put the transform that it was made from in its place"
    if reader is None:
        known = (base for base in kind.__mro__ if (library_of(base), base.__name__) in READERS.keys() | groups.READERS)
        if not key[0] and (base := next(known, None)):
            return f"it is a subclass of {base.__name__}, and may do something else"
        return "we have no native step for it" if key[0] else "it is your own code"
    if any(getattr(transform, hooks, None) for hooks in _HOOKS):
        return "it has a hook"
    if isinstance(transform, nn.Module) and patches.has_global_hook():
        return "a hook is registered for every Module"
    for name in vars(transform).keys() - _OF_EVERY_MODULE:
        if hasattr(kind, name) and name not in reader.settings:
            return f"its {name} has been replaced"
        if not name.startswith("_") and name not in reader.settings:
            return f"it has a setting that we lack, {name}"
    for base in filter(library_of, kind.__mro__):
        for name, member in vars(base).items():
            # Transformers adds a method to every Module, which no call of a transform reaches.
            is_unused = base is nn.Module and not name.startswith("_") and name != "forward"
            if patches.is_patch(member) and not is_unused:
                return f"its class's {name} has been replaced"
    patched = patches.current().patched_for(transform)
    return patched and f"it may call {patched}, which has been replaced"
