"""What the user's cache keeps for one container: arrays, and perhaps a copy. These arrays are a stored format.

offset, size              The range of each member or row. A size of -1 is a row without bytes. A negative offset
                          n means the place -n - 1 in the unpacked file.
unpacked, checksums       The size of the unpacked file, and XXH3-64 of each 32 KiB. Their XXH3-128 is in its name.
key, suffix               In a tar or zip, each member's sample, and its place in the JSON list `suffixes`.
folder, stems, stem_ends  Each sample's place in the JSON list `folders`, and its name up to the first dot.
label0, label1...         Each sample's target, as whole numbers or a JSON list.
zipped                    For each member of a zip, whether it is deflated, its two sizes and its CRC.
assumed name              One name whose encoding the zip does not state, if there is any.
columns                   The labels, fields and paths of a Parquet or Arrow file, as an Arrow stream.
"""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xxhash

from . import cache_cleanup, copies, user_cache
from .copies import CHECKSUM_BYTES, Arrays, Copy, Make
from .user_cache import CannotStore

HAS_CREDENTIALS = "has credentials"  # a key with which a scan keeps its arrays off the disk


class Kept(NamedTuple):
    arrays: Arrays
    copy: Copy | None
    is_new: bool


def get(kind: str, key: object, version: bytes, title: str, make: Make, make_first: Make | None = None) -> Kept:
    """It is made once, however many threads and processes ask. An empty version equals no other.

    `make_first` is a cheaper way to the same result, which is not relied on for a repair.
    """
    entry = user_cache.folder(kind) / user_cache.digest(key)
    name = user_cache.digest(version) if version else ""
    refusals = []
    for place in copies.places(entry, user_cache.spare_name()):
        with user_cache.locked(place) as is_locked:
            arrays = _load(place, name) if name else None
            if is_locked:
                cache_cleanup.remove_outdated(place, [name, _copy_name(arrays)] if arrays else [])
            is_new = not arrays
            try:
                arrays = arrays or _build(place, name, make_first or make)
            except CannotStore as refusal:
                refusals.append(refusal)
                continue
            size, checksums = arrays.pop("unpacked").item(), arrays.pop("checksums").tobytes()
            copy = Copy(title, entry, place, size, checksums, make) if size else None
        if refusals:
            user_cache.warn_unwritable(entry.parents[1], str(refusals[0]))
        return Kept(arrays, copy, is_new)
    raise copies.no_room(title, entry.parents[1], refusals[0])


def has(kind: str, key: object, version: bytes) -> bool:
    """Whether `get` is likely to find it, in any format."""
    names = (f"{kind}-{number}" for number in range(1, user_cache.FORMATS[kind] + 1))
    return any(
        os.path.exists(user_cache.root() / name / user_cache.digest(key) / user_cache.digest(version)) for name in names
    )


def read_arrays(path: Path) -> Arrays | None:
    """None if the file is missing or damaged."""
    from safetensors.numpy import load

    with suppress(OSError), open(path, "rb") as file:
        if file.read(CHECKSUM_BYTES) == xxhash.xxh3_64_digest(data := file.read()):
            return load(data)
    return None


def _load(place: Path, name: str) -> Arrays | None:
    if arrays := read_arrays(place / name):
        with suppress(OSError):
            if not (size := arrays["unpacked"].item()) or (place / _copy_name(arrays)).stat().st_size == size:
                return arrays
    return None


def _copy_name(arrays: Arrays) -> str:
    return copies.name_of(arrays["checksums"].tobytes())


def _build(place: Path, name: str, make: Make) -> Arrays:
    with copies.writing(place) as unpacked:
        arrays = make(unpacked)
        arrays["unpacked"] = np.array([unpacked.size], np.int64)
        arrays["checksums"] = np.frombuffer(unpacked.checksums(), np.uint8)
        unpacked.keep()
    if arrays.pop(HAS_CREDENTIALS, None) is None and name:
        try:
            _save(arrays, place / name)
        except OSError as error:  # this run has them in memory
            user_cache.warn_unwritable(place.parents[1], error.strerror or str(error))
    return arrays


def _save(arrays: Arrays, path: Path) -> None:
    from safetensors.numpy import save

    data = save(arrays)
    with user_cache.draft(path.parent) as draft:
        user_cache.make(path.parent)
        with user_cache.create(draft) as file:
            file.writelines([xxhash.xxh3_64_digest(data), data])
        os.replace(draft, path)
