"""Start the round trips of many items at once. Local items need none, and are passed over."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

from .remote import fetcher
from .remote.client import CONNECTIONS
from .remote.files import RemoteFile
from .source import Item, Stamp


def start_reading(items: Iterable[Item]) -> None:
    """This process is about to call `read` on each."""
    if spans := [span for item in items if (span := getattr(item, "span", None))]:
        fetcher.start(spans)


def stamps_of(items: Sequence[Item]) -> list[Stamp | None]:
    if any(type(item) is RemoteFile and not item.facts[1] for item in items):
        with ThreadPoolExecutor(CONNECTIONS) as pool:
            return list(pool.map(lambda item: item.stamp(), items))
    return [item.stamp() for item in items]


def drop_download(item: Item) -> None:
    """For one that has turned out to be bad, so that the next read asks its server again."""
    if (span := getattr(item, "span", None)) and span.downloads:
        span.downloads.drop(span.url, span.offset, span.size)
