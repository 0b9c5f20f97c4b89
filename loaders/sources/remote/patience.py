"""Try again through an outage, say so, and tell an outage from a wrong address or a single bad file."""

from __future__ import annotations

import errno
import logging
import os
import random
import time
from collections.abc import Callable
from itertools import count
from typing import TypeVar

from .. import stoppable
from ..urls import origin, shown

USUAL_SECONDS = 330
FIRST_PAUSE, LONGEST_PAUSE = 0.05, 5  # seconds. It doubles each time
FEW_TRIES, TRIES = 3, 8
QUIET_SECONDS, SAID_EVERY = 10, 30
MOST_ASKED_SECONDS = 3600  # for which a rate limit may hold one request up, beyond the usual patience
RECOVERY_SECONDS = 30  # after an outage, a server that is still starting may deny objects that it has

T = TypeVar("T")
_failed_at: dict[str, float] = {}
_said_at: dict[str, float] = {}
_jitter = random.SystemRandom()  # the global generator belongs to the user's transforms


class TryAgain(Exception):
    def __init__(self, cause: str, *, asked: float | None = None, doubt: OSError | None = None) -> None:
        """`asked` is a rate limit's seconds. With `doubt`, the address may be wrong, and that is then the error."""
        self.cause, self.asked, self.doubt = cause, asked, doubt


class GaveUp(ConnectionError):
    """After all patience, so the file is not to blame."""


def patiently(
    url: str,
    attempt: Callable[[], T],
    *,
    is_known: bool = False,
    is_brief: bool = False,
    others_load: Callable[[], bool] | None = None,
    since: float | None = None,
) -> T:
    """`is_known` says that the object has been seen. A file is blamed if it goes on failing while `others_load`."""
    since, server, asked, blamed = since or time.monotonic(), origin(shown(url)), 0.0, 0
    for tries in count(1):
        try:
            return attempt()
        except TryAgain as error:
            again = error
            _failed_at[server] = time.monotonic()
        except (FileNotFoundError, PermissionError) as error:
            is_recovering = time.monotonic() < _failed_at.get(server, -RECOVERY_SECONDS) + RECOVERY_SECONDS
            if not (is_recovering and (is_known or (others_load and not is_brief))):
                raise
            again, is_known = TryAgain(str(error.strerror), doubt=error), True
        waited, patience = time.monotonic() - since, _seconds()
        is_late = waited > patience + asked
        is_server_up = (is_late or tries >= TRIES) and again.asked is None and others_load and others_load()
        blamed = blamed + 1 if is_server_up and tries >= TRIES else 0
        is_wrong = again.doubt and not is_known and tries >= FEW_TRIES
        if is_wrong or blamed >= FEW_TRIES or (is_brief and (tries >= TRIES or waited > QUIET_SECONDS)):
            raise again.doubt or ConnectionError(errno.EIO, f"it failed {tries} times: {again.cause}", shown(url))
        if is_late and not is_server_up:
            raise GaveUp(errno.EIO, f"it has failed for {waited:.0f} s, at last with this: {again.cause}", shown(url))
        extra = 0 if is_brief else min(again.asked or 0, MOST_ASKED_SECONDS - asked)
        pause = extra + min(FIRST_PAUSE * 2 ** min(tries - 1, 30), LONGEST_PAUSE) * _jitter.uniform(0.5, 1)
        asked += extra
        if waited + pause > QUIET_SECONDS and time.monotonic() > _said_at.get(server, -SAID_EVERY) + SAID_EVERY:
            _said_at[server] = time.monotonic()
            message = "loaders: waiting for %s: %s. It has %.0f s more to come back."
            logging.getLogger("loaders").warning(message, shown(url), again.cause, max(0, patience + asked - waited))
        stoppable.sleep(pause)
    raise AssertionError


def _seconds() -> float:
    if not (text := os.environ.get("LOADERBENCH_PATIENCE", "").strip() or str(USUAL_SECONDS)).isdecimal():
        raise ValueError(f"LOADERBENCH_PATIENCE must be a whole number of seconds, not {text!r}.")
    return int(text)
