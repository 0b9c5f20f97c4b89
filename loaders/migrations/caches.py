"""How the entries of the caches' older formats are used."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress

from ..sources.read_ahead import start_reading
from ..sources.source import Item
from ..stores.table import Table
from .misread import may_have_been_misread

OWNER = b"o"  # with a fingerprint of format 1, the key of the fingerprint of format 2 that took its entries over
PLACE_BYTES = 36  # in format 1 of the pixel cache


def older_features(entries: Table, kind: bytes, fingerprint: bytes, without_code: bytes) -> list[bytes]:
    """The prefixes under which formats 2 and 1 kept this model's entries, where they have any."""
    key = OWNER + without_code
    is_free = entries.get([key]).get(key, fingerprint) == fingerprint
    return list(filter(entries.has, [kind + fingerprint, *[kind + without_code] * is_free]))


def rightly_read(items: Mapping[int, Item]) -> list[int]:
    """The places of the files that earlier releases decoded as we do. What they stored for any other is wrong."""
    start_reading(items.values())
    places = []
    for at, item in items.items():
        with suppress(OSError):
            if not may_have_been_misread(item.name, item.read()):
                places.append(at)
    return places


def pixel_place(place: memoryview | None, name: str, data: bytes) -> bytes | memoryview | None:
    """Format 2 adds a last byte to a record's place, which says that the record may be trusted."""
    if place is None or len(place) != PLACE_BYTES:
        return place
    return None if may_have_been_misread(name, data) else bytes(place) + b"\0"


def readable_place(place: memoryview | None) -> bytes | memoryview | None:
    """For a check of the record's bytes alone."""
    return bytes(place) + b"\0" if place is not None and len(place) == PLACE_BYTES else place
