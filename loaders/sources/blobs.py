"""A container's bytes by range, wherever it is kept. One that changes or goes while it is in use is an error."""

from __future__ import annotations

import errno
import io
import os
import stat
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, BinaryIO

import xxhash

from ..errors import OutageError, is_shortage
from . import cache_entry, stamps, stoppable, user_cache
from .copies import Arrays, Copy, Unpacked, no_room
from .local import OPEN_AT_ONCE, read_at
from .progress import download_bar
from .remote import fetcher, transport
from .source import Downloads
from .urls import is_url, shown

LARGEST_BLOCK, SMALLEST_BLOCK = 16 << 20, 64 << 10  # of a remote container that is being indexed


class LocalBlob:
    def __init__(self, path: str) -> None:
        self.name, self.address = path, os.path.abspath(path)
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
            data = read_at(descriptor, size, offset)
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
        uncached = RemoteBlob(self.address, self.size, self._version, None)
        return _Blocks(uncached.read, self.size, download_bar(self.name, self.size))  # type: ignore[return-value]


class CopiedBlob:
    """A container from a server without ranges, which can only give the whole of it."""

    def __init__(self, url: str, version: int) -> None:
        self.name, self.address = shown(url), url
        known = b"%d" % version if version & 1 else b""
        self._copy: Copy | None = cache_entry.get(
            user_cache.COPIES, url, known, self.name, partial(_download, url)
        ).copy
        self.size = self._copy.size if self._copy else 0
        self.version = self._copy.address.encode() if self._copy else b""

    def read(self, offset: int, size: int) -> bytes:
        return self._copy.read(offset, size) if self._copy else b""

    def span(self, offset: int, size: int) -> None:
        return None

    def stamp(self) -> tuple[bytes, bool]:
        """The version is a digest of the bytes, and every read is checked against it."""
        return self.version, True

    def open(self) -> BinaryIO:
        return _Blocks(self.read, self.size)  # type: ignore[return-value]


Blob = LocalBlob | RemoteBlob | CopiedBlob


def blob_at(location: str, downloads: Downloads | None = None) -> Blob:
    if not is_url(location):
        return LocalBlob(location)
    with _failing_as_outage(shown(location), is_first=True):
        answer = transport.get_file(location, (0, 1))
        if answer.is_range:
            return RemoteBlob(location, answer.size, answer.version, downloads)
        return CopiedBlob(location, answer.version)


def open_locally(blob: Blob) -> BinaryIO:
    """For a reader that goes over it several times. A remote one is fetched once, into a file without a name."""
    return _fetched(blob) if isinstance(blob, RemoteBlob) else blob.open()


def _fetched(blob: RemoteBlob) -> BinaryIO:
    refusals = []
    for place in (user_cache.folder(user_cache.INDEXES), None):
        copy = None
        try:
            with user_cache.storing():
                copy = tempfile.TemporaryFile(dir=place)  # noqa: SIM115 (the caller closes it)
            with blob.open() as file:
                while block := file.read(LARGEST_BLOCK):
                    with user_cache.storing():
                        copy.write(block)
                        copy.flush()
            return copy
        except BaseException as error:
            if copy:
                with suppress(OSError):
                    copy.close()
            if not isinstance(error, user_cache.CannotStore):
                raise
            refusals.append(error)
    raise no_room(blob.name, user_cache.root(), refusals[0])


def _download(url: str, unpacked: Unpacked) -> Arrays:
    with download_bar(shown(url), 0) as bar:
        transport.get_file(url, into=_Download(unpacked, bar))
    return {}


class _Download:
    """`transport.get` starts each try afresh."""

    def __init__(self, unpacked: Unpacked, bar: Any) -> None:
        self._unpacked, self._bar = unpacked, bar
        self.discard = unpacked.discard

    def add(self, part: bytes) -> None:
        self._unpacked.add(part)
        self._bar.update(self._unpacked.size - self._bar.n)


@contextmanager
def _failing_as_outage(name: str, *, is_first: bool = False) -> Iterator[None]:
    try:
        yield
    except (ConnectionError, FileNotFoundError, PermissionError) as error:
        kind = type(error) if is_first else OutageError
        raise kind(f"{name} cannot be read: {error.strerror}.") from None


class _Blocks(io.RawIOBase):
    """A blob as a file. Blocks grow while it is read forwards, and start small again after a jump."""

    def __init__(self, read: Callable[[int, int], bytes], size: int, bar: Any = None) -> None:
        self._read, self._size, self._bar = read, size, bar
        self._position = self._start = 0
        self._block = b""

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        super().close()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        if (position := offset + (0, self._position, self._size)[whence]) < 0:
            raise OSError(errno.EINVAL, "That is before its start.")
        self._position = position
        return position

    def read(self, size: int | None = -1) -> bytes:
        left = max(0, self._size - self._position)
        size = left if size is None or size < 0 else min(size, left)
        at = self._position - self._start
        if size and not 0 <= at <= len(self._block) - size:
            stoppable.check()
            is_near = 0 <= at <= len(self._block) + (1 << 20)
            length = max(SMALLEST_BLOCK, size, min(LARGEST_BLOCK, 4 * len(self._block)) if is_near else 0)
            self._start, self._block, at = self._position, self._read(self._position, min(length, left)), 0
            if self._bar is not None:
                self._bar.update(len(self._block))
        self._position += size
        return self._block[at : at + size]
