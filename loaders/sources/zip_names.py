"""Read the names in a zip. Windows writes them in the system's code page, and does not note which that was."""

from __future__ import annotations

import codecs
import re
import struct
import zlib
from collections.abc import Sequence
from contextlib import suppress
from zipfile import ZipInfo

_UTF8 = 0x800
_UNICODE_PATH = 0x7075
_FIELD_HEADER = struct.Struct("<HH")
# In Shift-JIS, GBK and Big5, the byte of a backslash may also be the second half of a character.
_SEPARATOR = re.compile(r"(?<![^\0-\x7f])\\")
_UNCLEAR_END = re.compile(r"(?<![^\0-\x7f])[^\0-\x7f](?:[^\0-\x7f]{2})*\\[^\\]*$")
_SEPARATOR_AFTER_PAIRS = re.compile(r"(?<![^\0-\x7f])((?:[^\0-\x7f]{2})*)\\")


def names_of(entries: Sequence[ZipInfo], title: str, encoding: str | None) -> tuple[list[str], str]:
    """Each entry's name with slashes, and one of them if their encoding had to be assumed.

    All names that don't state an encoding share one, since a short GBK name may by chance be valid UTF-8.
    """
    stated = list(map(_stated_name, entries))
    others = [entry.orig_filename for entry, name in zip(entries, stated, strict=True) if name is None]
    assumed = ""
    try:
        others = _decoded(others, "utf-8")  # many tools write it without saying so
    except UnicodeError:
        others = _in_encoding(others, title, encoding) if encoding else _as_cp437(others, title)
        assumed = "" if encoding else others[0]
    rest = iter(others)
    return [next(rest) if name is None else name.replace("\\", "/") for name in stated], assumed


def _stated_name(entry: ZipInfo) -> str | None:
    """None unless the name is ASCII or the zip has it in UTF-8. zipfile reads the extra field only from Python 3.12."""
    name = entry.orig_filename
    if entry.flag_bits & _UTF8:
        return entry.filename
    extra = entry.extra
    while len(extra) >= _FIELD_HEADER.size:
        kind, size = _FIELD_HEADER.unpack_from(extra)
        field, extra = extra[4 : 4 + size], extra[4 + size :]
        # The checksum no longer fits if a tool that does not know this field has renamed the member.
        if kind == _UNICODE_PATH and field[5:] and field[:5] == struct.pack("<BL", 1, zlib.crc32(name.encode("cp437"))):
            with suppress(UnicodeError):
                return field[5:].decode().partition("\0")[0]
    return entry.filename if name.isascii() or "\0" in name else None


def _decoded(names: list[str], encoding: str, errors: str = "strict") -> list[str]:
    """zipfile has read their bytes as cp437."""
    return [name.encode("cp437").decode(encoding, errors).replace("\\", "/") for name in names]


def _in_encoding(names: list[str], title: str, encoding: str) -> list[str]:
    try:
        # A zip from Linux may hold a stray name that is not UTF-8, as its folder did.
        return _decoded(names, encoding, "surrogateescape" if codecs.lookup(encoding).name == "utf-8" else "strict")
    except UnicodeError as error:
        raise ValueError(f"The names in {title} are not in {encoding} ({error}). Pass another encoding=.") from None


def _as_cp437(names: list[str], title: str) -> list[str]:
    """The standard's encoding. Whichever was meant, names that differ stay apart."""
    if any("/" in name for name in names):
        return [_SEPARATOR.sub("/", name) for name in names]
    if unclear := next(filter(_UNCLEAR_END.search, names), None):
        raise ValueError(
            f"{title} does not say how its names are encoded, so the backslash in {unclear!r} may end a folder or be "
            'part of a character. Pass encoding=, such as "cp932" (Shift-JIS), "gbk" or "cp437".'
        )
    return [_SEPARATOR_AFTER_PAIRS.sub(r"\1/", name) for name in names]
