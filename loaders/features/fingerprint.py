"""A digest of a model: its weights, its modules and their settings. `model_code` covers its code."""

from __future__ import annotations

import dataclasses
import enum
import weakref
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
import xxhash
from torch import nn

from ..stores.keys import digest

DEEPEST = 6  # levels of containers in an attribute; it also ends cycles
PLAIN = {type(None), bool, int, float, complex, str, bytes, range, slice, torch.dtype, torch.Size}

# Attributes that forward() was seen to write, such as a cached grid or a counter, with what they were before.
# They are the model's scratch space, and would otherwise give it a new fingerprint after every run.
_scratch: weakref.WeakKeyDictionary[nn.Module, dict[str, str | None]] = weakref.WeakKeyDictionary()


def of_module(model: nn.Module) -> bytes:
    weights = dict(model.named_buffers()) | model.state_dict(keep_vars=True)  # a state dict omits some buffers
    return digest(settings(model), [(name, describe(value)) for name, value in weights.items()])


def settings(model: nn.Module) -> list[tuple[str, str | None]]:
    """All of the fingerprint but the weights."""
    return sorted(item for item in (_settings(model) | _scratch.get(model, {})).items() if item[1] is not None)


@contextmanager
def noting_scratch(model: nn.Module) -> Iterator[None]:
    """Put this around a call of the model."""
    before = _settings(model)
    yield
    after = _settings(model)
    for name in before.keys() | after.keys():
        if before.get(name) != after.get(name):
            _scratch.setdefault(model, {}).setdefault(name, before.get(name))


def describe(value: Any, depth: int = 0) -> str:
    """Text that changes with the value. Of an object that it cannot see into, it gives only the type."""
    if type(value) in PLAIN or isinstance(value, enum.Enum):
        return repr(value)
    if isinstance(value, torch.Tensor):
        return f"{value.dtype}{list(value.shape)}{xxhash.xxh3_128_hexdigest(_dense_bytes(value).data)}"
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        return f"{value.dtype}{value.shape}{xxhash.xxh3_128_hexdigest(value.tobytes())}"
    if depth < DEEPEST:
        if isinstance(value, tuple | list | set | frozenset):
            items = [describe(item, depth + 1) for item in value]
            return f"[{','.join(items if isinstance(value, tuple | list) else sorted(items))}]"
        if isinstance(value, Mapping):
            return describe(list(value.items()), depth)
        if isinstance(value, partial):
            return describe([value.func, value.args, value.keywords], depth + 1)
        if isinstance(value, nn.Module):  # kept in a plain list, where torch does not see it
            return describe([_name(value), _public(value), value.state_dict()], depth + 1)
        if is_configuration(value):
            return describe([_name(value), _public(value)], depth + 1)
    return _name(value)


def raw_bytes(tensor: torch.Tensor) -> np.ndarray:
    flat = tensor.detach().resolve_conj().resolve_neg().cpu().contiguous()
    return flat.as_strided((flat.numel(),), (1,)).view(torch.uint8).numpy()


def _dense_bytes(tensor: torch.Tensor) -> np.ndarray:
    if tensor.is_quantized:
        return raw_bytes(tensor.dequantize())
    return raw_bytes(tensor if tensor.layout == torch.strided else tensor.to_dense())


def _settings(model: nn.Module) -> dict[str, str | None]:
    settings: dict[str, str | None] = {}
    for number, (path, module) in enumerate(model.named_modules(remove_duplicate=False)):
        hooks = [_name(hook) for hook in (*module._forward_pre_hooks.values(), *module._forward_hooks.values())]
        code = module.code if isinstance(module, torch.fx.GraphModule) else ""
        settings[path] = f"{number} {_name(module)} {hooks} {code}"
        for name, value in _public(module).items():
            settings[f"{path}:{name}"] = describe(value)
    return settings


def _public(value: object) -> dict[str, Any]:
    if dataclasses.is_dataclass(value) and not isinstance(value, nn.Module):
        members = ((field, getattr(value, field.name, None)) for field in dataclasses.fields(value))
        return {
            field.name: member
            for field, member in members
            if not (field.metadata.get("keyed_only_when_set") and member == field.default)
        }
    return {name: member for name, member in getattr(value, "__dict__", {}).items() if name[0] != "_"}


def is_configuration(value: object) -> bool:
    known = dataclasses.is_dataclass(value) or isinstance(value, Namespace | SimpleNamespace)
    return not isinstance(value, type) and (known or type(value).__name__.endswith("Config"))


def _name(value: Any) -> str:
    """Without its module, which is `__main__` or not depending on how the program was started."""
    named = value if not isinstance(value, nn.Module) and hasattr(value, "__qualname__") else type(value)
    return str(named.__qualname__)
