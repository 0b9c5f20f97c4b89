"""Tell from names that folders or shards are several splits of a data set, which must not be read as one."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from .shard_names import numbered

_SPLIT = re.compile(
    r"train(?:ing|val)?|(?:(?:public|private)[-_ ]?)?test(?:ing)?|eval(?:uation)?|val(?:idation|id)?|dev"
    r"|hold-?out|held-?out|unlabell?ed|pred(?:ict(?:ion)?)?"
)
_SERIES = re.compile(r"(\D+?)[-_.]0*[01]\.[a-z][\w.]*")  # its first file, as in `extra-000.tar`
_PARTITION = re.compile(r"(?<![^/])(?!split=)[^/=]+=[^/]*/")
NAMES_FOR_EACH_SPLIT = 4  # at most. Among more folders, `train` and `test` are words like any other


def is_split(name: str) -> bool:
    return _SPLIT.fullmatch(name.lower().rstrip("0123456789-_ ")) is not None


def among_folders(names: Sequence[str]) -> list[str]:
    """Those that differ only in a split's word, as `seg_train` and `seg_test` do, unlike `test_tube` and `train`."""
    alike: dict[str, dict[str, str]] = defaultdict(dict)
    for name in names:
        if found := _SPLIT.search(name.lower()):
            rest = re.sub(r"[\W\d_]", "", _SPLIT.sub("", name.lower(), 1))
            alike[rest][name] = found[0].removesuffix("ing")
    splits = sorted(name for words in alike.values() if len(set(words.values())) > 1 for name in words)
    return splits if len(splits) * NAMES_FOR_EACH_SPLIT >= len(names) else []


def among_shards(names: Sequence[str]) -> list[str]:
    """A split is known by its usual word, or else by a numbering of its own. The names start at the given folder."""
    paths = [_PARTITION.sub("", name) for name in names]
    words = {"-".join(sorted(set(filter(is_split, re.split(r"[\W_]", path.lower()))))): path for path in paths}
    # The number in `train0.tar` is a shard's.
    usual = {re.sub(r"\d", "", word): word or path for word, path in words.items()}
    declared = {found[1] for path in paths if (found := re.search(r"(?<![^/])split=([^/]*)/", path))}
    shards = list(numbered(dict.fromkeys(paths)))
    series = {shard.prefix.rstrip("-_.") for shard in shards}
    series |= {found[1] for path in paths if (found := _SERIES.fullmatch(path.rpartition("/")[2]))}
    repeats = Counter((shard.prefix, shard.number) for shard in shards)
    folders = {shard.folder or "." for shard in shards if repeats[shard.prefix, shard.number] > 1}
    return next((sorted(found) for found in (declared, series, set(usual.values()), folders) if len(found) > 1), [])
