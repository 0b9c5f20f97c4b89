"""Read a text file as editors, spreadsheets and PowerShell save it."""

from __future__ import annotations

import os
import stat
from pathlib import Path

from .local import OPEN_AT_ONCE

_ENCODINGS = ["utf-8", "windows-1252"]  # in this order, after the one that a byte order mark names


def read_text(path: str | os.PathLike[str]) -> str:
    return decode_text(_read_bytes(path), os.fspath(path))


def decode_text(data: bytes, name: str) -> str:
    from bs4.dammit import UnicodeDammit  # slow to import, and workers never need it

    if not data:
        return ""
    decoded = UnicodeDammit(data, user_encodings=_ENCODINGS)
    text, encoding = decoded.unicode_markup or "", decoded.original_encoding or ""
    whole = encoding.startswith(("utf-", *_ENCODINGS)) and not decoded.contains_replacement_characters
    if "\0" in text or (text and not whole):
        raise ValueError(f"{name} is not a text file. Save it as UTF-8.")
    return text


def _read_bytes(path: str | os.PathLike[str]) -> bytes:
    """A pipe, such as the shell's `<(find ...)`, is read to its end. One that nothing writes to is empty."""
    mode = os.stat(path).st_mode
    if stat.S_ISREG(mode):
        return Path(path).read_bytes()
    if not stat.S_ISFIFO(mode):
        raise ValueError(f"{os.fspath(path)} is not a text file, but a folder, device or socket.")
    with open(os.open(path, OPEN_AT_ONCE), "rb") as pipe:
        os.set_blocking(pipe.fileno(), True)
        return pipe.read()
