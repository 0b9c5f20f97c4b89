"""List the objects under an address."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple
from urllib.parse import unquote, unquote_plus, urljoin
from xml.etree import ElementTree

from ..urls import is_web, shown, without_query
from .addresses import HubPath, Request, bucket_and_key, request_for, signed
from .transport import get, version_of

MAX_DEPTH = 16  # of a web server's folders, which links can make endless


class Entry(NamedTuple):
    name: str  # from the folder on
    size: int = -1
    version: int = 0


def entries(folder: str) -> list[Entry]:
    """In the order of a local folder's: each folder's files, and then its subfolders."""
    folder = folder.rstrip("/") + "/"
    scheme = folder.partition(":")[0].lower()
    if scheme not in ("s3", "hf") and not is_web(folder):
        request_for(folder)  # it says which stores there are
    try:
        found = list({"s3": _in_bucket, "hf": _on_hub}.get(scheme, _on_page)(folder))
    except (ElementTree.ParseError, json.JSONDecodeError):
        raise ValueError(f"{shown(folder)} cannot be listed: its server's answer is not a list of objects.") from None
    return sorted(found, key=lambda entry: (entry.name.split("/")[:-1], entry.name))


def _in_bucket(folder: str) -> Iterator[Entry]:
    prefix, page = bucket_and_key(folder)[1], dict[str, str]()
    while True:
        request = partial(signed, folder, "list_objects_v2", Prefix=prefix, **page)
        result = ElementTree.fromstring(get(folder, request=request).data)
        decode = unquote_plus if result.findtext("{*}EncodingType") == "url" else str
        for each in result.iterfind("{*}Contents"):
            key, size = decode(each.findtext("{*}Key", "")), int(each.findtext("{*}Size", "0"))
            tag = each.findtext("{*}ETag")
            yield Entry(key.removeprefix(prefix), size, version_of(tag, size) if tag else 0)
        if not (token := result.findtext("{*}NextContinuationToken")):
            return
        page = {"ContinuationToken": token}


def _on_hub(folder: str) -> Iterator[Entry]:
    place = HubPath.of(folder)
    url, headers = place.request(listing=True)
    hub = url.partition("/api/datasets/")[0] + "/"
    while url:
        answer = get(folder, request=partial(Request, url, headers if url.startswith(hub) else {}))
        for each in json.loads(answer.data):
            if each["type"] == "file":
                yield Entry(each["path"].removeprefix(place.path), each.get("size", -1))
        following = re.search(r'<([^>]+)>;\s*rel="next"', answer.headers.get("Link", ""))
        url = following[1] if following else ""


def _on_page(folder: str, above: str = "") -> Iterator[Entry]:
    """HTTP has no listing, but file servers give a page of links."""
    from bs4 import BeautifulSoup

    if above.count("/") > MAX_DEPTH:
        raise ValueError(f"{shown(folder)} is over {MAX_DEPTH} folders deep, which is the limit. Give a manifest.")
    answer = get(folder)
    if "html" not in answer.headers.get("Content-Type", ""):
        raise ValueError(f"{shown(folder)} is not a page of links. Give the shards by a pattern, or a manifest.")
    links = BeautifulSoup(answer.data, "html.parser").find_all("a", href=True)
    for url in {without_query(urljoin(folder, str(link["href"]))) for link in links}:
        name = unquote(url.removeprefix(folder))
        if url.startswith(folder) and name and not name.startswith(".") and "/" not in name[:-1]:
            yield from _on_page(url, above + name) if name.endswith("/") else [Entry(above + name)]
