"""The one HTTP client: libcurl runs all of a process's transfers, on one thread.

any thread: start(transfer) --> the client's thread: sockets and TLS --> transfer.on_done
"""

from __future__ import annotations

import ctypes
import os
import re
import selectors
import socket
import ssl
import threading
import time
from collections import deque
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.request import getproxies, proxy_bypass

from ..urls import origin

CONNECTIONS = 64
CONNECT_SECONDS = 10
SILENT_SECONDS, LEAST_BYTES_A_SECOND = 20, 512  # an answer that is slower for so long is given up
# Only those that we use, since S3 sends many.
_HEADER = re.compile(
    r"\n(content-.*?|etag|last-modified|location|ratelimit|retry-after|transfer-encoding|x-amz-bucket-region):(.*)",
    re.IGNORECASE,
)


class Request(NamedTuple):
    url: str
    headers: tuple[str, ...] = ()
    options: tuple[tuple[str, Any], ...] = ()  # libcurl's, by pycurl's names


class Transfer:
    """One GET. `on_part` is given its body, piece by piece, and may raise to end it."""

    def __init__(self, request: Request, on_part: Callable[[bytes], None], on_done: Callable[[], None]) -> None:
        self.request, self._on_part, self.on_done = request, on_part, on_done
        self.status, self.headers = 0, dict[str, str]()  # in lower case
        self.error: BaseException | None = None  # from `on_part`, or else a pycurl.error
        self.lines: list[bytes] = []

    def read_head(self) -> None:
        head = b"".join([b"\n", *self.lines]).decode("latin-1").rpartition("\nHTTP/")[2]
        self.status = int(code) if (code := head.partition(" ")[2][:3]).isdecimal() else 0
        self.headers = {name.lower(): value.strip() for name, value in _HEADER.findall(head)}

    def forget_callbacks(self) -> None:
        """They refer to their owner, and so would keep its bytes until Python next looks for cycles."""
        del self._on_part, self.on_done

    def write(self, part: bytes) -> int | None:
        try:
            if not self.status:
                self.read_head()
            if not self.error:
                return self._on_part(part)
        except BaseException as error:
            self.error = error.with_traceback(None)  # which would keep this part
        return 0


class _Client:
    def __init__(self, curl: Any) -> None:
        self._curl, self._multi, self._selector = curl, curl.CurlMulti(), selectors.DefaultSelector()
        self._multi.setopt(curl.M_MAXCONNECTS, 2 * CONNECTIONS)
        self._multi.setopt(curl.M_SOCKETFUNCTION, self._watch)
        self._multi.setopt(curl.M_TIMERFUNCTION, self._set_timer)
        self._waiting, self._idle, self._watched = deque[Transfer](), list[Any](), dict[int, object]()
        self._due: float | None = None
        (self._alarm, self._waker), self._is_woken = socket.socketpair(), False
        self._selector.register(self._alarm, selectors.EVENT_READ)
        threading.Thread(target=self._serve, name="remote-client", daemon=True).start()

    def start(self, transfer: Transfer) -> None:
        self._waiting.append(transfer)
        if not self._is_woken:
            self._is_woken = True
            self._waker.send(b"!")

    def _watch(self, events: int, descriptor: int, *_: object) -> None:
        if self._watched.pop(descriptor, None):  # the selector's own look-up formats an error for each miss
            self._selector.unregister(descriptor)
        if events & self._curl.POLL_INOUT:  # its bits are those of `selectors`
            self._watched[descriptor] = self._selector.register(descriptor, events)

    def _set_timer(self, milliseconds: int) -> None:
        self._due = None if milliseconds < 0 else time.monotonic() + milliseconds / 1000

    def _serve(self) -> None:
        while True:
            self._turn(self._selector.select(self._due and max(0, self._due - time.monotonic())))

    def _turn(self, ready: list[tuple[selectors.SelectorKey, int]]) -> None:
        with busy:
            done = []
            for key, events in ready:
                if key.fileobj is not self._alarm:
                    self._multi.socket_action(key.fd, events)
                    continue
                self._alarm.recv(4096)
                self._is_woken = False
                while self._waiting:
                    done += self._add(self._waiting.popleft())
            if self._due and self._due <= time.monotonic():
                self._due = None
                self._multi.socket_action(self._curl.SOCKET_TIMEOUT, 0)
            _, good, failed = self._multi.info_read()
            for handle, code, _ in [*((each, 0, "") for each in good), *failed]:
                self._multi.remove_handle(handle)
                transfer, handle.transfer = handle.transfer, None
                transfer.error = transfer.error or (self._curl.error(code) if code else None)
                handle.setopt(self._curl.WRITEFUNCTION, len)  # or the idle handle would keep the transfer's error
                done.append(transfer)
                self._idle.append(handle)
        for transfer in done:
            if not transfer.status:
                transfer.read_head()
            transfer.on_done()

    def _add(self, transfer: Transfer) -> list[Transfer]:
        """Returns it if it cannot start."""
        curl, (url, headers, options) = self._curl, transfer.request
        try:
            handle = self._idle.pop() if self._idle else curl.Curl()
            if getattr(handle, "options", None) != (options := _options_for(origin(url)) + options):
                handle.reset()
                handle.options = options
                for name, value in options:
                    handle.unsetopt(getattr(curl, name)) if value is None else handle.setopt(getattr(curl, name), value)
            handle.transfer = transfer
            handle.setopt(curl.URL, url)
            handle.setopt(curl.HTTPHEADER, headers)
            handle.setopt(curl.WRITEFUNCTION, transfer.write)
            handle.setopt(curl.HEADERFUNCTION, transfer.lines.append)
            self._multi.add_handle(handle)
        except Exception as error:  # it is raised in the thread that waits for this transfer
            transfer.error = curl.error(curl.E_URL_MALFORMAT) if isinstance(error, ValueError) else error
            return [transfer]
        return []


@lru_cache(maxsize=256)
def _options_for(server: str) -> tuple[tuple[str, Any], ...]:
    """Proxies and certificates are Python's. libcurl would read a folder of those anew for each connection."""
    import certifi
    import pycurl

    scheme, _, host = server.partition("://")
    trusted = ssl.get_default_verify_paths()
    return (
        ("PROXY", "" if proxy_bypass(host) else getproxies().get(scheme.lower(), "")),
        ("CAINFO", os.fsencode(trusted.cafile or certifi.where())),
        ("CAPATH", os.environ.get(trusted.openssl_capath_env)),
        *(("CONNECTTIMEOUT", CONNECT_SECONDS), ("HTTP_VERSION", pycurl.CURL_HTTP_VERSION_1_1)),
        *(("LOW_SPEED_TIME", SILENT_SECONDS), ("LOW_SPEED_LIMIT", LEAST_BYTES_A_SECOND)),
        *(("USERAGENT", "loaderbench"), ("ACCEPT_ENCODING", "identity"), ("BUFFERSIZE", 256 << 10)),
        ("NOSIGNAL", 1),
    )


forget_settings = _options_for.cache_clear
busy = threading.RLock()  # held while libcurl runs. A fork waits for it, or the child would inherit OpenSSL's locks
_starting = threading.Lock()
_clients: dict[int, _Client] = {}


def start(transfer: Transfer) -> None:
    if not (client := _clients.get(os.getpid())):
        import pycurl

        with _starting:
            client = _clients[os.getpid()] = _clients.get(os.getpid()) or _Client(pycurl)
            # It is never freed, since a forked child would then close its parent's connections.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(client))
    client.start(transfer)


if hasattr(os, "register_at_fork"):
    for each in (_starting, busy):
        os.register_at_fork(before=each.acquire, after_in_parent=each.release, after_in_child=each.release)
