"""What a cache directory holds, whether it is whole, and how to empty it."""

from __future__ import annotations

import errno
import os
import shutil
import uuid
import warnings
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from .features import cache, codec
from .stores import folder, pixel_store
from .stores.folder import FORMATS, format_of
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
    return place.name in FORMATS and format_of(place) > 0


def size_on_disk(store: Path) -> int:
    size = 0
    for parent, _, names in os.walk(store):
        for name in names:
            with suppress(FileNotFoundError):  # a writer's journal comes and goes
                size += os.stat(os.path.join(parent, name)).st_size
    return size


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
    """Delete all that the store holds now. What others store meanwhile may stay.

    The mark goes last, so that an interrupted call can be repeated. A store that is a link keeps its place.
    """
    with suppress(FileNotFoundError):  # someone else has cleared it
        marks = folder.marks(store).values()
        for child in set(store.iterdir()).difference(marks):
            _delete(child)
        for mark in marks:
            mark.unlink(missing_ok=True)
        if not store.is_symlink() and not os.path.ismount(store):
            with suppress(OSError):
                store.rmdir()
        if any(store.iterdir()):  # a writer has begun again, and without a mark its files could never be cleared
            folder.mark(store).touch()


def _delete(path: Path) -> None:
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    # Under another name no writer finds it, and none opens a database that has lost some of its files.
    with suppress(OSError):  # a full disk may refuse even this
        path = path.rename(path.with_name(f".cleared-{uuid.uuid4().hex}"))
    for tries_left in reversed(range(folder.TRIES)):
        try:
            shutil.rmtree(path)
            return
        except OSError as error:  # a file may have been made or deleted just then
            if not path.exists():
                return
            if error.errno not in (errno.ENOTEMPTY, errno.ENOENT) or not tries_left:
                raise
