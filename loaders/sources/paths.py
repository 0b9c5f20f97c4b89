"""Many paths in little memory."""

from __future__ import annotations

import io
import operator
import os
import sys
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import overload

import numpy as np

_DECODING = sys.getfilesystemencoding(), sys.getfilesystemencodeerrors()  # os.fsdecode's, which takes longer


class Paths(Sequence[str]):
    """A read-only list of paths in two flat buffers.

    Reading a Python string writes its reference count, so a forked worker would slowly copy a whole list of them.
    """

    def __init__(self, paths: Iterable[str | os.PathLike[str]]) -> None:
        buffer = io.BytesIO()
        self.edges = np.fromiter(accumulate(map(buffer.write, map(os.fsencode, paths)), initial=0), np.int64)
        self.text: bytes | memoryview = buffer.getvalue()

    def __len__(self) -> int:
        return len(self.edges) - 1

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> list[str]: ...
    def __getitem__(self, index: int | slice) -> str | list[str]:
        at = index if type(index) is int and index >= 0 else range(len(self.edges) - 1)[index]
        if isinstance(at, range):
            return [self[each] for each in at]
        return str(self.text[self.edges.item(at) : self.edges.item(at + 1)], *_DECODING)

    def __getstate__(self) -> dict[str, object]:
        return {"text": bytes(self.text), "edges": self.edges}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and len(self) == len(other) and all(map(operator.eq, self, other))

    def __repr__(self) -> str:
        return f"<{len(self)} paths: {self[:3]}...>"
