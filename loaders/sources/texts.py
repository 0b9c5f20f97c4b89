"""A column of a table in little memory."""

from __future__ import annotations

import json
from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any


class Texts(Sequence[Any]):
    """Strings in two flat buffers. Each would otherwise take 60 bytes more, and a forked worker would copy it."""

    def __init__(self, values: Iterable[Any] = ()) -> None:
        self._data, self._edges = bytearray(), array("q", [0])
        for value in values:
            self.append(value)

    def append(self, value: Any) -> None:
        self._data += value.encode("utf-8", "surrogatepass")
        self._edges.append(len(self._data))

    def __len__(self) -> int:
        return len(self._edges) - 1

    def __getitem__(self, index: Any) -> Any:
        at = range(len(self))[index]
        if isinstance(at, range):
            return [self[each] for each in at]
        return self._value(self._data[self._edges[at] : self._edges[at + 1]])

    def __iter__(self) -> Iterator[Any]:
        return (self._value(self._data[start:end]) for start, end in pairwise(self._edges))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def _value(self, data: bytearray) -> Any:
        return data.decode("utf-8", "surrogatepass")


class JsonValues(Texts):
    """Anything that JSON can hold. A string, which most are, only gets a mark, since that is much quicker."""

    def append(self, value: Any) -> None:
        super().append(f"'{value}" if isinstance(value, str) else json.dumps(value))

    def _value(self, data: bytearray) -> Any:
        text = super()._value(data)
        return text[1:] if text[0] == "'" else json.loads(text)
