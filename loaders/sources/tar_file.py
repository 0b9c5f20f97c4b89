"""Index a tar, and the tars within it.

The standard library's reader takes ten times as long for each header, and takes a cut archive for a whole one.
"""

from __future__ import annotations

import bz2
import gzip
import lzma
import posixpath
import re
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any

from . import stoppable
from .blobs import Blob, RemoteBlob
from .copies import Arrays, Unpacked
from .folder import EXTENSIONS, is_litter
from .member_list import MemberList
from .members import MAX_INFLATED_BYTES, TOO_LARGE
from .source import Wanted

BLOCK = 512
MAX_HEADER_BYTES = 1 << 20  # of a long name or a PAX header
MAX_NESTING = 4
MAX_LINKS = 8  # that lead one to the next
SMALLEST_READ, LARGEST_READ = 8 << 10, 1 << 20

_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b\x08": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7z": lzma.open,
}
_NOTICES = "LICENSE", "LICENCE", "COPYING", "NOTICE", "README"
_END = bytes(BLOCK)
_FILE, _LINK, _NO_DATA, _ABOUT_NEXT = map(frozenset, (b"0\x007", b"12", b"123456", b"xXLK"))
_SYMBOLIC, _SPARSE, _GLOBAL = b"2Sg"
_LONG_NAMES = {ord("L"): b"path", ord("K"): b"linkpath"}
_ONLY_TIMES = re.compile(rb"(?:\d+ [acm]time=[-\d.]+\n)*")  # all that most PAX headers tell


def scan(wanted: Wanted, blob: Blob, unpacked: Unpacked) -> Arrays:
    members = MemberList(blob.name, wanted, unpacked, is_remote=isinstance(blob, RemoteBlob))
    with blob.open() as file:
        start = file.read(BLOCK)
        file.seek(0)
        if start.startswith(b"\x28\xb5\x2f\xfd"):
            raise ValueError(f"{blob.name} is compressed with Zstandard, which cannot be read. Run `unzstd` on it.")
        decompress = None if _is_header(start) else _DECOMPRESSORS.get(start[:3])
        reader = _Reader(decompress(file) if decompress else file, members, is_compressed=bool(decompress))
        try:
            reader.read("", 0, None if decompress else blob.size)
        except (EOFError, zlib.error, lzma.LZMAError, OSError) as error:
            if isinstance(error, OSError) and (error.errno or type(error) not in (OSError, gzip.BadGzipFile)):
                raise
            raise reader.damaged("is cut short or damaged") from None
    return members.arrays()


class _Reader:
    """It only ever moves forwards, so a compressed stream is inflated once."""

    def __init__(self, file: Any, members: MemberList, *, is_compressed: bool) -> None:
        self._file, self._members, self._is_compressed = file, members, is_compressed
        self._last = ""
        self._depth = 0
        self._start, self._window = 0, b""  # what was last read from the file

    def damaged(self, problem: str) -> ValueError:
        place = f"at or after its member {self._last}" if self._last else "at its start, or is not a tar"
        return ValueError(f"{self._members.container} {problem} {place}. Copy or download it again.")

    def read(self, folder: str, position: int, end: int | None) -> None:
        """`end` is None where only the stream itself knows."""
        told: dict[bytes, bytes] = {}  # about the next member
        ranges: dict[str, tuple[int, int]] = {}
        links: dict[str, str] = {}
        sizes: dict[bytes, int] = {}  # of the headers that are about the next member, which are mostly alike
        while (header := self._bytes(position, BLOCK, end)) != _END:
            kind, position = header[156], position + BLOCK
            if kind in _ABOUT_NEXT:
                if (size := sizes.get(header)) is None:
                    sizes = {} if len(sizes) > 16 else sizes
                    if (size := sizes.setdefault(header, self._size(header, {}))) > MAX_HEADER_BYTES:
                        raise self.damaged("has a header of over 1 MiB")
                data = self._bytes(position, size, end)
                if kind in _LONG_NAMES or not _ONLY_TIMES.fullmatch(data):
                    told |= self._told(kind, data)
            elif kind == _GLOBAL:
                size = self._size(header, {})
            else:
                size = self._size(header, told)
                name = _name(header, told)
                self._last = folder + name
                if kind == _SPARSE or b"GNU.sparse" in told:
                    raise ValueError(f"{self._members.container}/{self._last} is sparse. Make the tar without -S.")
                if kind in _LINK:
                    target = _text(told.get(b"linkpath") or header[157:257])
                    links[name] = _clean(posixpath.join(posixpath.dirname(name) if kind == _SYMBOLIC else "", target))
                if kind in _NO_DATA:
                    size = 0
                elif kind in _FILE and name and (found := self._member(self._last, position, size, end)):
                    ranges[name] = found
                told = {}
            position += -(-size // BLOCK) * BLOCK
        self._add_links(folder, links, ranges)
        if not self._depth:
            self._check_rest(position + BLOCK)

    def _member(self, name: str, offset: int, size: int, end: int | None) -> tuple[int, int] | None:
        if end is not None and offset + size > end:
            raise self.damaged("is cut short")
        if name.lower().endswith(".tar") and not posixpath.basename(name).startswith("."):
            if self._depth == MAX_NESTING:
                raise self.damaged(f"has tars over {MAX_NESTING} deep")
            self._depth += 1
            self.read(f"{name}/", offset, offset + size)
            self._depth -= 1
            return None
        read: Callable[[], bytes] = partial(self._bytes, offset, size, end)
        if self._is_compressed:
            if size > MAX_INFLATED_BYTES:
                raise ValueError(f"{self._members.container}/{name}: {TOO_LARGE}. Decompress the tar first.")
            data = read()
            offset, read = self._members.unpacked.add(data), lambda: data
        self._members.add(name, offset, size, read)
        return offset, size

    def _add_links(self, folder: str, links: dict[str, str], ranges: dict[str, tuple[int, int]]) -> None:
        """A link only ever leads to another member. tar stores a file's second name that way."""
        broken = []
        for name, target in links.items():
            for _ in range(MAX_LINKS):
                target = target if target in ranges else links.get(target, target)
            if target in ranges:
                self._members.add(folder + name, *ranges[target], partial(self._linked, *ranges[target]))
            elif not any(is_litter(part) and part != ".." for part in name.split("/")):
                broken.append(name)
        keys = set(map(_key, ranges)) if broken else set()
        if needed := [name for name in broken if _may_hold_images(name) or _key(name) in keys]:
            raise ValueError(
                f"{self._members.container} has {len(needed):,} link(s) to no file in it, such as "
                f"{folder}{needed[0]}. Make the tar with -h to store what they lead to, or without them."
            )

    def _linked(self, offset: int, size: int) -> bytes:
        return self._members.unpacked.read(offset, size) if offset < 0 else self._bytes(offset, size, None)

    def _check_rest(self, position: int) -> None:
        """Tars that were joined with `cat` would lose all but the first. This also checks a stream's checksum."""
        self._file.seek(position)
        for _ in range(64):
            if not (block := self._file.read(1 << 20)):
                return
            if (rest := block.lstrip(b"\0")) and _is_header(rest[:BLOCK]):
                raise ValueError(
                    f"{self._members.container} goes on after its end, behind {self._last}. If several tars were "
                    "joined, give them one by one."
                )

    def _bytes(self, position: int, size: int, end: int | None) -> bytes:
        if end is not None and position + size > end:
            raise self.damaged("is cut short")
        if (at := position - self._start) < 0 or at + size > len(self._window):
            self._move_window(position, size)
            at = 0
        return self._window[at : at + size]

    def _move_window(self, position: int, size: int) -> None:
        """It grows while members are small. Each read hands the GIL to another shard's thread, and must win it back."""
        stoppable.check()
        at, length = position - self._start, len(self._window)
        is_near = 0 <= at <= length + SMALLEST_READ
        ahead = min(LARGEST_READ, 2 * length) if is_near else 0
        kept = self._window[at:] if is_near else b""
        self._file.seek(position + len(kept))
        wanted = size if self._is_compressed else max(size, ahead, SMALLEST_READ)
        self._start, self._window = position, kept + self._file.read(wanted - len(kept))
        if len(self._window) < size:
            raise self.damaged("is cut short")

    def _size(self, header: bytes, told: dict[bytes, bytes]) -> int:
        if not _is_header(header):
            raise self.damaged("is damaged")
        try:
            if b"size" in told:
                size = int(told[b"size"])
            elif header[124] == 0x80:
                size = int.from_bytes(header[125:136], "big")
            else:
                size = int(header[124:136].strip(b" \0") or b"0", 8)
        except ValueError:
            size = -1
        if size < 0:
            raise self.damaged("is damaged")
        return size

    def _told(self, kind: int, data: bytes) -> dict[bytes, bytes]:
        if kind in _LONG_NAMES:
            return {_LONG_NAMES[kind]: data}
        told, at = {}, 0
        while at < len(data) and data[at]:
            length = data[at : at + 20].partition(b" ")[0]
            if not length.isdigit() or int(length) <= len(length):
                raise self.damaged("is damaged")
            key, _, value = data[at + len(length) + 1 : at + int(length) - 1].partition(b"=")
            told[b"GNU.sparse" if key.startswith(b"GNU.sparse") else key] = value
            at += int(length)
        return told


def _is_header(block: bytes) -> bool:
    """The checksum is the sum of the bytes, as is the low half of Adler's, which is much faster than `sum`."""
    try:
        stated = int(block[148:156].strip(b" \0"), 8)
    except ValueError:
        return False
    return len(block) == BLOCK and ((zlib.adler32(block) & 0xFFFF) + 255 - sum(block[148:156]) - stated) % 65521 == 0


def _may_hold_images(name: str) -> bool:
    """A name without an ending may be a folder's, unless it is like LICENSE."""
    base = posixpath.basename(name)
    return base.lower().endswith((*EXTENSIONS, ".tar")) or ("." not in base and base not in _NOTICES)


def _key(name: str) -> tuple[str, str]:
    folder, base = posixpath.split(name)
    return folder, base.partition(".")[0]


def _name(header: bytes, told: dict[bytes, bytes]) -> str:
    name = _text(told.get(b"path") or header[:100])
    if header[345] and header[257:263] == b"ustar\0" and b"path" not in told:
        name = f"{_text(header[345:500])}/{name}"
    return "" if name.endswith("/") else _clean(name) if "/" in name else name


def _clean(name: str) -> str:
    return posixpath.normpath(name).lstrip("/")


def _text(field: bytes) -> str:
    return field.partition(b"\0")[0].decode(errors="surrogateescape")
