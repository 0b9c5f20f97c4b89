"""Find functions of Pillow, torchvision and timm that other code has replaced."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from functools import partial
from itertools import chain
from types import CodeType, FunctionType
from typing import Any

import torch
from torch.nn.modules import module as torch_module

LIBRARIES = {"PIL", "numpy", "timm", "torch", "torchvision", "typing_extensions"} | (
    sys.stdlib_module_names - {"unittest"}
)
_V2 = "torchvision.transforms.v2.functional"
_MODULES = (
    *("PIL.Image", "PIL.ImageEnhance", "PIL.ImageFilter", "PIL.ImageOps", "torchvision.datasets.folder"),
    *(
        f"torchvision.transforms.{name}"
        for name in ("functional", "_functional_pil", "_functional_tensor", "autoaugment")
    ),
    *(_V2, *(f"{_V2}._{name}" for name in ("augment", "color", "geometry", "misc", "type_conversion"))),
    *(f"timm.data.{name}" for name in ("auto_augment", "random_erasing", "transforms")),
)
_CLASSES = (
    *(("PIL.Image", "Image"), ("PIL.ImageFile", "ImageFile"), ("PIL.JpegImagePlugin", "JpegImageFile")),
    *(("PIL.ImageEnhance", name) for name in ("_Enhance", "Brightness", "Color", "Contrast", "Sharpness")),
    ("PIL.ImageFilter", "GaussianBlur"),
)
_OPENING = {"open", "convert", "load", "load_read", "pil_loader"}


class Installed:
    """The libraries as they now stand. `current` gives the same object until any of them changes."""

    def __init__(self, namespaces: list[Any], values: list[Any]) -> None:
        self._namespaces, self._values = namespaces, values
        self._patched = {name for each in namespaces for name, value in each.items() if is_patch(value)}
        self.is_untouched = not self._patched
        self.seen = values  # as they last were, perhaps with our stand-ins among them
        self.verdicts: dict[object, str] = {}  # of the comparisons with them

    def patched_in_opening(self) -> str:
        """The name of a replaced function that reads files, or else nothing."""
        return min(self._patched & _OPENING, default="")

    def patched_for(self, transform: Any) -> str:
        """The name of a replaced function that the transform may call, or else nothing. It goes by names alone."""
        if not self._patched:
            return ""
        own = (vars(base).values() for base in type(transform).__mro__ if not base.__module__.startswith("torch.nn"))
        waiting, names = [*vars(transform).values(), *chain(*own)], set[str]()
        while waiting:
            function = waiting.pop()
            function = ORIGINALS.get(id(function), function)
            if isinstance(function := getattr(function, "__func__", function), FunctionType):
                new = set(_names_in(function.__code__)) - names
                names |= new
                waiting += [each[name] for each in self._namespaces for name in new if name in each and name != "open"]
        return min(self._patched & names, default="")


_latest = Installed([], [])
# Our own stand-ins, by id, each with what it replaces. They give the same results, so they are no patches.
ORIGINALS: dict[int, Any] = {}


def current() -> Installed:
    global _latest
    modules = [sys.modules[name] for name in _MODULES if name in sys.modules]
    classes = [getattr(sys.modules[module], name) for module, name in _CLASSES if module in sys.modules]
    namespaces = [vars(each) for each in (*modules, *classes)]
    values = [has_global_hook(), *chain.from_iterable(each.values() for each in namespaces)]
    if not any(_are_same(values, each) for each in (_latest.seen, _latest._values)):
        originals = list(map(ORIGINALS.get, map(id, values), values))
        if not _are_same(originals, _latest._values):
            _latest = Installed(namespaces, originals)
        _latest.seen = values
    return _latest


def has_global_hook() -> bool:
    """Whether torch runs a hook around every Module's call, and so around most transforms."""
    return bool(torch_module._global_forward_hooks or torch_module._global_forward_pre_hooks)


def function_mode() -> str:
    """Why torch's own functions may do something else in this thread, such as draw on a GPU, or else nothing."""
    for mode in torch.overrides._get_current_function_mode_stack():
        if type(mode).__module__ != "torch.utils._device":
            return f"the torch function mode {type(mode).__name__} is active"
        if mode.device.type != "cpu":
            return f"torch's default device is {mode.device}"
    return ""


def _are_same(first: list[Any], second: list[Any]) -> bool:
    try:
        return first == second  # which is quick for the very same objects
    except (RuntimeError, ValueError):  # from comparing an array that was replaced
        return False


def is_patch(value: Any) -> bool:
    """A function goes by its globals, since `functools.wraps` gives a replacement the original's module."""
    value = ORIGINALS.get(id(value), value)
    value = value.func if isinstance(value, partial) else value.fget if isinstance(value, property) else value
    value = value.__func__ if isinstance(value, staticmethod | classmethod) else value
    if isinstance(value, FunctionType):
        return str(value.__globals__.get("__name__")).partition(".")[0] not in LIBRARIES
    return callable(value) and not isinstance(value, type) and type(value).__module__.partition(".")[0] not in LIBRARIES


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names_in(inner)
