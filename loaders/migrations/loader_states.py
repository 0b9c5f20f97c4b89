"""The states that earlier releases' DataLoader saved."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any


def position_from_format_1(position: Mapping[str, Any]) -> dict[str, Any]:
    """It has the order, but not the workers' generators. Its two numbers for seeding crops mean nothing now."""
    return {name: value for name, value in position.items() if name not in ("restarts", "draw_seed")} | {"draws": False}
