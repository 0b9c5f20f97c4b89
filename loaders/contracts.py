"""The seam between a loader and the ways to run it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Protocol

from .datasets.jobs import Loaded, Task


class Strategy(Protocol):
    def load(self, tasks: Iterator[Task]) -> Iterator[Loaded]:
        """One answer for each task, in order, on the loader's device. It may read ahead in `tasks`.

        A new call abandons the previous one, whose iterator is not advanced again.
        """

    def close(self) -> None:
        """Stop the workers. A later `load` starts new ones."""
