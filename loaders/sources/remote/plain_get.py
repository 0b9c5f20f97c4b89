"""A GET with the plainest of answers: 200 or 206, and a stated length. All that it declines is left to urllib3.

This is the path of every image. urllib3 spends more than half as long on a request as a photo takes to decode, all of
it under the GIL, and this takes a fifth of that.
"""

from __future__ import annotations

import math
import os
import re
import socket
import ssl
import struct
import sys
from collections.abc import Callable
from functools import cache, lru_cache
from typing import NamedTuple
from urllib.parse import urlsplit

MAX_BODY = 64 << 20
MAX_HEAD = 64 << 10
RECEIVED_AT_ONCE = 256 << 10

_URL = re.compile(r"(https?://[\w.:-]+)(/[!$-~]*)", re.ASCII)
_VALUE = re.compile(r"[ -~]*")


class Message(NamedTuple):
    origin: str
    data: bytes
    is_range: bool


class Response(NamedTuple):
    headers: dict[str, str]  # in lower case
    data: bytes


class _Server:
    def __init__(self, origin: str) -> None:
        from urllib.request import getproxies, proxy_bypass

        self._parts = urlsplit(origin)
        self.is_plain = self._parts.scheme not in getproxies() or bool(proxy_bypass(self._parts.netloc))
        self.idle: list[socket.socket] = []

    def __del__(self) -> None:
        for connection in self.idle:
            connection.close()

    def connection(self, timeout: float) -> socket.socket:
        try:
            return self.idle.pop()
        except IndexError:
            is_secure, name = self._parts.scheme == "https", self._parts.hostname
            connection = socket.create_connection((name, self._parts.port or (443 if is_secure else 80)), timeout)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if is_secure:
                return _tls().wrap_socket(connection, server_hostname=name)
            if sys.platform == "linux":  # Python's own timeout polls before each call, and hands the GIL over for both
                for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
                    connection.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", math.ceil(timeout), 0))
                connection.settimeout(None)
            return connection


def message_for(url: str, headers: dict[str, str]) -> Message | None:
    """None if any part of it would have to be escaped."""
    if not (found := _URL.fullmatch(url)) or not all(map(_VALUE.fullmatch, headers.values())):
        return None
    scheme, _, host = found[1].partition("://")
    host = host.removesuffix(":443" if scheme == "https" else ":80")
    lines = "".join([f"{name}: {value}\r\n" for name, value in headers.items()])
    text = f"GET {found[2]} HTTP/1.1\r\nHost: {host}\r\nAccept-Encoding: identity\r\n{lines}\r\n"
    return Message(found[1], text.encode(), "Range" in headers)


def attempt(message: Message, timeout: float, reserve: Callable[[int], None] | None = None) -> Response | None:
    """None for a failure of any kind, and for any other answer. `reserve` is told the body's length first."""
    if not (server := _server(message.origin)).is_plain:
        return None
    connection = None
    try:
        connection = server.connection(timeout)
        connection.sendall(message.data)
        response = _receive(connection, server, reserve, is_range=message.is_range)
        if response and response.headers.get("connection", "").lower() != "close":
            server.idle.append(connection)
            connection = None
        return response
    except (OSError, ValueError):
        return None
    finally:
        if connection:
            connection.close()


def _receive(
    connection: socket.socket, server: _Server, reserve: Callable[[int], None] | None, *, is_range: bool
) -> Response | None:
    received = b""
    while (end := received.find(b"\r\n\r\n")) < 0:
        if len(received) > MAX_HEAD or not (more := connection.recv(RECEIVED_AT_ONCE)):
            return None
        received += more
    first, *lines = received[:end].decode("latin-1").split("\r\n")
    if first[9:10] in ("4", "5"):
        return None
    headers = {name.lower(): value.strip() for name, _, value in [line.partition(":") for line in lines]}
    if (
        not first.startswith("HTTP/1.1 206" if is_range else "HTTP/1.1 200")
        or not headers.get("content-length", "").isdecimal()
        or "transfer-encoding" in headers
        or "content-encoding" in headers
    ):
        server.is_plain = False  # or every request to it would be made twice
        return None
    if (length := int(headers["content-length"])) > MAX_BODY:
        return None
    if reserve:
        reserve(length)
    parts: list[bytes | memoryview] = [memoryview(received)[end + 4 :]]
    left = length - len(parts[0])
    while left > 0 and (more := connection.recv(min(left, RECEIVED_AT_ONCE))):
        parts.append(more)
        left -= len(more)
    return None if left else Response(headers, b"".join(parts))


_server = lru_cache(maxsize=16)(_Server)
_tls = cache(ssl.create_default_context)


def forget_connections() -> None:
    _server.cache_clear()
    _tls.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=forget_connections)
