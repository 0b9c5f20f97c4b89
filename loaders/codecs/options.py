"""How a file becomes an RGB picture."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any


@dataclass(frozen=True)
class Decode:
    exif: bool
    draft: bool
    alpha: str = "white"
    value_range: tuple[float, float] | None = None
    # These two decide no pixel, so keys leave them out. The first has the warnings that were given, by the option
    # that each advises. The second says whether the rest of the data set uses the default range.
    warned: dict[str, str] = field(default_factory=dict, compare=False, repr=False)
    survey: Callable[[], bool] | None = field(default=None, compare=False, repr=False)

    @property
    def fingerprint(self) -> list[tuple[str, Any]]:
        """A field at its default is left out, so that a new option keeps the caches' keys."""
        values = [(each, getattr(self, each.name)) for each in fields(self) if each.compare]
        return [(each.name, value) for each, value in values if value != each.default]
