"""One GET, tried again until its whole body has come. No message holds the address that was really asked for."""

from __future__ import annotations

import errno
import io
import os
import random
import re
import time
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any, BinaryIO, NamedTuple
from urllib.parse import urljoin

import xxhash

from ..local import MAX_FILE_BYTES
from ..urls import is_web, shown
from . import plain_get
from .addresses import Request, forget_signers, learn_region, ready_request, request_for

TRIES = 8
FIRST_PAUSE = 0.05  # seconds. It doubles each time
LONGEST_PAUSE = 30  # that a server may ask for
CONNECT_SECONDS, SILENT_SECONDS = 10, 30
CONNECTIONS = 64
MAX_REDIRECTS = 8
REUSE_SECONDS = 60  # of a signed or redirected request
MOST_REUSED = 8192

_TRANSIENT = {408, 425, 429, 500, 502, 503, 504}
_RANGE = re.compile(r"bytes (\d+)-(\d+)/(\d+)")
_ORIGIN = re.compile(r"[^/]*//[^/?#]*")

Reserve = Callable[[int], None]  # is told how long a body is before it is read, and may raise to give it up

_reused: dict[str, tuple[Request, float]] = {}
_jitter = random.SystemRandom()  # the global generator belongs to the user's transforms


class Answer(NamedTuple):
    data: bytes
    size: int  # of the whole object; -1 if the server does not say
    version: int
    is_range: bool  # if a range was asked for and this is False, the server has no ranges and `data` is empty
    headers: Mapping[str, str]


class _TryAgain(Exception):
    """With the cause, and the seconds that the server asked for."""


def version_of(tag: str | None, size: int) -> int:
    """Odd if it rests on an ETag or a date, and not on the size alone. It is never 0, which stands for unknown."""
    text = (tag or "").removeprefix("W/").strip('"')
    return xxhash.xxh3_64_intdigest(f"{text} {size}".encode(errors="replace")) >> 2 << 1 | 2 | bool(text)


def get(
    url: str,
    span: tuple[int, int] | None = None,
    *,
    request: Callable[[], Request] | None = None,
    into: BinaryIO | None = None,
    reserve: Reserve | None = None,
) -> Answer:
    """`span` is an offset and a size. Raises FileNotFoundError, PermissionError or ConnectionError."""
    try:
        from urllib3.exceptions import HTTPError, LocationValueError, SSLError
    except ImportError:
        raise ValueError(f'Reading {shown(url)} needs urllib3, which the "remote" extra installs.') from None

    for attempt in range(TRIES):
        try:
            return _once(url, span, request or partial(request_for, url), into, reserve)
        except _TryAgain as again:
            cause, pause = again.args
        except (LocationValueError, UnicodeError):
            raise FileNotFoundError(errno.ENOENT, "it is not a valid address", shown(url)) from None
        except HTTPError as error:
            if isinstance(error, SSLError) and "CERTIFICATE" in str(error):
                raise PermissionError(errno.EACCES, "its server's certificate is not trusted", shown(url)) from None
            cause, pause = type(error).__name__, 0
        _reused.pop(url, None)
        if attempt < TRIES - 1:
            time.sleep(max(pause, FIRST_PAUSE * 2**attempt * _jitter.uniform(0.5, 1)))
    raise ConnectionError(errno.EIO, f"it failed {TRIES} times, at last with {cause}", shown(url))


def forget_requests() -> None:
    """A new data set follows the endpoints and credentials that are set then."""
    _reused.clear()
    forget_signers()


def prepare(url: str, span: tuple[int, int] | None) -> plain_get.Message | None:
    """For `get_quickly`, if it can be made at once. It never waits for credentials, and never raises."""
    request = _recent(url) or ready_request(url)
    return request and plain_get.message_for(request.url, _headers(request, span))


def get_quickly(
    url: str, span: tuple[int, int] | None, reserve: Reserve | None, message: plain_get.Message | None
) -> Answer:
    """`get` for images, whose first try takes a shorter way."""
    if not message:
        request = _recent(url) or request_for(url)
        message = plain_get.message_for(request.url, _headers(request, span))
    plain = message and plain_get.attempt(message, SILENT_SECONDS, reserve)
    if plain and _is_whole(answer := _described(plain.headers, len(plain.data), plain.data), span):
        return answer
    return get(url, span, reserve=reserve)


def _recent(url: str) -> Request | None:
    request, expiry = _reused.get(url, (None, 0))
    return request if time.monotonic() < expiry else None


def _headers(request: Request, span: tuple[int, int] | None) -> dict[str, str]:
    wanted = {"Range": f"bytes={span[0]}-{span[0] + span[1] - 1}"} if span else {}
    return {"User-Agent": "loaderbench", **request.headers, **wanted}


def _once(
    url: str, span: tuple[int, int] | None, make: Callable[[], Request], into: BinaryIO | None, reserve: Reserve | None
) -> Answer:
    recent = _recent(url) if span else None
    request, is_reused = recent or make(), bool(recent)
    for _ in range(MAX_REDIRECTS):
        origin = _origin(request.url)
        response = _pool(origin).urlopen(
            "GET", request.url, headers=_headers(request, span), redirect=False, preload_content=False
        )
        try:
            if target := response.get_redirect_location():
                if not is_web(target := urljoin(request.url, target)):
                    break
                request = Request(target, request.headers if _origin(target) == origin else {})
                continue
            _check_status(url, response, is_reused)
            if span and not is_reused:
                if len(_reused) >= MOST_REUSED:
                    _reused.clear()
                _reused[url] = request, time.monotonic() + REUSE_SECONDS
            return _body(url, response, span, into, reserve)
        finally:
            response.close()  # a connection whose body was read has gone back to the pool already
            response.release_conn()
    raise FileNotFoundError(errno.ENOENT, "its redirects lead nowhere", shown(url))


def _check_status(url: str, response: Any, is_reused: bool) -> None:
    status = response.status
    if status in (200, 206, 416):
        return
    if status in _TRANSIENT:
        asked = response.headers.get("Retry-After", "")
        raise _TryAgain(f"HTTP {status}", min(int(asked), LONGEST_PAUSE) if asked.isdecimal() else 0)
    moved = status in (301, 400) and learn_region(url, response.headers.get("x-amz-bucket-region"))
    if is_reused or moved:  # a signature may have expired
        raise _TryAgain(f"HTTP {status}", 0)
    if status in (404, 410):
        raise FileNotFoundError(errno.ENOENT, f"it does not exist (HTTP {status})", shown(url))
    raise PermissionError(errno.EACCES, f"it was refused (HTTP {status}); check your credentials", shown(url))


def _body(
    url: str, response: Any, span: tuple[int, int] | None, into: BinaryIO | None, reserve: Reserve | None
) -> Answer:
    headers, length = response.headers, response.length_remaining
    if response.status == 416:  # it is empty, or has shrunk
        return Answer(b"", 0, version_of(headers.get("etag"), 0), True, headers)
    answer = _described(headers, -1 if length is None else length)
    if span and not answer.is_range:
        return answer
    if into:
        into.seek(0)
        into.truncate()
        into.writelines(response.stream(1 << 20))
        return answer

    def expect(size: int) -> None:
        if size > max(MAX_FILE_BYTES, span[1] if span else 0):
            raise OSError(errno.EINVAL, f"it is over the limit of {MAX_FILE_BYTES >> 30} GiB", shown(url))
        if reserve:
            reserve(size)

    if length is None or "content-encoding" in headers:  # its size shows only as it comes
        body = io.BytesIO()
        for part in response.stream(1 << 20):
            expect(body.tell() + len(part))
            body.write(part)
        data = body.getvalue()
    else:
        expect(length)
        data = response.read()
    if not _is_whole(answer := answer._replace(data=data), span):
        raise _TryAgain("a body that was cut", 0)
    return answer


def _described(headers: Mapping[str, str], length: int, data: bytes = b"") -> Answer:
    part = _RANGE.fullmatch(headers.get("content-range", ""))
    size = int(part[3]) if part else length
    return Answer(
        data, size, version_of(headers.get("etag") or headers.get("last-modified"), size), bool(part), headers
    )


def _is_whole(answer: Answer, span: tuple[int, int] | None) -> bool:
    """Whether it is the range that was asked for. Without one, the client has held the body to its stated length."""
    if not answer.is_range:
        return not span
    offset, size = span or (0, answer.size)
    is_there = answer.headers["content-range"].startswith(f"bytes {offset}-")
    return is_there and len(answer.data) == min(size, answer.size - offset)


def _origin(url: str) -> str:
    return found[0] if (found := _ORIGIN.match(url)) else url


@lru_cache(maxsize=64)
def _pool(origin: str) -> Any:
    from urllib.request import getproxies, proxy_bypass

    import urllib3

    timeout = urllib3.Timeout(connect=CONNECT_SECONDS, read=SILENT_SECONDS)
    options: dict[str, Any] = {"maxsize": CONNECTIONS, "timeout": timeout, "retries": False}
    scheme, _, host = origin.partition("://")
    if not (proxy := getproxies().get(scheme.lower())) or proxy_bypass(host):
        return urllib3.PoolManager(**options)
    address, login = request_for(proxy if is_web(proxy) else f"http://{proxy}")
    return urllib3.ProxyManager(address, proxy_headers={f"Proxy-{k}": v for k, v in login.items()}, **options)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # a child must not talk on its parent's connections
