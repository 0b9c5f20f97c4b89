"""What is known while one thread loads one batch."""

from __future__ import annotations

import sys
import weakref
from functools import cached_property
from typing import Any

from ..current_session import thread
from ..pipeline.readers import patches
from .tally import Tally, fallback_at


class OpenedFile:
    """Shared by all the images that come from it."""

    has_fallen_back = False


class Session:
    def __init__(self, tally: Tally, plans: Any = None, empty_floats: Any = None) -> None:
        """`plans` keeps what is read of each Compose. Reading saves the global generators and puts them back, so a
        thread that loads beside others has none.
        """
        self.tally = tally
        self.plans = plans
        self.empty_floats = empty_floats
        self.images: list[weakref.ref[Any]] = []  # that were given a deferred core
        self.decoded_bytes = 0  # since those were last settled
        self.webp_files: dict[int, tuple[Any, bytes]] = {}  # opened and not loaded, by the id of their decoder
        self.latest: OpenedFile | None = None

    @cached_property
    def installed(self) -> patches.Installed:
        return patches.current()

    def open_file(self) -> OpenedFile:
        self.latest = OpenedFile()
        self.tally.images += 1
        return self.latest

    def fall_back(self, file: OpenedFile | None, reason: str, call: str = "") -> None:
        self.tally.fallbacks[fallback_at(sys._getframe(1), reason, call)] += 1
        if file and not file.has_fallen_back:
            file.has_fallen_back = True
            self.tally.fallen_back += 1


def count_call() -> None:
    """One that our C runs on pixels which it did not decode."""
    if thread.session:
        thread.session.tally.other_calls += 1
