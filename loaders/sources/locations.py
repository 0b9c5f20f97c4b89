"""Read what the user gave as a place: a pattern, a container, or a folder within an archive."""

from __future__ import annotations

import glob
import math
import os
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from itertools import product
from urllib.parse import unquote

from fsspec.utils import glob_translate

from . import shard_names
from .folder import SYSTEM_FOLDERS, is_litter
from .remote.listing import entries
from .urls import is_url, is_web, joined, shown, shown_within, without_query

MAX_NAMES = 1_000_000  # that braces may stand for
KINDS = {
    "tar": (".tar", ".tgz", ".tar.gz", ".tbz2", ".tar.bz2", ".txz", ".tar.xz", ".tar.zst"),
    "zip": (".zip",),
    "parquet": (".parquet", ".pq"),
    "arrow": (".arrow", ".feather", ".ipc"),
    "csv": (".csv", ".tsv"),
    "jsonl": (".jsonl", ".ndjson"),
}
ARCHIVES, TABLES, SHEETS = ("tar", "zip"), ("parquet", "arrow"), ("csv", "jsonl")
CONTAINER_ENDINGS = tuple(ending for kind in (*ARCHIVES, *TABLES) for ending in KINDS[kind])

_BRACES = re.compile(r"\{(\d+\.\.\d+|[^{}]*,[^{}]*)\}")
_RANGE = re.compile(r"(\d+)\.\.(\d+)")
_JOINT = re.compile(r"::(?![^\[\]]*\])")  # but not within an IPv6 address
_MARKS = {"zip": (0, b"PK\3\4"), "parquet": (0, b"PAR1"), "arrow": (0, b"ARROW1"), "tar": (257, b"ustar")}


def kind_of(location: str) -> str | None:
    """By its ending. A local file that has none is told by its first bytes."""
    name = without_query(location).lower()
    if kind := next((kind for kind, endings in KINDS.items() if name.endswith(endings)), None):
        return kind
    if is_url(location) or os.path.splitext(name)[1] or not (os.path.isfile(location) and os.access(location, os.R_OK)):
        return None
    with open(location, "rb") as file:
        start = file.read(512)
    return next((kind for kind, (at, mark) in _MARKS.items() if start.startswith(mark, at)), None)


def split_archive(location: str) -> tuple[str, str]:
    """`data.zip/train` as the archive, and the path within it. Any other location comes back with ""."""
    if not is_url(location) and os.path.exists(location):
        return location, ""
    path = without_query(location)
    parts = path.replace(os.sep, "/").split("/")
    for count in range(4 if is_url(location) else 1, len(parts)):
        archive, inside = "/".join(parts[:count]), "/".join(filter(None, parts[count:]))
        if archive.lower().endswith((*KINDS["tar"], *KINDS["zip"])) and not os.path.isdir(archive):
            return archive + location[len(path) :], unquote(inside) if is_web(location) else inside
    return location, ""


def is_pattern(location: str) -> bool:
    if not is_url(location) and os.path.lexists(location):
        return False
    return bool(_BRACES.search(location) or _JOINT.search(location) or _is_glob(location))


def expand(pattern: str) -> list[str]:
    """WebDataset's `{000..146}`, `{a,b}` and `::`, and then globs."""
    if not is_pattern(pattern):
        return [pattern]
    found: list[str] = []
    for part in _JOINT.split(pattern):
        choices = [_choices(text, pattern) if at % 2 else [text] for at, text in enumerate(_BRACES.split(part))]
        _check_count(len(found) + math.prod(map(len, choices)), pattern)
        for name in map("".join, product(*choices)):
            found += _matches(name) if _is_glob(name) else [name]
    return found


def refuse_command(location: str) -> None:
    """The message does not repeat it, since such commands often hold a token."""
    if location.startswith("pipe:") and not os.path.lexists(location):
        raise ValueError(
            "WebDataset's pipe: commands are not run. Give the shards' own s3://, https:// or hf:// address."
        )


def _choices(text: str, pattern: str) -> Sequence[str]:
    if not (ends := _RANGE.fullmatch(text)):
        return text.split(",")
    first, last = map(int, ends.groups())
    _check_count(abs(last - first) + 1, pattern)
    width = max((len(end) for end in ends.groups() if end.startswith("0")), default=0)
    step = 1 if first <= last else -1
    return [str(number).zfill(width) for number in range(first, last + step, step)]


def _check_count(count: int, pattern: str) -> None:
    if count > MAX_NAMES:
        raise ValueError(f"{shown(pattern)} stands for over {MAX_NAMES:,} files, which is the limit.")


def _is_glob(name: str) -> bool:
    return "*" in without_query(name) if is_url(name) else glob.escape(name) != name and not os.path.lexists(name)


def _matches(pattern: str) -> list[str]:
    if is_url(pattern):
        folder = pattern[: pattern.index("*")].rpartition("/")[0]
        rest = pattern[len(folder) + 1 :]
        # Only a whole part of the path that is `**` crosses folders, as in `glob`.
        matches = re.compile(glob_translate(re.sub(r"(?<=[^/])\*{2,}|\*{2,}(?=[^/])", "*", rest))).match
        listed = filter(matches, entries(folder))
        paths = {name: joined(folder, name) for name in listed if not any(map(is_litter, name.split("/")))}
    else:
        parts = os.path.normpath(pattern).split(os.sep)
        fixed = next((at for at, part in enumerate(parts) if glob.escape(part) != part), 0)
        rest, found = "/".join(parts[fixed:]), sorted(glob.glob(pattern, recursive=True))
        litter = SYSTEM_FOLDERS.difference(parts)
        paths = {"/".join(os.path.normpath(path).split(os.sep)[fixed:]): path for path in found}
        paths = {name: path for name, path in paths.items() if litter.isdisjoint(name.split("/"))}
    if paths and all(name.lower().endswith(CONTAINER_ENDINGS) for name in paths):
        paths = _shards(paths, rest)
    if not paths:
        raise FileNotFoundError(f"{shown_within(pattern)} does not exist, and matches no file.")
    return list(paths.values())


def _shards(paths: dict[str, str], pattern: str) -> dict[str, str]:
    """A wildcard takes what a folder would give, and must not hide that a shard which it would take is missing."""
    if not re.search(r"(^|/)(_|cache-)", pattern):
        are_archives = kind_of(next(iter(paths))) in ARCHIVES
        paths = {name: paths[name] for name in shard_names.without_working_files([*paths], are_archives=are_archives)}
    shard_names.refuse_mixed(paths.values())
    shard_names.refuse_gaps(paths.values(), lambda name: fnmatchcase(name, pattern.rpartition("/")[2]))
    return paths
