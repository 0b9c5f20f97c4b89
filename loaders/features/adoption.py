"""Entries of format 1, whose keys say nothing of the model's code, belong to the first code that looks for them."""

from __future__ import annotations

from ..stores.table import Table

OWNER = b"o"  # what the key of an adoption begins with; the old fingerprint follows


def adopt(entries: Table, kind: bytes, old: bytes, new: bytes) -> bool:
    """Whether the fingerprint `new` may read the entries under `old`.

    They are not moved, which could rewrite many gigabytes. Only a saved adoption counts: on a cache that cannot be
    written, every edit of the code would be the first.
    """
    key = OWNER + old
    if not entries.get([key]) and entries.has(kind + old):
        entries.put_first(key, new)
    return entries.get([key]).get(key) == new
