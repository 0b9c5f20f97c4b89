"""What a store's answer holds, and what its status means."""

from __future__ import annotations

import errno
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import xxhash

from ...errors import OutageError
from ..urls import shown
from .patience import TryAgain


class Answer(NamedTuple):
    data: bytes
    size: int  # of the whole object; -1 if the server does not say
    version: int
    is_range: bool  # if a range was asked for and this is False, the server has no ranges and `data` is empty
    content_type: str = ""
    measured_version: int = 0  # by the bytes that came, for a server that states the size only with a range

    def is_page(self, version: int = 0) -> bool:
        """Whether it is a web page, as a server that is down may send for every file with the status of success."""
        is_markup = self.data.lstrip(b"\xef\xbb\xbf \t\r\n")[:1] in (b"<", b"") or bool(version and self.is_range)
        return "html" in self.content_type and self.version != version and is_markup


class RefusedCredentials(OutageError, PermissionError):
    """No file is to blame."""


class Entry(NamedTuple):
    name: str  # from the folder on
    size: int = -1
    version: int = 0


def version_of(tag: str | None, size: int) -> int:
    """Odd if it rests on an ETag or a date, and not on the size alone. It is never 0, which stands for unknown."""
    text = (tag or "").removeprefix("W/").strip('"')
    return xxhash.xxh3_64_intdigest(f"{text} {size}".encode(errors="replace")) >> 2 << 1 | 2 | bool(text)


def error_for(url: str, status: int, headers: Mapping[str, str]) -> Exception:
    """The headers' names are in lower case."""
    import urllib3

    if status in (408, 425, 429) or (status >= 500 and status not in (501, 505)):
        # The Hub says in RateLimit how many requests are left, and in how many seconds there are more.
        reset = re.search(r";\s*r=0\s*;\s*t=(\d+)", headers.get("ratelimit", ""))
        asked: float | None = int(reset[1]) if reset else 0 if status == 429 else None
        with suppress(urllib3.exceptions.InvalidHeader):
            asked = asked or urllib3.Retry().parse_retry_after(headers.get("retry-after", "none"))
        return TryAgain(f"HTTP {status}{', a rate limit' * (status == 429)}", asked=asked)
    if status in (404, 410):
        return FileNotFoundError(errno.ENOENT, f"it does not exist (HTTP {status})", shown(url))
    kind = RefusedCredentials if status == 401 else PermissionError
    return kind(errno.EACCES, f"it was refused (HTTP {status}); check your credentials", shown(url))


def unreachable(url: str, cause: str, *, is_doubtful: bool) -> TryAgain:
    doubt = ConnectionError(errno.EIO, f"its server cannot be reached ({cause}); check the address", shown(url))
    return TryAgain(cause, doubt=doubt if is_doubtful else None)


def untrusted(url: str) -> PermissionError:
    return PermissionError(errno.EACCES, "its server's certificate is not trusted", shown(url))
