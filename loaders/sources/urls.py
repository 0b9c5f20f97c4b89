"""Tell addresses from paths, and show them without their credentials."""

from __future__ import annotations

import os
import re
from urllib.parse import quote, urljoin

import xxhash

_SCHEME = re.compile(r"[a-z][a-z0-9+]+://", re.IGNORECASE)
_WEB = re.compile(r"(https?://)(?:[^/?#]*@)?([^?#]*)(\?[^#]*)?", re.IGNORECASE)
_KEYS = re.compile(r"^(?!hf:)(\w+://)[^/]*:.*@")
_RAW_PASSWORD = re.compile(r"^(https?://)[^/?#@:\[]*:(?!\d*(?:[/?#]|$))[^@]*[/?#].*@", re.IGNORECASE)  # not escaped
_NEXT_ADDRESS = re.compile(r"::(?=[a-z][a-z0-9+]+://)", re.IGNORECASE)
_ORIGIN = re.compile(r"[^/]*//[^/?#]*")
# Among the other kinds of address, some lead to this machine's own files.
_STORES = ("http", "https", "s3", "hf", "gs", "gcs", "az", "abfs", "abfss")
_IN_TEXT = re.compile(r"[a-z][a-z0-9+]{1,15}://\S+", re.IGNORECASE)


class ListedName(str):
    """A name within a folder, whose address differs from theirs joined, as where a key has two slashes in a row."""

    address: str


def is_url(location: str) -> bool:
    return "://" in location and _SCHEME.match(location) is not None


def is_web(location: str) -> bool:
    return _WEB.match(location) is not None


def shown(location: str) -> str:
    """Without a password or a query, which may be a signature. A digest keeps different queries apart."""
    if "::" in location and (parts := _NEXT_ADDRESS.split(location))[1:]:
        return "::".join(map(shown, parts))
    if "@" in location:
        location = _RAW_PASSWORD.sub(r"\1", location)
    if not (web := _WEB.match(location)):
        return _KEYS.sub(r"\1", location)
    return web[1] + web[2] + (f"?{xxhash.xxh3_64_hexdigest(os.fsencode(web[3]))[:12]}" if web[3] else "")


def shown_within(text: str) -> str:
    """A line of the user's, with each address in it as it is shown."""
    return _IN_TEXT.sub(lambda found: shown(found[0]), text)


def origin(url: str) -> str:
    """Its scheme and its server."""
    return found[0] if (found := _ORIGIN.match(url)) else url


def without_query(location: str) -> str:
    return re.split("[?#]", location)[0] if is_web(location) else location


def parent(location: str) -> str:
    return without_query(location).rpartition("/")[0] if is_url(location) else os.path.dirname(location)


def joined(folder: str, name: str) -> str:
    """Under an address, no name leads to this machine's own files."""
    if isinstance(name, ListedName):
        return name.address
    if is_url(name):
        if is_url(folder) and name.partition(":")[0].lower() not in (*_STORES, folder.partition(":")[0].lower()):
            raise ValueError(f"A file under {shown(folder)} names {shown(name)}, a kind of address that it may not.")
        return name
    if not is_url(folder):
        return os.path.join(folder, name)
    folder = folder.rstrip("/") + "/"
    return urljoin(folder, quote(name)) if is_web(folder) else folder + name.lstrip("/")


def absolute(name: str) -> str:
    return name if is_url(name) else os.path.abspath(name)
