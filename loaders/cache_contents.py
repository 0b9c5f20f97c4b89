"""What a cache directory holds, whether it is whole, and how to empty it."""

from __future__ import annotations

import os
import shutil
import warnings
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from .features import cache, codec
from .stores import folder, pixel_store
from .stores.folder import FORMATS
from .stores.table import Table


class Group(NamedTuple):
    """The entries that share a fingerprint."""

    title: str
    entries: int
    size: int  # in bytes
    damaged: int | None  # None unless verified


class Contents(NamedTuple):
    groups: list[Group]
    trouble: str | None  # why the database could not be read to its end


def stores(directory: str | os.PathLike[str]) -> list[Path]:
    """The stores' folders. A folder of the same name without a format mark is not ours."""
    places = [folder.locate(directory, store) for store in FORMATS]
    return list(filter(is_store, places))


def is_store(place: Path) -> bool:
    return place.name in FORMATS and folder.mark(place).exists()


def size_on_disk(store: Path) -> int:
    return sum(file.stat().st_size for file in store.rglob("*") if file.is_file())


def read(store: Path, *, verify: bool) -> Contents:
    """With `verify`, every entry is read and compared with its checksum. Nothing is deleted."""
    of_features = store.name == folder.FEATURES
    place = store / (cache.ENTRIES if of_features else pixel_store.INDEX)
    if not place.exists():
        return Contents([], None)
    kind = cache.ENTRY if of_features else pixel_store.CONTENT
    with closing(Table(place, repair=False)) as table, warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # the trouble is returned
        groups = []
        for key, title in list(table.scan(cache.TITLE if of_features else pixel_store.TITLE)):
            fingerprint, damaged = key[1:], None
            entries, size = table.measure(kind + fingerprint)
            values = (value for _, value in table.scan(kind + fingerprint))
            if of_features and verify:
                damaged = sum(codec.unpack(value) is None for value in values)
            elif not of_features:
                with closing(pixel_store.Records(store, fingerprint)) as records:
                    size = records.size()
                    damaged = sum(records.read(value) is None for value in values) if verify else None
            if entries:
                groups.append(Group(bytes(title or b"unknown").decode(errors="replace"), entries, size, damaged))
        return Contents(groups, table.trouble)


def clear(store: Path) -> None:
    """The mark goes last, so that an interrupted call can be repeated. A store that is a link keeps its place."""
    for child in store.iterdir():
        if child.is_dir() and not child.is_symlink():
            shutil.rmtree(child)
        elif child != folder.mark(store):
            child.unlink()
    folder.mark(store).unlink()
    if not store.is_symlink() and not os.path.ismount(store):
        store.rmdir()
