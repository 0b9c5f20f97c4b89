"""Index a zip from its central directory."""

from __future__ import annotations

import posixpath
import stat
import warnings
import zipfile
import zlib
from collections.abc import Iterable
from functools import partial

import numpy as np

from .blobs import Blob, RemoteBlob
from .index import Arrays, Indexed, Unpacked
from .member_list import MemberList
from .members import MAX_INFLATED_BYTES, TOO_LARGE, Zipped
from .source import Wanted
from .zip_names import names_of

_ENCRYPTED = 0x1
_LONGEST_HEADER = 30 + 2 * 0xFFFF
_ASSUMED = "assumed name"  # in an index: one name whose encoding nothing gave, or nothing


def scan(wanted: Wanted, blob: Blob, unpacked: Unpacked) -> Arrays:
    members = MemberList(blob.name, wanted, unpacked, is_remote=isinstance(blob, RemoteBlob))
    with blob.open() as file:
        try:
            archive = zipfile.ZipFile(file)
        except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
            raise ValueError(
                f"{blob.name} is cut short or damaged, or is not a zip ({error}). Copy or download it again."
            ) from None
        entries = sorted(archive.infolist(), key=lambda entry: entry.header_offset)
        ends = [*(entry.header_offset for entry in entries[1:]), archive.start_dir]
        names, assumed = names_of(entries, blob.name, wanted.encoding)
        for entry, name, end in zip(entries, names, ends, strict=False):
            if not name.endswith("/") and not stat.S_ISLNK(entry.external_attr >> 16):
                name = posixpath.normpath(name).lstrip("/")
                _check(f"{blob.name}/{name}", entry, end)
                size = min(end - entry.header_offset, _LONGEST_HEADER + entry.compress_size)
                zipped = Zipped(bool(entry.compress_type), entry.compress_size, entry.file_size, entry.CRC)
                read = partial(_read, archive, entry, f"{blob.name}/{name}")
                members.add(name, entry.header_offset, size, read, zipped)
    return members.arrays() | {_ASSUMED: np.frombuffer(assumed.encode(), np.uint8)}


def warn_of_assumed_names(indexes: Iterable[Indexed]) -> None:
    for each in indexes:
        if len(name := each.arrays.get(_ASSUMED, np.empty(0))):
            warnings.warn(
                f"{each.blob.name} does not say how its names are encoded, so they are read as cp437, as in "
                f'{name.tobytes().decode()!r}. If that is wrong, pass encoding=, such as "gbk", "cp932" or "cp866".',
                stacklevel=2,
            )
            return


def _check(name: str, entry: zipfile.ZipInfo, end: int) -> None:
    if entry.flag_bits & _ENCRYPTED:
        raise ValueError(f"{name} is encrypted. Unzip the archive with its password, and give the folder.")
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        method = zipfile.compressor_names.get(entry.compress_type, entry.compress_type)  # type: ignore[attr-defined]
        raise ValueError(f"{name} is compressed with {method}, not stored or deflated. Unzip the archive first.")
    if not 0 <= entry.header_offset <= end - entry.compress_size:
        raise ValueError(f"{name} lies outside the zip or overlaps another member. Copy or download the zip again.")


def _read(archive: zipfile.ZipFile, entry: zipfile.ZipInfo, name: str) -> bytes:
    if entry.file_size > MAX_INFLATED_BYTES:
        raise ValueError(f"{name}: {TOO_LARGE}.")
    try:
        with archive.open(entry) as member:
            return member.read(entry.file_size + 1)
    except (zipfile.BadZipFile, zlib.error, EOFError):
        raise ValueError(f"{name} is damaged. Copy or download the zip again.") from None
