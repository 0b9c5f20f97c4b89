"""Take labels and fields from the metadata files that Hugging Face's layout keeps with the images."""

from __future__ import annotations

import io
import posixpath
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from . import columns, glance, manifest, splits
from .archives import open_whole
from .blobs import blob_at
from .classes import FEW_IMAGES, some
from .locations import TABLES, kind_of, split_archive
from .members import Absent, Names
from .parquet_file import find_in_tables
from .source import Found, Source, Wanted
from .urls import absolute, parent, shown

METADATA = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
SAMPLED_ROWS = 20


class Metadata(NamedTuple):
    location: str
    archives: Sequence[Sequence[str]] = ()  # that hold its images. For each, the places where its paths may start


class Gathered:
    """The rows of several sources, or of several columns, as one."""

    def __init__(self, parts: Sequence[Any], numbers: np.ndarray, rows: np.ndarray) -> None:
        self.is_remote = any(getattr(part, "is_remote", False) for part in parts)
        self._parts, self._numbers, self._rows = parts, numbers, rows

    @property
    def names(self) -> Sequence[str]:
        return Names(len(self._rows), self.__getitem__)

    def __getitem__(self, index: int) -> Any:
        return self._parts[self._numbers.item(index)][self._rows.item(index)]


def among(names: Iterable[str]) -> list[str]:
    """One for each folder that lies in no other folder with one."""
    found = [name for name in names if name.endswith(METADATA) and posixpath.basename(name) in METADATA]
    chosen: dict[str, str] = {}
    for name in sorted(found, key=lambda name: (name.count("/"), name)):
        if not name.startswith(tuple(chosen)):
            chosen[name[: name.rfind("/") + 1]] = name
    return list(chosen.values())


def find(
    files: Sequence[Metadata], wanted: Wanted, count: int, without: Callable[[], Found], uncovered: Sequence[str] = ()
) -> Found:
    """`without` finds the images as if there were no metadata, and `count` is their number.

    `uncovered` are the subfolders with images that have no metadata file in or above them.
    """
    if not (wanted.names_columns or any(_has_labels(file.location, wanted) for file in files[:SAMPLED_ROWS])):
        return _with_other_labels(files, wanted, count, without())
    title = shown(files[0].location)
    try:
        found = read(files, wanted)
        if not wanted.names_columns:
            _check_choice(title, found, count, wanted)
        elif files[1:]:
            _refuse_splits(title, found, wanted)
        if uncovered and count - len(found.labels) > FEW_IMAGES:
            raise ValueError(
                f"{title} does not go with the images in {some(list(uncovered))}, which have no metadata file. To "
                "leave them out, give that file."
            )
    except (ValueError, FileNotFoundError) as error:
        if wanted.names_columns:
            raise
        with suppress(ValueError):
            if (wanted.classes and (plain := without()).labels.min() >= 0) or (
                not wanted.strict_labels and (plain := without())
            ):
                return plain._replace(doubts=[*plain.doubts, f"The labels in {title} are not used: {error}"])
        raise type(error)(f"{error} To pass {title} over, rename it, or name the class folders in classes=.") from None
    if not wanted.labels and not _has_labels(files[0].location, wanted):
        found = _with_labels_of(without, found)
    return _with_rows_counted(title, found, count)


def _with_other_labels(files: Sequence[Metadata], wanted: Wanted, count: int, plain: Found) -> Found:
    """A column such as `category` counts only where no class folders say otherwise."""
    title, names = shown(files[0].location), _columns(files[0].location, wanted)
    label = next(filter(columns.is_label_name, names), None)
    if len(plain.classes) > 1 and (plain.labels >= 0).any():
        doubt = f"The labels are the folders' names, and not the column {label!r} of {title}. Say which are meant, with"
        doubts = [f"{doubt} label={label!r} or with classes=."] if label and not wanted.classes else []
    elif label:
        try:
            _check_choice(title, found := read(files, wanted), count, wanted)
            return _with_rows_counted(title, found, count)
        except (ValueError, FileNotFoundError) as error:
            doubts = [f"The labels in {title} are not used: {error}"]
    else:
        image = next((name for name in names if name.lower() in columns.IMAGE_NAMES), "")
        chosen = columns.Chosen(image, [], {})
        doubts = columns.unread_labels(title, names, chosen, wanted) if (plain.labels < 0).all() else []
    return plain._replace(doubts=[*plain.doubts, *doubts])


def _with_rows_counted(title: str, found: Found, count: int) -> Found:
    if count > len(found.labels):
        doubt = f"{title} has no row for at least {count - len(found.labels):,} of {count:,} images. They are left out."
        found = found._replace(doubts=[*found.doubts, doubt])
    return found


def has_images(source: Source) -> bool:
    count = len(source.names)
    return any(source[row].stamp() for row in range(0, count, count // SAMPLED_ROWS + 1))


def _has_labels(location: str, wanted: Wanted) -> bool:
    return any(columns.same(name, usual) for name in _columns(location, wanted) for usual in columns.LABEL_NAMES)


def _columns(location: str, wanted: Wanted) -> list[str]:
    if kind_of(location) not in TABLES:
        return manifest.column_names(location, wanted)
    archive, inside = split_archive(location)
    if inside:
        opened = open_whole(archive, wanted.downloads, wanted.encoding)
        data = next(opened.member(row) for row in range(len(opened.keys)) if opened.path(row) == inside).read()
    with io.BytesIO(data) if inside else blob_at(location).open() as file:
        try:
            return list(glance.schema_of(file, "parquet").names)
        except ValueError as error:
            raise ValueError(f"{shown(location)} may hold the labels, but cannot be read. {error}") from None


def _check_choice(title: str, found: Found, count: int, wanted: Wanted) -> None:
    """Nobody asked for this file, so it must be about these images."""
    names = found.source.names
    if not has_images(found.source):
        raise FileNotFoundError(f"{title} has labels, but names images that are not there, such as {names[0]}.")
    if count - len(names) > max(len(names), FEW_IMAGES):
        raise ValueError(f"{title} has labels for only {len(names):,} of {count:,} images. For those, give that file.")
    _refuse_splits(title, found, wanted)


def _refuse_splits(title: str, found: Found, wanted: Wanted) -> None:
    folders = [folder.split("/") for folder in {parent(name.replace("\\", "/")) for name in found.source.names}]
    depth = len(posixpath.commonprefix(folders))
    tops = sorted({folder[depth] for folder in folders if folder[depth:]})
    if wanted.strict_labels and (parts := splits.among_folders(tops)):
        raise ValueError(
            f"{title} goes with the splits {', '.join(parts)}. Give one split's folder, or to read all that a "
            "metadata file names, that file."
        )


def _with_labels_of(without: Callable[[], Found], found: Found) -> Found:
    """Captions must not cost class folders their labels."""
    try:
        plain = without()
    except (ValueError, FileNotFoundError):
        return found
    if len(plain.classes) == 1 or (plain.labels < 0).all():
        return found
    label_of = dict(zip(map(absolute, plain.source.names), plain.labels.tolist(), strict=True))
    labels = np.array([label_of.get(absolute(name), -1) for name in found.source.names], plain.labels.dtype)
    return found._replace(labels=labels, classes=plain.classes, doubts=plain.doubts)


def read(files: Sequence[Metadata], wanted: Wanted) -> Found:
    parts = [_in_archives(file, wanted) if file.archives else _one_file(file.location, wanted) for file in files]
    if len(parts) == 1:
        return parts[0]
    if wanted.classes is None and any(part.classes != parts[0].classes for part in parts):
        return read(files, replace(wanted, classes=sorted({name for part in parts for name in part.classes})))
    counts = [len(part.labels) for part in parts]
    places = np.repeat(np.arange(len(parts)), counts), np.concatenate([np.arange(count) for count in counts])
    labels = np.concatenate([part.labels for part in parts])
    return Found(
        Gathered([part.source for part in parts], *places),
        labels.astype(np.float32) if labels.dtype.kind == "f" else labels,
        parts[0].classes,
        [doubt for part in parts for doubt in part.doubts][:1],
        {name: Gathered([part.fields[name] for part in parts], *places) for name in wanted.fields},
    )


def _in_archives(file: Metadata, wanted: Wanted) -> Found:
    """Each row's image may be in any of the archives."""
    parts = []
    for roots in file.archives:
        for root in roots:
            with suppress(FileNotFoundError):
                parts.append(_one_file(file.location, replace(wanted, root=root)))
                break
    if not parts:
        raise FileNotFoundError(
            f"None of the images of {shown(file.location)} is in {shown(file.archives[0][0])}. Give that file, with "
            "the place where its paths start as root=."
        )
    if len(parts) == 1:
        return parts[0]
    rows = range(len(parts[0].labels))
    is_there = np.array([[not isinstance(part.source[row], Absent) for row in rows] for part in parts])
    if len(twice := np.flatnonzero(is_there.sum(axis=0) > 1)):
        one, other, *_ = (parts[at].source.names[twice[0]] for at in np.flatnonzero(is_there[:, twice[0]]))
        raise ValueError(f"A row of {shown(file.location)} may mean {one} or {other}. Give that file, with root=.")
    return parts[0]._replace(source=Gathered([part.source for part in parts], is_there.argmax(axis=0), np.array(rows)))


def _one_file(location: str, wanted: Wanted) -> Found:
    if kind_of(location) not in TABLES:
        return manifest.find_in_file(location, wanted)
    if split_archive(location)[1]:
        raise ValueError(f"{shown(location)} cannot be read within an archive. Unpack it, and put it beside that.")
    return find_in_tables([location], "parquet", wanted)
