"""Read what older releases kept in the user's cache. Their files stay, since one of their jobs may be running."""

from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path

import numpy as np

from ..sources import stoppable, user_cache
from ..sources.blobs import Blob, RemoteBlob
from ..sources.cache_entry import read_arrays
from ..sources.copies import Arrays, Unpacked

SECTOR = 512
READ_BYTES = 1 << 20


def index_of_format_1(blob: Blob, settings: object) -> tuple[Arrays, Path] | None:
    """Its arrays, and where its copy would be.

    That copy has no checksums. It is made again where that only takes a local read, and else trusted if it shows no
    sign of a lost write.
    """
    path = user_cache.root() / "indexes-1" / user_cache.digest((blob.address, settings))
    path /= user_cache.digest(blob.version)
    if not blob.version or not (arrays := read_arrays(path)):
        return None
    copy, size = path.with_suffix(".unpacked"), arrays["unpacked"].item()
    return (arrays, copy) if not size or (isinstance(blob, RemoteBlob) and _seems_whole(copy, size)) else None


def take_over(arrays: Arrays, copy: Path, unpacked: Unpacked) -> Arrays:
    if arrays["unpacked"].item():
        with open(copy, "rb") as file:
            while data := file.read(READ_BYTES):
                unpacked.add(data)
    return dict(arrays)


def is_archive_current(arrays: Arrays) -> bool:
    """Format 1 may have misread a zip's names beyond ASCII, or kept the `?` or `#U` that stood for one."""
    if "zipped" not in arrays:
        return True
    names = b"".join(arrays[part].tobytes() for part in ("folders", "stems", "suffixes"))  # two are JSON, in ASCII
    return names.isascii() and not any(mark in names for mark in (b"\\u", b"?", b"#U"))


def is_table_current(arrays: Arrays) -> bool:
    """Format 1 knew fewer names for a column of labels, and did not note which others a table has."""
    import pyarrow as pa

    (_, labels, _), _ = json.loads(pa.ipc.open_stream(pa.py_buffer(arrays["columns"])).schema.metadata[b"notes"])
    return bool(labels)


def _seems_whole(copy: Path, size: int) -> bool:
    """A sector that was lost reads as zeros. Some images have such sectors too, which only costs a download."""
    with suppress(OSError), open(copy, "rb") as file:
        while data := file.read(READ_BYTES):
            stoppable.check()
            if not np.maximum.reduceat(np.frombuffer(data, np.uint8), np.arange(0, len(data), SECTOR)).all():
                return False
        return file.tell() == size
    return False
