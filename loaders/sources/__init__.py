"""Where images are kept. A source gives each one's bytes, name and stamp, and nothing past it opens a path."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from . import manifest, targets
from .directories import in_containers, in_folder, in_manifest, under_address
from .encoded import BYTES, Encoded
from .folder import EXTENSIONS
from .locations import ARCHIVES, SHEETS, TABLES, expand, is_pattern, kind_of, refuse_command, split_archive
from .named_files import locate, of_paths
from .paths import Paths
from .picked import ItemName, NamedItems
from .remote.transport import forget_requests
from .source import Found, Source, Wanted
from .urls import is_url, shown, shown_within, without_query

LIST_ENDINGS = (".txt", ".lst", ".list")  # at an address or in an archive, where any other name is a folder

Location = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


def find(location: Any, wanted: Wanted = Wanted(strict_labels=False)) -> Found:  # noqa: B008 (it is frozen)
    """The images of anything that `ImageDataset` takes."""
    if isinstance(location, Found):
        return location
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
    if isinstance(given[0], ItemName):
        return _unlabelled(NamedItems(given), "The list", wanted)
    if given[0] is None or _is_encoded(given[0]):
        return _unlabelled(Encoded("bytes", given, len(given)), "A list of encoded images", wanted)
    if kind_of(os.fsdecode(given[0])) in (*ARCHIVES, *TABLES):
        return in_containers([each for one in given for each in expand(os.path.expanduser(one))], wanted)
    if kind_of(os.fsdecode(given[0])) in SHEETS:
        raise ValueError("Give one manifest at a time, and join the data sets with ConcatDataset and equal classes=.")
    return _listed(given, "The list of paths", wanted)


def refuse_table(location: object) -> None:
    """Iterating over a pandas DataFrame gives its headings, which would be taken for paths."""
    if hasattr(type(location), "columns"):
        kind = type(location).__name__
        raise TypeError(f'A {kind} is not a list of paths. Give the column that holds them, such as table["path"].')


def _at(location: str, wanted: Wanted) -> Found:
    refuse_command(location)
    if os.path.isdir(location):
        return in_folder(location, wanted)
    kind, (archive, inside) = kind_of(location), split_archive(location)
    is_text = kind in SHEETS or without_query(location).lower().endswith(LIST_ENDINGS)
    if inside and not is_text:
        return in_containers(expand(archive), wanted, inside)
    if is_pattern(location):
        return find(expand(location), wanted)
    if not (is_url(location) or os.path.exists(archive)):
        raise FileNotFoundError(
            f"{shown_within(archive)} does not exist. Give a folder of images, an archive, a table or a list."
        )
    if is_text:
        return in_manifest(location, wanted)
    if kind_of(archive) in (*ARCHIVES, *TABLES):
        return in_containers([archive], wanted)
    if without_query(location).lower().endswith(EXTENSIONS):
        return _listed([location], shown(location), wanted)
    if is_url(location):
        return under_address(location, wanted)
    return manifest.find_in_file(location, wanted)


def _listed(given: Sequence[Any], title: str, wanted: Wanted) -> Found:
    if wanted.root is not None:
        return _unlabelled(locate(given, wanted.root, title, wanted), title, replace(wanted, root=None))
    return _unlabelled(of_paths(Paths(given), wanted), title, wanted)


def _unlabelled(source: Source, title: str, wanted: Wanted) -> Found:
    wanted.refuse_columns(title)
    return Found(source, *targets.none_for(len(source.names), wanted.classes))


def _is_encoded(value: object) -> bool:
    """A path may be given as bytes too."""
    if isinstance(value, bytes) and b"\0" not in value and len(value) < 4096:
        return not (os.path.lexists(value) or os.fsdecode(value).lower().endswith(EXTENSIONS))
    return isinstance(value, BYTES)
