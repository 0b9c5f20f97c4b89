"""The index of a tar or zip: its members, grouped by WebDataset's keys.

A name is a folder, a stem up to the first dot, and a suffix. The first two are its key. Each is stored only once.
"""

from __future__ import annotations

import io
import json
import zlib
from array import array
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from .folder import is_litter
from .index import Arrays, Unpacked, narrow
from .members import MAX_INFLATED_BYTES, TOO_LARGE
from .source import Wanted
from .targets import number_in

SHORT_LABEL_BYTES = 16

_NUMBERS = ("cls", "cls2", "class", "count", "index", "inx", "id")
_TEXTS = ("txt", "text", "caption", "transcript")


def field_of(suffix: str) -> str:
    return suffix.lower().removesuffix(".gz")


def split_field(name: str) -> tuple[str, list[str]]:
    """`json.size.width` is the field `json`, and two keys within it."""
    parts = name.lstrip(".").split(".")
    end = next((at + 1 for at, part in enumerate(parts) if part.lower() == "json"), len(parts))
    return field_of(".".join(parts[:end])), parts[end:]


def decode_field(name: str, data: bytes, keys: Iterable[str] = ()) -> Any:
    """By the ending of the member's name. What is not known stays bytes, so nothing is ever unpickled."""
    kind = field_of(name).rpartition(".")[2]
    try:
        if name.lower().endswith(".gz"):
            inflater = zlib.decompressobj(16 + zlib.MAX_WBITS)
            if len(data := inflater.decompress(data, MAX_INFLATED_BYTES + 1)) > MAX_INFLATED_BYTES:
                raise ValueError(TOO_LARGE)
            if not inflater.eof:
                raise ValueError("it ends early")
        if kind == "json":
            value = json.loads(data)
            for key in keys:
                value = value.get(key) if isinstance(value, dict) else None
            return value
        if kind == "npy":
            return np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
        if kind in _NUMBERS:
            return number_in(data.decode("utf-8-sig"))
        return data.decode("utf-8-sig") if kind in _TEXTS else data
    except (ValueError, zlib.error, RecursionError, MemoryError) as error:
        raise ValueError(f"{name} is not valid as a .{kind} member: {error}.") from None


class MemberList:
    """Labels are read as their members go by. So are a remote container's fields, which would each cost a request."""

    def __init__(self, container: str, wanted: Wanted, unpacked: Unpacked, *, is_remote: bool) -> None:
        self.container, self.unpacked = container, unpacked
        self._labels = [split_field(name) for name in wanted.labels or ["cls"]]
        self._copied = {split_field(name)[0] for name in wanted.fields} if is_remote else set()
        self._read = self._copied | {field for field, _ in self._labels}
        self._values: list[dict[int, Any]] = [{} for _ in self._labels]
        self._folders: dict[str, int] = {}
        self._keys: dict[tuple[int, str], int] = {}
        self._suffixes: dict[str, int] = {}
        self._litter: list[bool] = []  # for each folder
        self._fields: list[str] = []  # for each suffix
        self._rows = array("q")  # key, suffix, offset, size
        self._zipped = array("q")
        self._parsed: dict[tuple[int, int, bytes], Any] = {}  # short labels, which most samples share with others

    def add(self, name: str, offset: int, size: int, read: Callable[[], bytes], zipped: Iterable[int] = ()) -> None:
        folder, slash, base = name.rpartition("/")
        if (place := self._folders.get(folder := folder + slash)) is None:
            place = self._folders[folder] = len(self._folders)
            self._litter.append(any(is_litter(part) and part != ".." for part in folder.split("/")))
        if self._litter[place] or base.startswith("."):
            return
        stem, _, suffix = base.partition(".")
        key = self._keys.setdefault((place, stem), len(self._keys))
        if (kind := self._suffixes.get(suffix)) is None:
            kind = self._suffixes[suffix] = len(self._suffixes)
            self._fields.append(field_of(suffix))
        if (field := self._fields[kind]) in self._read:
            if size > MAX_INFLATED_BYTES:
                raise ValueError(f"{self.container}/{name} is over {MAX_INFLATED_BYTES >> 20} MiB, a field's limit.")
            data = read()
            for number, (label, _) in enumerate(self._labels):
                if label == field:
                    self._values[number][key] = self._label(number, kind, name, data)
            if field in self._copied and offset >= 0:
                offset, size = self.unpacked.add(data), len(data)
        self._rows.extend((key, kind, offset, size))
        self._zipped.extend(zipped)

    def _label(self, number: int, kind: int, name: str, data: bytes) -> Any:
        if (value := self._parsed.get((number, kind, data))) is None:
            value = as_label(f"{self.container}/{name}", data, self._labels[number][1])
            if len(data) <= SHORT_LABEL_BYTES:
                self._parsed[number, kind, data] = value
        return value

    def arrays(self) -> Arrays:
        key, suffix, offset, size = np.array(self._rows, np.int64).reshape(-1, 4).T
        self._refuse_duplicates(key, suffix)
        arrays = {"key": key, "suffix": suffix, "offset": offset, "size": size}
        arrays["folder"] = np.array([folder for folder, _ in self._keys])
        stems = [stem.encode(errors="surrogateescape") for _, stem in self._keys]
        arrays["stem_ends"] = np.cumsum([0, *map(len, stems)])
        arrays = {name: narrow(values) for name, values in arrays.items()}
        arrays["stems"] = np.frombuffer(b"".join(stems), np.uint8)
        arrays["folders"], arrays["suffixes"] = _packed(list(self._folders)), _packed(list(self._suffixes))
        if self._zipped:
            arrays["zipped"] = np.array(self._zipped, np.int64).reshape(-1, 4)
        for number, found in enumerate(self._values):
            if all(type(value) is int and 0 <= value < 2**63 for value in found.values()):
                arrays[f"label{number}"] = narrow([found.get(each, -1) for each in range(len(stems))])
            else:
                arrays[f"label{number}"] = _packed([found.get(each) for each in range(len(stems))])
        return arrays

    def _refuse_duplicates(self, key: np.ndarray, suffix: np.ndarray) -> None:
        pairs = np.sort(key * len(self._suffixes) + suffix)
        if len(twice := pairs[1:][pairs[1:] == pairs[:-1]]):
            number, kind = divmod(int(twice[0]), len(self._suffixes))
            folder, stem = list(self._keys)[number]
            name = f"{list(self._folders)[folder]}{stem}.{list(self._suffixes)[kind]}".rstrip(".")
            raise ValueError(
                f"{self.container} has the member {name} twice, so its key is a duplicate. Write the archive again, "
                "with a key of its own for each sample."
            )


def unpacked_list(packed: np.ndarray) -> list[Any]:
    return json.loads(packed.tobytes())


def _packed(values: list[Any]) -> np.ndarray:
    return np.frombuffer(json.dumps(values, separators=(",", ":")).encode(), np.uint8)


def as_label(name: str, data: bytes, keys: list[str]) -> Any:
    value = decode_field(name, data, keys)
    if isinstance(value, bytes):
        if b"\0" in value or not value.decode(errors="replace").strip().isprintable():
            raise ValueError(f"{name} is no label. A label is a number, a name, JSON or a .npy array.")
        value = value.decode(errors="replace")
    if isinstance(value, str) and not keys:
        return number_in(value)
    return value.tolist() if isinstance(value, np.ndarray) else value
