"""A container's bytes by range, wherever it is kept. One that changes or goes while it is in use is an error."""

from __future__ import annotations

import errno
import io
import mmap
import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import xxhash

from ..errors import OutageError, is_shortage
from . import stamps, user_cache
from .local import OPEN_AT_ONCE
from .remote import fetcher, transport
from .source import Downloads
from .urls import is_url, shown

LARGEST_BLOCK, SMALLEST_BLOCK = 16 << 20, 64 << 10  # of a remote container that is being indexed


class LocalBlob:
    def __init__(self, path: str, name: str | None = None) -> None:
        self.name, self.address = name or path, os.path.abspath(path)
        try:
            status = os.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            raise FileNotFoundError(f"{self.name} does not exist.") from None
        if not stat.S_ISREG(status.st_mode):
            raise ValueError(f"{self.name} is a folder, pipe or device, not a file.")
        self.size, self._mtime = status.st_size, status.st_mtime_ns
        stamp = stamps.take(self.address)
        self.version = stamp.id if stamp and (stamp.proof or not stamps.HAS_CTIME) else b""  # empty if it is no proof

    def read(self, offset: int, size: int) -> bytes:
        """With as few system calls as a loose file takes, and no descriptor is kept, however many shards there are."""
        try:
            descriptor = os.open(self.address, OPEN_AT_ONCE)
        except OSError as error:
            if is_shortage(error):
                raise
            raise OutageError(f"{self.name} can no longer be read ({error.strerror}).") from None
        try:
            data = _pread(descriptor, size, offset)
            status = os.fstat(descriptor)
        finally:
            os.close(descriptor)
        if (status.st_size, status.st_mtime_ns) != (self.size, self._mtime):
            raise fetcher.changed(self.name)
        return data

    def span(self, offset: int, size: int) -> None:
        return None

    def stamp(self) -> tuple[bytes, bool] | None:
        """As it is now, and whether that is proof. None once it has changed."""
        stamp = stamps.take(self.address)
        try:
            status = os.stat(self.address)
        except OSError:
            return None
        is_same = (status.st_size, status.st_mtime_ns) == (self.size, self._mtime)
        return (stamp.id, stamp.proof) if stamp and is_same else None

    def open(self) -> BinaryIO:
        return open(self.address, "rb")

    @contextmanager
    def mapped(self) -> Iterator[Any]:
        with self.open() as file:
            yield _map(file, self.size)


class RemoteBlob:
    def __init__(self, url: str, size: int, version: int, downloads: Downloads | None) -> None:
        self.name, self.address, self.size = shown(url), url, size
        self._version, self._downloads = version, downloads
        self._id = xxhash.xxh3_128_digest(f"{version} {url!a}".encode())
        self.version = self._id if version & 1 else b""

    def read(self, offset: int, size: int) -> bytes:
        with _failing_as_outage(self.name):
            return fetcher.take(self.span(offset, size)).data if size else b""

    def span(self, offset: int, size: int) -> fetcher.Span:
        return fetcher.Span(self.address, self._version, offset, size, self._downloads)

    def stamp(self) -> tuple[bytes, bool]:
        """Every read is checked against this version, so the server need not be asked."""
        return self._id, bool(self.version)

    def open(self) -> BinaryIO:
        return _Blocks(RemoteBlob(self.address, self.size, self._version, None))  # type: ignore[return-value]

    @contextmanager
    def mapped(self) -> Iterator[Any]:
        with tempfile.TemporaryFile(dir=user_cache.folder("indexes")) as copy, self.open() as file:
            while block := file.read(LARGEST_BLOCK):
                copy.write(block)
            copy.flush()
            yield _map(copy, self.size)


Blob = LocalBlob | RemoteBlob


def blob_at(location: str, downloads: Downloads | None = None) -> Blob:
    if not is_url(location):
        return LocalBlob(location)
    with _failing_as_outage(shown(location), is_first=True):
        answer = transport.get(location, (0, 1))
        if answer.is_range:
            return RemoteBlob(location, answer.size, answer.version, downloads)
        # A server without ranges can only give the whole of it.
        with user_cache.entry("copies", location, b"%d" % answer.version if answer.version & 1 else b"") as path:
            if not path.exists():
                with user_cache.writing(path) as file:
                    transport.get(location, into=file)
    return LocalBlob(str(path), shown(location))


@contextmanager
def _failing_as_outage(name: str, *, is_first: bool = False) -> Iterator[None]:
    try:
        yield
    except (ConnectionError, FileNotFoundError, PermissionError) as error:
        kind = type(error) if is_first else OutageError
        raise kind(f"{name} cannot be read: {error.strerror}.") from None


class _Blocks(io.RawIOBase):
    """A remote blob as a file. Blocks grow while it is read forwards, and start small again after a jump."""

    def __init__(self, blob: RemoteBlob) -> None:
        self._blob = blob
        self._position = self._start = 0
        self._block = b""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        if (position := offset + (0, self._position, self._blob.size)[whence]) < 0:
            raise OSError(errno.EINVAL, "That is before its start.")
        self._position = position
        return position

    def read(self, size: int | None = -1) -> bytes:
        left = max(0, self._blob.size - self._position)
        size = left if size is None or size < 0 else min(size, left)
        at = self._position - self._start
        if size and not 0 <= at <= len(self._block) - size:
            is_near = 0 <= at <= len(self._block) + (1 << 20)
            length = max(SMALLEST_BLOCK, size, min(LARGEST_BLOCK, 4 * len(self._block)) if is_near else 0)
            self._start, self._block, at = self._position, self._blob.read(self._position, min(length, left)), 0
        self._position += size
        return self._block[at : at + size]


def _map(file: Any, size: int) -> Any:
    """It is closed when it is dropped, since pyarrow's buffers may outlive any `with`."""
    return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if size else b""


def _seek_and_read(descriptor: int, size: int, offset: int) -> bytes:
    os.lseek(descriptor, offset, os.SEEK_SET)
    return os.read(descriptor, size)


_pread = getattr(os, "pread", _seek_and_read)
