"""Index a zip from its central directory."""

from __future__ import annotations

import posixpath
import stat
import zipfile
import zlib
from contextlib import suppress
from functools import partial

from .blobs import Blob, RemoteBlob
from .index import Arrays, Unpacked
from .member_list import MemberList
from .members import MAX_INFLATED_BYTES, TOO_LARGE, Zipped
from .source import Wanted

_ENCRYPTED, _UTF8 = 0x1, 0x800
_LONGEST_HEADER = 30 + 2 * 0xFFFF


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
        for entry, end in zip(entries, ends, strict=False):
            name = _name(entry)
            if not name.endswith("/") and not stat.S_ISLNK(entry.external_attr >> 16):
                name = posixpath.normpath(name).lstrip("/")
                _check(f"{blob.name}/{name}", entry, end)
                size = min(end - entry.header_offset, _LONGEST_HEADER + entry.compress_size)
                zipped = Zipped(bool(entry.compress_type), entry.compress_size, entry.file_size, entry.CRC)
                read = partial(_read, archive, entry, f"{blob.name}/{name}")
                members.add(name, entry.header_offset, size, read, zipped)
    return members.arrays()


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


def _name(entry: zipfile.ZipInfo) -> str:
    """Many tools write UTF-8 without saying so, and some on Windows write backslashes."""
    name = entry.filename
    if not entry.flag_bits & _UTF8:
        with suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return name.replace("\\", "/")
