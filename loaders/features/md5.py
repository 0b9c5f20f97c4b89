"""The MD5s of a batch's files, side by side in our C where that is faster than one after another."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence

from .. import native

LEAST_BUSY_LANES = 2  # the C takes about as long for its longest file as hashlib does for this many of that size


def of_each(files: Sequence[bytes]) -> list[bytes]:
    digests = [b""] * len(files)
    order = sorted(range(len(files)), key=lambda at: len(files[at]))
    total = sum(map(len, files))
    while order and (not native.kernel or total <= LEAST_BUSY_LANES * len(files[order[-1]])):
        at = order.pop()
        digests[at] = hashlib.md5(files[at], usedforsecurity=False).digest()
        total -= len(files[at])
    if order:
        order.reverse()
        for at, digest in zip(order, native.kernel.md5(tuple(files[at] for at in order)), strict=True):
            digests[at] = digest
    return digests
