"""Encoded images that are in memory, as a source."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import xxhash

from ..errors import BadImageError
from .local import LocalFile
from .members import Names
from .remote.answered import AnsweredServers
from .remote.files import RemoteFiles
from .source import Column, Item, Stamp
from .urls import is_url, joined

BYTES = bytes, bytearray, memoryview


class Cell(NamedTuple):
    name: str
    values: Column
    row: int
    root: str

    def read(self) -> bytes:
        value = self.values[self.row]
        if isinstance(value, Mapping):  # Hugging Face's, which has a path where it has no bytes
            value = value.get("path") if value.get("bytes") is None else value["bytes"]
        if isinstance(value, str):
            path = joined(self.root, value)
            return (RemoteFiles([path], None)[0] if is_url(path) else LocalFile(path)).read()
        if not isinstance(value, BYTES):
            raise BadImageError(self.name, f"its image is {'null' if value is None else _described(value)}")
        return bytes(value)

    def stamp(self) -> Stamp | None:
        try:
            data = self.read()
        except BadImageError:
            return None
        return Stamp(xxhash.xxh3_128_digest(data), len(data), True)


class Encoded:
    """`values` is not copied, so it may load each one only when it is asked for."""

    def __init__(self, title: str, values: Column, count: int, root: str = "") -> None:
        self._title, self._values, self._count, self._root = title, values, count, root
        self._answered = AnsweredServers()  # a cell may hold an address

    @property
    def names(self) -> Sequence[str]:
        return Names(self._count, self.__getitem__)

    def __getitem__(self, index: int) -> Item:
        row = range(self._count)[index]
        return Cell(f"{self._title}#{row}", self._values, row, self._root)


def _described(value: Any) -> str:
    return f"a {type(value).__name__}, not encoded bytes"
