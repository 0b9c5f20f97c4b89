"""Any other address, through the package that fsspec has for it. That finds the user's credentials."""

from __future__ import annotations

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import fsspec

from ..local import MAX_FILE_BYTES
from ..urls import shown
from .answers import Answer, Entry, unreachable, version_of
from .patience import patiently

_TAGS = ("etag", "ETag", "generation", "last_modified", "LastModified", "mtime", "modify", "created")


@contextmanager
def _opened(url: str) -> Iterator[tuple[Any, str]]:
    try:
        kind = fsspec.get_filesystem_class(url.partition(":")[0].lower())
    except (ImportError, ValueError) as error:  # fsspec names the package to install
        raise ValueError(f"{shown(url)} is in a store that cannot be read: {error}") from None
    try:
        yield fsspec.core.url_to_fs(url, **{"use_listings_cache": False} if kind.async_impl else {})
    except FileNotFoundError:
        raise FileNotFoundError(errno.ENOENT, "it does not exist", shown(url)) from None
    except PermissionError:
        raise PermissionError(errno.EACCES, "it was refused; check your credentials", shown(url)) from None
    except Exception as error:  # each package has classes of its own, whose messages may hold a credential
        raise unreachable(url, f"{type(error).__name__} from {kind.__name__}", is_doubtful=True) from None


def get(url: str, span: tuple[int, int] | None) -> Answer:
    """It asks for the version after the bytes, so that no change goes unseen."""
    with _opened(url) as (system, path):
        offset, size = span or (0, MAX_FILE_BYTES + 1)
        data = system.cat_file(path, offset, offset + size) if span else system.cat_file(path)
        about = system.info(path)
    tag = next((str(about[name]) for name in _TAGS if about.get(name)), None)
    return Answer(data, about["size"], version_of(tag, about["size"]), True)


def entries(folder: str) -> list[Entry]:
    def listed() -> list[Entry]:
        with _opened(folder) as (system, path):
            start, found = f"{path.rstrip('/')}/", system.find(path, detail=True).items()
            return [Entry(name.removeprefix(start), each["size"]) for name, each in found if name.startswith(start)]

    return patiently(folder, listed)
