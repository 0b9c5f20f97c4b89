"""Read a text file as editors, spreadsheets and PowerShell save it."""

from __future__ import annotations

import codecs
import os
import re
import stat
import warnings
from collections.abc import Iterator
from pathlib import Path

from .local import OPEN_AT_ONCE

PIECE_LENGTH = 1 << 18

_ASSUMED = "windows-1252"
_MAY_PASS_FOR_UTF8 = ("utf-16", "utf-32", "iso2022")
_SAVE = "save it as UTF-8"
_NAME_OR_SAVE = f'pass its encoding=, such as "gbk", "cp932" or "cp1251", or {_SAVE}'


def read_text(path: str | os.PathLike[str]) -> str:
    return decode_text(read_bytes(path), os.fspath(path), advice=_SAVE)


def decode_text(data: bytes, name: str, encoding: str | None = None, *, advice: str = _NAME_OR_SAVE) -> str:
    """`encoding` is that of a file that has no byte order mark and is not UTF-8."""
    from bs4.dammit import UnicodeDammit  # slow to import, and workers never need it

    if not data:
        return ""
    other = codecs.lookup(encoding).name if encoding else _ASSUMED
    decoded = UnicodeDammit(data, user_encodings=[other] if other.startswith(_MAY_PASS_FOR_UTF8) else ["utf-8", other])
    text, taken = decoded.unicode_markup or "", decoded.original_encoding or ""
    whole = taken in ("utf-8", other, decoded.detector.sniffed_encoding) and not decoded.contains_replacement_characters
    if "\0" in text or (text and not whole):
        raise ValueError(f"{name} is not a text file in UTF-8 or {encoding or other}. If it is text, {advice}.")
    if taken == _ASSUMED and (example := re.search(r"[^\0-\x7f]{1,20}", text)):
        warnings.warn(
            f"{name} is not UTF-8, so it is read as {taken}, which gives letters such as {example[0]!r}. If they are "
            f"wrong, {advice}.",
            stacklevel=2,
        )
    return text


def pieces_of(text: str) -> Iterator[str]:
    """Each is some whole lines, so that the lines of a large file are never all in memory."""
    start = 0
    while start < len(text):
        end = text.find("\n", start + PIECE_LENGTH) + 1 or len(text)
        yield text[start:end]
        start = end


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    """A pipe, such as the shell's `<(find ...)`, is read to its end. One that nothing writes to is empty."""
    mode = os.stat(path).st_mode
    if stat.S_ISREG(mode):
        return Path(path).read_bytes()
    if not stat.S_ISFIFO(mode):
        raise ValueError(f"{os.fspath(path)} is not a text file, but a folder, device or socket.")
    with open(os.open(path, OPEN_AT_ONCE), "rb") as pipe:
        os.set_blocking(pipe.fileno(), True)
        return pipe.read()
