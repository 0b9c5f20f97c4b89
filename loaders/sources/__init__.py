"""Where images are kept. A source gives each one's bytes, name and stamp, and nothing past it opens a path."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from . import manifest, targets
from .archives import find_in_archives
from .classes import SPLITS, NoImagesError, find_classes, of_folders
from .encoded import BYTES, Encoded
from .folder import EXTENSIONS, is_litter
from .local import LocalFiles
from .locations import ARCHIVES, SHEETS, TABLES, expand, is_pattern, kind_of, refuse_command, split_archive
from .named_files import locate
from .parquet_file import find_in_tables
from .path_list import read_list
from .paths import Paths
from .picked import Picked, PickedItems
from .remote.files import RemoteFiles
from .remote.listing import entries
from .remote.transport import forget_requests
from .source import Found, Source, Wanted
from .urls import is_url, joined, shown, shown_within, without_query

Location = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
METADATA = ("metadata.csv", "metadata.jsonl", "metadata.parquet")  # Hugging Face's names for a folder's manifest


def find(location: Any, wanted: Wanted = Wanted()) -> Found:  # noqa: B008 (it is frozen)
    """The images of anything that `ImageDataset` takes."""
    forget_requests()
    if isinstance(location, str | os.PathLike):
        return _at(os.path.expanduser(location), wanted)
    if manifest.is_table(location):
        return manifest.find_in_table(location, wanted)
    if isinstance(location, BYTES):
        raise TypeError("Give a list of encoded images, not the bytes of one.")
    given = location if isinstance(location, Sequence) else list(location)
    if not len(given):
        raise ValueError("The list of paths is empty. Give at least one image.")
    if isinstance(given[0], str):
        refuse_command(given[0])
    if isinstance(given[0], Picked):
        return _unlabelled(PickedItems(given), "The list", wanted)
    if given[0] is None or _is_encoded(given[0]):
        return _unlabelled(Encoded("bytes", given, len(given)), "A list of encoded images", wanted)
    if kind_of(os.fsdecode(given[0])) in (*ARCHIVES, *TABLES):
        return _in_containers([each for one in given for each in expand(os.path.expanduser(one))], wanted)
    if kind_of(os.fsdecode(given[0])) in SHEETS:
        raise ValueError("Give one manifest at a time, and join the data sets with ConcatDataset and equal classes=.")
    return _listed(given, "The list of paths", wanted)


def is_loose(location: str) -> bool:
    """A quick look at whether the images are ordinary files, and not in containers or at an address."""
    if os.path.isdir(location := os.path.expanduser(location)):
        has_containers = False
        for _, _, files in os.walk(location):
            if any(file.lower().endswith(EXTENSIONS) for file in files):
                return True
            has_containers |= any("." in file and kind_of(file) in (*ARCHIVES, *TABLES) for file in files)
        return not has_containers
    return not is_url(location) and kind_of(split_archive(location)[0]) not in (*ARCHIVES, *TABLES)


def refuse_table(location: object) -> None:
    """Iterating over a pandas DataFrame gives its headings, which would be taken for paths."""
    if hasattr(type(location), "columns"):
        kind = type(location).__name__
        raise TypeError(f'A {kind} is not a list of paths. Give the column that holds them, such as table["path"].')


def _at(location: str, wanted: Wanted) -> Found:
    refuse_command(location)
    if os.path.isdir(location):
        return _in_folder(location, wanted)
    kind, (archive, inside) = kind_of(location), split_archive(location)
    if inside and kind not in SHEETS:
        return _in_containers(expand(archive), wanted, inside)
    if is_pattern(location):
        return find(expand(location), wanted)
    if not (is_url(location) or os.path.exists(archive)):
        raise FileNotFoundError(
            f"{shown_within(archive)} does not exist. Give a folder of images, an archive, a table or a list."
        )
    # A local CSV has always been read as a list of paths, so it is a table only where that is asked for.
    is_table = wanted.names_columns or wanted.root is not None or _is_metadata(location)
    if kind == "jsonl" or (kind == "csv" and (is_table or inside or is_url(location))):
        return manifest.find_in_file(location, wanted)
    if kind_of(archive) in (*ARCHIVES, *TABLES):
        return _in_containers([archive], wanted)
    if without_query(location).lower().endswith(EXTENSIONS):
        return _listed([location], shown(location), wanted)
    if is_url(location):
        return _under_address(location, wanted)
    return manifest.find_in_file(location, wanted) if is_table else _listed(read_list(location), location, wanted)


def _in_containers(locations: list[str], wanted: Wanted, inside: str = "") -> Found:
    kind = str(kind_of(locations[0]))
    if other := next((each for each in locations if kind_of(each) != kind), None):
        raise ValueError(f"{shown(other)} is not a {kind} file, as {shown(locations[0])} is. Give one kind at a time.")
    if kind in TABLES:
        return find_in_tables(locations, kind, wanted)
    inside = "/".join(part for part in f"{inside}/{wanted.root or ''}".split("/") if part not in ("", "."))
    return find_in_archives(locations, kind, inside and f"{inside}/", wanted)


def _in_folder(folder: str, wanted: Wanted) -> Found:
    if wanted.names_columns and (found := _by_metadata(folder, os.listdir(folder), wanted)):
        return found
    try:
        found = find_classes(folder, wanted.classes)
    except NoImagesError:
        names = [os.path.relpath(os.path.join(at, file), folder) for at, _, files in os.walk(folder) for file in files]
        if in_shards := _in_shards(folder, sorted(name.replace(os.sep, "/") for name in names), wanted):
            return in_shards
        raise
    _refuse_columns(f"{folder} has no metadata.csv, so it", wanted)
    return found


def _under_address(folder: str, wanted: Wanted) -> Found:
    """As a local folder is read, but that an empty class leaves no trace in a bucket."""
    listed = [entry for entry in entries(folder) if not any(map(is_litter, entry.name.split("/")))]
    names, title = [entry.name for entry in listed], shown(folder)
    if wanted.names_columns and (found := _by_metadata(folder, names, wanted)):
        return found
    if not (images := [entry for entry in listed if entry.name.lower().endswith(EXTENSIONS)]):
        if in_shards := _in_shards(folder, names, wanted):
            return in_shards
        raise (ValueError if listed else FileNotFoundError)(f"{title} holds no images, archives or Parquet files.")
    _refuse_columns(f"{title} has no metadata.csv, so it", wanted)
    classes = sorted({name.partition("/")[0] for name in names if "/" in name})
    numbers, doubts = of_folders(title, classes, wanted.classes)
    label_of = dict(zip(classes, numbers, strict=True))
    labels = np.array([label_of.get(entry.name.partition("/")[0], -1) for entry in images], np.int64)
    source = RemoteFiles([joined(folder, entry.name) for entry in images], wanted.downloads, images)
    return Found(source, labels, classes if wanted.classes is None else wanted.classes, doubts)


def _is_metadata(location: str) -> bool:
    if os.path.basename(location) not in METADATA or not os.path.isfile(location):
        return False
    with open(location, "rb") as file:
        return b"file_name" in file.read(4096).replace(b"\0", b"")  # UTF-16 has them between its letters


def _by_metadata(folder: str, names: list[str], wanted: Wanted) -> Found | None:
    name = next((name for name in METADATA if name in names), None)
    return _at(joined(folder, name), wanted) if name else None


def _in_shards(folder: str, names: list[str], wanted: Wanted) -> Found | None:
    """Tars come first, since img2dataset puts a Parquet file beside each."""
    # Hugging Face's `map` leaves its results beside a saved data set.
    names = [name for name in names if "." in name and not any(map(is_litter, name.split("/")))]
    names = [name for name in names if not re.search(r"(^|/)cache-\w+\.arrow$", name)]
    for kind in (*ARCHIVES, *TABLES):
        if found := [name for name in names if kind_of(name) == kind]:
            splits = {word for name in found for word in re.findall("[a-z]+", name.lower()) if word in SPLITS}
            if len(splits) > 1:
                raise ValueError(
                    f"{shown(folder)} holds the splits {', '.join(sorted(splits))}. Give one of them, by its folder "
                    f"or by a pattern. One file is {found[0]}."
                )
            read = _in_containers([joined(folder, name) for name in found], wanted)
            return read._replace(doubts=[*_other_kinds(folder, names, found), *read.doubts])
    return None


def _other_kinds(folder: str, names: list[str], shards: list[str]) -> list[str]:
    """A warning for containers that are left out. A table with a shard's name only describes that shard."""
    taken, stems = set(shards), {os.path.splitext(name)[0] for name in shards}
    others = [
        name
        for name in names
        if name not in taken
        and (kind_of(name) in ARCHIVES or (kind_of(name) in TABLES and os.path.splitext(name)[0] not in stems))
    ]
    if not others:
        return []
    return [
        f"Only the {kind_of(shards[0])} files in {shown(folder)} are read, which leaves out {len(others):,} of another "
        f"kind, such as {others[0]}. Give one kind by a pattern, or join a data set for each with ConcatDataset."
    ]


def _listed(given: Sequence[Any], title: str, wanted: Wanted) -> Found:
    if not given:
        raise ValueError(f"{title} is empty. Give at least one image.")
    if wanted.root is not None:
        return _unlabelled(locate(given, wanted.root, title, wanted), title, replace(wanted, root=None))
    paths = Paths(given)
    has_urls = b"://" in bytes(paths.text) and any(map(is_url, paths))
    return _unlabelled(RemoteFiles(paths, wanted.downloads) if has_urls else LocalFiles(paths), title, wanted)


def _unlabelled(source: Source, title: str, wanted: Wanted) -> Found:
    _refuse_columns(title, wanted)
    return Found(source, *targets.none_for(len(source.names), wanted.classes))


def _refuse_columns(subject: str, wanted: Wanted) -> None:
    if wanted.names_columns or wanted.root is not None:
        raise ValueError(f"{subject} has no columns for image=, label=, fields= or root=. Assign data.labels instead.")


def _is_encoded(value: object) -> bool:
    """A path may be given as bytes too."""
    if isinstance(value, bytes) and b"\0" not in value and len(value) < 4096:
        return not (os.path.lexists(value) or os.fsdecode(value).lower().endswith(EXTENSIONS))
    return isinstance(value, BYTES)
