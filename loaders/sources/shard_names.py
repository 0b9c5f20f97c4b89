"""What the names of containers tell: which are a writer's working files, and whether a numbered set is whole."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from .urls import shown, without_query

CLASS_NAME = re.compile(r"\D+|n\d{8}")  # or one of ImageNet's ids
_IN_SET = re.compile(r"(.*?)(?<!\d)(\d{1,6})[-_]of[-_](\d{1,6})(?!\d)(.*)")
_MAPPED = re.compile(r"cache-\w+\.arrow")  # what Hugging Face's `map` leaves beside a saved data set


class Numbered(NamedTuple):
    """`data/train-00001-of-00003.parquet`"""

    path: str
    folder: str
    prefix: str
    number: int
    total: int

    def named(self, number: int) -> str:
        """The file name of another shard of its set."""
        return _IN_SET.sub(
            lambda found: found[0][: found.start(2)] + str(number).zfill(len(found[2])) + found[0][found.end(2) :],
            _folder_and_name(self.path)[1],
        )


def numbered(paths: Iterable[str]) -> Iterator[Numbered]:
    for path in paths:
        folder, name = _folder_and_name(path)
        if found := _IN_SET.fullmatch(name):
            yield Numbered(path, folder, found[1], int(found[2]), int(found[3]))


def without_working_files(names: Sequence[str], classes: Sequence[str] = (), *, are_archives: bool) -> list[str]:
    """As pyarrow does, pass over what begins with `_`, unless it is a class. The names start at the given folder."""
    names = [name for name in names if not _MAPPED.fullmatch(name.rpartition("/")[2])]
    tops = {name: re.split("[/.]", name)[0] for name in names if "/_" not in name}
    others = {top for top in tops.values() if not top.startswith("_")}
    by_class = are_archives and len(others) > 1 and all(map(CLASS_NAME.fullmatch, others))
    return [name for name, top in tops.items() if top in others or by_class or top.endswith("_") or top in classes]


def refuse_mixed(paths: Iterable[str]) -> None:
    """A second save into one folder leaves the first one's shards, which hold the same rows."""
    first: dict[tuple[str, str], Numbered] = {}
    seen: dict[tuple[str, str, int, str], Numbered] = {}
    for shard in numbered(paths):
        other = first.setdefault((shard.folder, shard.prefix), shard)
        if other.total == shard.total:  # the Hub's older writer told saves apart by a digest after the numbers
            other = seen.setdefault((shard.folder, shard.prefix, shard.number, shard.path.rpartition(".")[2]), shard)
        if other.path != shard.path:
            raise ValueError(
                f"{shown(other.path)} and {shown(shard.path)} are shards of two different sets, as when a data set is "
                "saved twice into one folder. Remove the old shards, or give one set by a pattern."
            )


def refuse_gaps(paths: Iterable[str], is_meant: Callable[[str], bool] = lambda name: True) -> None:
    """`is_meant` says whether a file of that name would have been taken. Sets may count from 0 or from 1."""
    sets: dict[tuple[str, int], list[Numbered]] = defaultdict(list)
    for shard in numbered(paths):
        sets[shard.prefix, shard.total].append(shard)
    for shards in sets.values():
        folders = defaultdict(list)
        is_spread = len({shard.number for shard in shards}) == len(shards)  # one set, in several folders
        for shard in shards:
            folders["" if is_spread else shard.folder].append(shard)
        for one, *rest in folders.values():
            there = {shard.number for shard in (one, *rest)}
            missing = [number for number in range(1, one.total) if number not in there and is_meant(one.named(number))]
            if (
                one.total
                and there.isdisjoint((0, one.total))
                and is_meant(one.named(0))
                and is_meant(one.named(one.total))
            ):
                missing.insert(0, 0)
            if missing:
                raise FileNotFoundError(
                    f"{len(missing):,} of the {one.total:,} shards in the set of {shown(one.path)} are missing, "
                    f"such as {one.named(missing[0])}. Restore them, or name the shards that you mean, in a list or "
                    "with braces."
                )


def _folder_and_name(path: str) -> tuple[str, str]:
    folder, _, name = without_query(path).replace("\\", "/").rpartition("/")
    return folder, name
