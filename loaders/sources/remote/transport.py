"""One GET of any address, until its whole body has come. No message holds the address that was really asked for."""

from __future__ import annotations

import base64
import errno
import re
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec
from itertools import count
from typing import Any
from urllib.parse import unquote, urljoin

from .. import link_cache, stoppable
from ..local import MAX_FILE_BYTES
from ..urls import is_web, origin, shown, without_query
from . import client, filesystems, hub, s3
from .answered import has_answered, note_answer
from .answers import Answer, error_for, unreachable, untrusted, version_of
from .client import Request, Transfer
from .patience import FEW_TRIES, TryAgain, patiently

MAX_REDIRECTS = 8
RENEWED_EVERY = 32  # tries
MOST_LINKS = 1 << 16
MOST_ERROR_BYTES = 64 << 10
_RANGE = re.compile(r"bytes (\d+)-(\d+)/(\d+)")
_REDIRECTS = (301, 302, 303, 307, 308)
_PACKAGES = dict.fromkeys(("http", "https", "hf"), ("pycurl", "urllib3")) | {"s3": ("pycurl", "urllib3", "botocore")}
_AS_STORED = (("HTTP_CONTENT_DECODING", 0),)

Range = tuple[int, int]  # an offset and a size
Reserve = Callable[[int], None]  # is told how long a body is before it is kept, and may raise to give it up

_links: dict[str, Request] = {}  # where the ranges of an address are served, until that is refused
_last_good: dict[str, str] = {}  # for each server, an address that it has served


class _Unwanted(Exception):
    """Ends a transfer whose body is of no use."""


class Get:
    """One request for an address, and its answer."""

    def __init__(self, url: str, span: Range | None, reserve: Reserve | None = None, into: Any = None) -> None:
        """`into` takes the body, in place of the answer. A span without a size asks for no body."""
        self.url, self._span, self._reserve, self._into = url, span, reserve, into
        self._parts: list[bytes] = []
        self._size = self._allowed = 0

    def start(self, request: Request, on_done: Callable[[], None]) -> None:
        (offset, size), self.since = self._span or (0, 0), time.monotonic()
        headers = (*request.headers, f"Range: bytes={offset}-{offset + size - 1}") if size else request.headers
        is_raw = size or without_query(self.url).lower().endswith("gz")  # which servers often label as an encoding
        request = Request(request.url, headers, request.options + _AS_STORED * bool(is_raw))
        self.transfer = Transfer(request, self._add, on_done)
        client.start(self.transfer)

    def run(self, request: Request) -> Get:
        self.start(request, (done := threading.Event()).set)
        try:
            while not done.wait(0.1):
                stoppable.check()
        except BaseException as error:
            with client.busy:
                self.transfer.error = error
            raise
        return self

    def _add(self, part: bytes) -> None:
        self._size += len(part)
        if self._size > self._allowed:
            self._allowed = self._allow()
        if self._into and self.transfer.status == 200:
            self._into.add(part)
        else:
            self._parts.append(part)

    def _allow(self) -> int:
        status, stated = self.transfer.status, self.transfer.headers.get("content-length", "")
        if status not in (200, 206) or self._span:
            most = MOST_ERROR_BYTES if status not in (200, 206) else self._span[1] * (status == 206)  # type: ignore[index]
            if self._size > most:
                raise _Unwanted
            return most
        size = max(self._size, int(stated) if stated.isdecimal() else 0)
        if size > MAX_FILE_BYTES and not self._into:
            raise OSError(errno.EINVAL, f"it is over the limit of {MAX_FILE_BYTES >> 30} GiB", shown(self.url))
        if self._reserve:
            self._reserve(size)
        return size

    @property
    def redirect(self) -> str:
        target = self.transfer.headers.get("location") if self.transfer.status in _REDIRECTS else None
        try:
            return urljoin(self.transfer.request.url, target) if target else ""
        except ValueError:
            raise FileNotFoundError(errno.ENOENT, "its redirects lead nowhere", shown(self.url)) from None

    def answer(self) -> Answer:
        """Raises for any that is not what was asked for."""
        url, status, headers, error = self.url, self.transfer.status, self.transfer.headers, self.transfer.error
        self.transfer.forget_callbacks()
        if error and not isinstance(error, _Unwanted):
            self._parts = []
            raise _failure(url, self.transfer.request.url, error) if type(error).__module__ == "pycurl" else error
        data, self._parts = b"".join(self._parts), []
        tag, kind = headers.get("etag") or headers.get("last-modified"), headers.get("content-type", "")
        if status == 416:  # it is empty, or has shrunk
            return Answer(b"", 0, version_of(headers.get("etag"), 0), True)
        if status not in (200, 206):
            is_s3 = url[:3].lower() == "s3:"
            raise s3.refusal(url, status, headers, repr(data)) if is_s3 else error_for(url, status, headers)
        part, stated = _RANGE.fullmatch(headers.get("content-range", "")), headers.get("content-length", "")
        size = int(part[3]) if part else int(stated) if stated.isdecimal() else -1
        offset, wanted = self._span or (0, size)
        if part and (int(part[1]), self._size) != (offset, min(wanted, size - offset)):
            raise TryAgain("a body that was cut")
        if not kind.startswith("text/"):
            if len(_last_good) >= MOST_LINKS:
                _last_good.clear()
            _last_good[origin(url)] = url
        return Answer(data, size, version_of(tag, size), bool(part), kind, version_of(tag, self._size) * (size < 0))

    def plain_answer(self) -> Answer | None:
        """None for one that `get` must look into."""
        if self.transfer.status not in (0, 200, 206):
            return None
        answer = self.answer()
        return None if self.may_be_cut else answer

    @property
    def may_be_cut(self) -> bool:
        """The server marked the end only by closing the connection."""
        headers = self.transfer.headers
        return not (self._span or "content-length" in headers or "chunked" in headers.get("transfer-encoding", ""))


def _failure(url: str, asked: str, error: BaseException) -> Exception:
    import pycurl

    code = error.args[0]
    if code in (pycurl.E_URL_MALFORMAT, pycurl.E_UNSUPPORTED_PROTOCOL):
        return FileNotFoundError(errno.ENOENT, "it is not a valid address", shown(url))
    if code in (pycurl.E_PEER_FAILED_VERIFICATION, pycurl.E_SSL_CACERT_BADFILE):
        return untrusted(url)
    doubtful = {pycurl.E_COULDNT_RESOLVE_HOST: "no such host", pycurl.E_COULDNT_RESOLVE_PROXY: "no such proxy"}
    doubtful |= {pycurl.E_COULDNT_CONNECT: "no connection", pycurl.E_SSL_CONNECT_ERROR: "no secure connection"}
    cause = doubtful.get(
        code, "silence" if code == pycurl.E_OPERATION_TIMEDOUT else f"a lost connection (libcurl {code})"
    )
    return unreachable(url, cause, is_doubtful=code in doubtful and not has_answered(asked))


def require_packages(url: str) -> None:
    scheme = url.partition(":")[0].lower()
    for name in _PACKAGES.get(scheme, ()):
        if name not in sys.modules and not find_spec(name):
            raise ValueError(f'Reading {shown(url)} needs {name}, which the "remote" extra installs.')


def _request_for(url: str) -> Request:
    require_packages(url)
    return {"s3:": s3.request_for, "hf:": hub.request_for}.get(url[:3].lower(), _web_request)(url)


def _web_request(url: str, headers: tuple[str, ...] = ()) -> Request:
    import urllib3

    try:
        parts = urllib3.util.parse_url(url)
    except (urllib3.exceptions.LocationValueError, UnicodeError):
        raise FileNotFoundError(errno.ENOENT, "it is not a valid address", shown(url)) from None
    if parts.auth:
        headers = (f"Authorization: Basic {base64.b64encode(unquote(parts.auth).encode()).decode()}",)
    return Request(parts._replace(auth=None, fragment=None).url, headers)


def _redirected(url: str, request: Request, target: str) -> Request:
    """Credentials stay with their own server."""
    if not is_web(target):
        raise FileNotFoundError(errno.ENOENT, "its redirects lead nowhere", shown(url))
    if origin(target) == origin(request.url):
        return _web_request(target, request.headers)._replace(options=request.options)
    return _web_request(target)._replace(options=tuple(each for each in request.options if each[0] == "CAINFO"))


def _link_for(url: str, request: Request, refused: Request | None, *, is_known: bool) -> Request:
    """Where an address sends a request without a range. The Hub signs a redirect for only the range that was asked."""

    def resolve() -> str:
        asked = request
        for _ in range(MAX_REDIRECTS):
            if not (target := (get := Get(url, (0, 0)).run(asked)).redirect):
                return get.answer() and asked.url
            if "/resolve/" not in without_query(target):
                return target
            asked = _redirected(url, asked, target)
        return ""

    def is_refused(link: str) -> bool:
        return refused is not None and _web_request(link).url == refused.url  # as it was sent, not as it came

    return _redirected(url, request, link_cache.get(request[:2], resolve, is_refused, is_old_good=is_known))


def ready_request(url: str, span: Range | None) -> Request | None:
    """For a first try, if it can be made at once."""
    if url.startswith("s3://"):
        return s3.ready_request(url)
    if not span and is_web(url) and origin(url) in _last_good:
        with suppress(OSError):
            return _web_request(url)
    return _links.get(url)


def get(
    url: str,
    span: Range | None = None,
    *,
    into: Any = None,
    reserve: Reserve | None = None,
    check: Callable[[Answer], None] = bool,  # type: ignore[assignment]
    is_known: bool = False,
    is_brief: bool = False,
    may_blame: bool = False,
    failed: tuple[float, TryAgain] | None = None,
) -> Answer:
    """Raises FileNotFoundError, PermissionError or ConnectionError.

    `into` has `add` and `discard`. `check` may raise TryAgain. `failed` is when a first try began, and how it ended.
    """
    first, lengths = [failed[1]] if failed else [], set[int]()
    tries = count()

    def attempt() -> Answer:
        if first:
            raise first.pop()
        if url.partition(":")[0].lower() not in _PACKAGES:
            return filesystems.get(url, span)
        done = _follow(url, span, reserve, into, is_known=is_known, renews=next(tries) % RENEWED_EVERY == FEW_TRIES)
        answer = done.answer()
        if done.transfer.status == 416 and is_known and span:  # what is too short for the range may be a page
            check(start := _follow(url, (0, 1), None, None, is_known=True).answer())
            if start.size > span[0]:  # the page has just gone
                raise TryAgain("HTTP 416")
        if done.may_be_cut and not (done._size in lengths or lengths.add(done._size)):  # type: ignore[func-returns-value]
            raise TryAgain("a body that may have been cut")
        check(answer)
        return answer

    def others_load() -> bool:
        with suppress(OSError, TryAgain):
            if (other := _last_good.get(origin(url), url)) != url:
                return "html" not in _follow(other, (0, 1), None, None, is_known=False).answer().content_type
        return False

    since = failed and failed[0]
    return patiently(
        url, attempt, is_known=is_known, is_brief=is_brief, others_load=others_load if may_blame else None, since=since
    )


def get_file(url: str, span: Range | None = None, into: Any = None) -> Answer:
    """`get` for a container or a list that is being opened."""

    def refuse_pages(answer: Answer) -> None:
        if answer.is_page():
            doubt = FileNotFoundError(errno.ENOENT, "its server gave a web page in its place", shown(url))
            raise TryAgain("a page in the place of the file", doubt=None if origin(url) in _last_good else doubt)

    return get(url, span, into=into, check=refuse_pages, may_blame=True)


def _follow(
    url: str, span: Range | None, reserve: Reserve | None, into: Any, *, is_known: bool, renews: bool = False
) -> Get:
    """`renews` asks afresh where the address leads, since the mirror that it led to may be the one that is down."""
    own, refused = _request_for(url), None
    link = _links.get(url) if span else None
    is_resolved = bool(span and (link or "/resolve/" in without_query(own.url)))
    if link and renews:
        link = _links[url] = _link_for(url, own, link, is_known=is_known)
    request = link or (_link_for(url, own, None, is_known=is_known) if is_resolved else own)
    for _ in range(MAX_REDIRECTS):
        if into:
            into.discard()
        done = Get(url, span, reserve, into).run(request)
        if status := done.transfer.status:
            note_answer(request.url)
        if is_resolved and not refused and request != own and status in (400, 401, 403, 404, 410):  # it has expired
            request = _link_for(url, own, refused := request, is_known=is_known)
        elif done.redirect and span and not is_resolved:
            request, is_resolved = _link_for(url, own, None, is_known=is_known), True
        elif done.redirect:
            request = _redirected(url, request, done.redirect)
        else:
            if len(_links) >= MOST_LINKS:
                _links.clear()
            if status == 206 and url[:3].lower() != "s3:":
                _links[url] = request
            return done
    raise FileNotFoundError(errno.ENOENT, "its redirects lead nowhere", shown(url))


def forget_requests() -> None:
    """A new data set follows the endpoints and credentials that are set then."""
    _links.clear()
    s3.forget()
    client.forget_settings()
    link_cache.begin_opening()
