"""Addresses in the command's own messages. The library's way to show them can't be imported without torch."""

from __future__ import annotations

import re

# One slash will do, since a Path makes that of two.
_ADDRESS = re.compile(r"""([a-z][a-z0-9+]+:/+)(\S+?)(?=['").,:]*(?:\s|$))""", re.IGNORECASE)
# A password may hold a slash that nobody escaped. After a port, an @ belongs to the path.
_LOGIN = re.compile(r"^(?:[^/:]*:(?!\d+/).*@|[^/]*@)")
_QUERY = re.compile(r"\?(?![0-9a-f]{12}(?:/|$)).*|#.*=.*")  # but for the digest that the library puts in its place


def is_address(text: str) -> bool:
    return _ADDRESS.match(text) is not None


def without_credentials(text: str) -> str:
    """Each address loses its login and its query, which may be a signature."""
    return _ADDRESS.sub(lambda found: found[1] + _QUERY.sub("", _LOGIN.sub("", found[2])), text)


def refuse_as_output(place: object) -> None:
    """It would become a local folder named `s3:`, with any password in the name of the next."""
    if is_address(text := str(place)):
        raise ValueError(f"Nothing is uploaded, so {without_credentials(text)} can't be written. Give a local path.")
