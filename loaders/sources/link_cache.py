"""Share among this machine's processes where an address redirects to, since the Hub limits how often one may ask.

A signed link is a credential. So it is stored encrypted under the request that gave it, token included, which is not
stored: whoever can read the link could have asked for it. Files go after a day.
"""

from __future__ import annotations

import hashlib
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from . import user_cache

FOLDER = "links-1"
KEPT_SECONDS = 24 * 3600
TOGETHER_SECONDS = 60  # ranks that open a data set within this time of each other share their links
NONCE_BYTES = 16

_opened_at = _started_at = time.time()
_is_tidy = False
_own: set[bytes] = set()  # the nonces of those that this process has stored


def begin_opening() -> None:
    global _opened_at
    _opened_at = time.time()


def get(request: object, resolve: Callable[[], str], is_refused: Callable[[str], bool], *, is_old_good: bool) -> str:
    """An old link may lead to an earlier version, so it serves only a reader that knows which version it wants."""
    secret = ascii(request).encode()
    name = hashlib.sha256(secret).hexdigest()
    path = user_cache.root() / FOLDER / name[:2] / name
    _tidy(path.parents[1])
    with user_cache.locked(path.parent):
        with suppress(OSError, UnicodeError):
            nonce, sealed = (data := path.read_bytes())[:NONCE_BYTES], data[NONCE_BYTES:]
            is_recent = nonce not in _own and path.stat().st_mtime > max(_started_at, _opened_at - TOGETHER_SECONDS)
            link = _masked(sealed, secret + nonce).decode()
            if link.startswith("http") and not is_refused(link) and (is_old_good or is_recent):
                return link
        link = resolve()
        _own.add(nonce := os.urandom(NONCE_BYTES))
        with suppress(OSError), user_cache.draft(path.parent) as draft:
            with user_cache.create(draft) as file:
                file.write(nonce + _masked(link.encode(), secret + nonce))
            os.replace(draft, path)
        return link


def _masked(data: bytes, key: bytes) -> bytes:
    return bytes(byte ^ mask for byte, mask in zip(data, hashlib.shake_256(key).digest(len(data)), strict=True))


def _tidy(folder: Path) -> None:
    global _is_tidy
    was_tidy, _is_tidy = _is_tidy, True
    for path in () if was_tidy else folder.glob("??/" + "?" * 64):
        with suppress(OSError):
            if path.stat().st_mtime < time.time() - KEPT_SECONDS:
                path.unlink()
