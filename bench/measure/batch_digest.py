"""Tell whether two batches of any structure are the same, without keeping either."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
import xxhash
from PIL import Image

DEEPEST = 12


def digest_of(batch: Any) -> bytes:
    """Of its types, shapes and every bit of its values."""
    digest = xxhash.xxh3_128()
    for part in _parts(batch, DEEPEST):
        digest.update(part.encode(errors="backslashreplace") if isinstance(part, str) else part)
    return digest.digest()


def _parts(value: Any, depth: int) -> Iterator[Any]:
    yield f"<{type(value).__name__}>"
    if isinstance(value, torch.Tensor):
        dense = value.as_subclass(torch.Tensor).detach().cpu().to_dense().contiguous()
        yield from (f"{dense.dtype} {list(dense.shape)}", dense.view(-1).view(torch.uint8).numpy())
    elif isinstance(value, np.ndarray) and value.dtype != object:
        yield from (f"{value.dtype} {value.shape}", value.tobytes())
    elif isinstance(value, Image.Image):
        yield from (f"{value.mode} {value.size}", value.tobytes())
    elif isinstance(value, str | bytes | int | float | np.generic):
        yield repr(value)
    elif depth:
        held = value if isinstance(value, Mapping | list | tuple | np.ndarray) else getattr(value, "__dict__", ())
        for each in held.items() if isinstance(held, Mapping) else held:
            yield from _parts(each, depth - 1)
        yield "</>"
