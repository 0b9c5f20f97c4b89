"""Progress bars, which appear after a second and only on a terminal."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, TypeVar

T = TypeVar("T")


def counted(items: Iterable[T], title: str, total: int | None = None) -> Iterable[T]:
    from tqdm import tqdm

    return tqdm(items, title, total, leave=False, disable=None, unit="file", delay=1)


def download_bar(name: str, size: int) -> Any:
    from tqdm import tqdm

    title, total = f"Downloading {name.rpartition('/')[2]}", size if size > 0 else None
    return tqdm(None, title, total, leave=False, disable=None, unit="B", unit_scale=True, delay=1)
