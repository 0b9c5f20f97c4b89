"""What a cache directory holds, whether it is whole, and how to empty it."""

from __future__ import annotations

import errno
import os
import shutil
import sqlite3
import uuid
import warnings
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from .features import codec, one_pass
from .migrations.caches import readable_place
from .sources import cache_cleanup, cache_entry, copies, user_cache
from .stores import database, downloads, folder, pixel_store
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
    return list(filter(is_store, places + user_cache.folders(Path(directory).absolute())))


def is_store(place: Path) -> bool:
    return format_of(place) > 0


def format_of(place: Path) -> int:
    """0 for a folder that is not a store."""
    if place.name in FORMATS:
        return folder.format_of(place)
    is_ours = place in user_cache.folders(place.parent) and user_cache.entries(place)
    return int(place.name.rpartition("-")[2]) if is_ours else 0


def users_folder() -> tuple[Path, int]:
    """The user's cache folder, which is made private if it was not, and its limit in bytes."""
    user_cache.make_private()
    return user_cache.root(), cache_cleanup.limit()


def size_on_disk(store: Path) -> int:
    size = 0
    for parent, _, names in os.walk(store):
        for name in names:
            with suppress(FileNotFoundError):  # a writer's journal comes and goes
                size += os.stat(os.path.join(parent, name)).st_size
    return size


def read(store: Path, *, verify: bool) -> Contents:
    """With `verify`, every entry is read and compared with its checksum. Nothing is deleted."""
    if store.name not in FORMATS:
        return _read_entries(store, verify=verify)
    of_features = store.name == folder.FEATURES
    place = store / (one_pass.ENTRIES if of_features else pixel_store.INDEX)
    if not place.exists():
        return Contents([], None)
    kind = one_pass.ENTRY if of_features else pixel_store.CONTENT
    with closing(Table(place, repair=False)) as table, warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # the trouble is returned
        groups = []
        for key, title in list(table.scan(one_pass.TITLE if of_features else pixel_store.TITLE)):
            fingerprint, damaged = key[1:], None
            entries, size = table.measure(kind + fingerprint)
            values = (value for _, value in table.scan(kind + fingerprint))
            if of_features and verify:
                damaged = sum(codec.unpack(value) is None for value in values)
            elif not of_features:
                with closing(pixel_store.Records(store, fingerprint)) as records:
                    size = records.size()
                    damaged = sum(records.read(readable_place(value)) is None for value in values) if verify else None
            if entries:
                groups.append(Group(bytes(title or b"unknown").decode(errors="replace"), entries, size, damaged))
        return Contents(groups, table.trouble)


def _read_entries(store: Path, *, verify: bool) -> Contents:
    """Of a store in the user's cache folder."""
    entries = user_cache.entries(store)
    if store.name.startswith(user_cache.DOWNLOADS):
        read = _read_downloads if format_of(store) > 1 else _read_earlier_downloads
        return read([entry for entry in entries if (entry / database.NAME).exists()], verify=verify)
    files = [entry / name for entry in entries for name in user_cache.names_in(entry)]
    arrays = [path for path in files if user_cache.DIGEST.fullmatch(path.name)]
    copied = [path for path in files if path.suffix == copies.SUFFIX]
    is_checked = format_of(store) > 1  # older copies have no checksums
    kinds: list[tuple[str, list[Path], Callable[[Path], object]]]
    if store.name.startswith(user_cache.INDEXES):
        kinds = [("indexes", arrays, cache_entry.read_arrays), ("unpacked copies", copied, copies.is_whole)]
    else:
        kinds = [("whole containers", copied if is_checked else arrays, copies.is_whole)]
    groups = []
    for title, paths, is_whole in kinds:
        size, damaged, can_verify = 0, 0, verify and (is_checked or title == "indexes")
        for path in paths:
            with suppress(FileNotFoundError):  # a job has replaced it
                size += path.stat().st_size
                damaged += can_verify and not is_whole(path)
        if paths:
            groups.append(Group(title, len(paths), size, damaged if can_verify else None))
    return Contents(groups, None)


def _read_downloads(entries: list[Path], *, verify: bool) -> Contents:
    groups, trouble = [], None
    for entry in entries:
        try:
            with downloads.open_cache(entry) as cache:
                damaged = sum(downloads.unsealed(key, cache.get(key)) is None for key in cache) if verify else None
                groups.append(Group("downloads of one data set", len(cache), cache.volume(), damaged))
        except (sqlite3.DatabaseError, OSError) as error:
            trouble = str(error)
    return Contents(groups, trouble)


def _read_earlier_downloads(entries: list[Path], *, verify: bool) -> Contents:
    groups, trouble = [], None
    for entry in entries:
        with closing(Table(entry, repair=False)) as table, warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)  # the trouble is returned
            damaged = sum(value is None for _, value in table.scan()) if verify else None
            groups.append(Group("downloads of one data set", *table.measure(b""), damaged))
            trouble = trouble or table.trouble
    return Contents(groups, trouble)


def clear(store: Path) -> None:
    """Delete all that the store holds now. What others store meanwhile may stay.

    The mark goes last, so that an interrupted call can be repeated. A store that is a link keeps its place.
    """
    if store.name not in FORMATS:
        for left in store.glob(".cleared-*"):
            _delete(left)
        for entry in user_cache.entries(store):
            if store.name.startswith(user_cache.DOWNLOADS):
                _delete(entry)
            else:  # a running job makes its copy again
                cache_cleanup.remove(entry, even_if_used=True)
        return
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
