"""List the objects under an address."""

from __future__ import annotations

import html
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from urllib.parse import quote, unquote, urljoin

from ..folder import EXTENSIONS
from ..progress import counted
from ..urls import ListedName, is_web, shown, without_query
from . import filesystems, hub, s3
from .answers import Answer, Entry
from .patience import TryAgain
from .transport import get, require_packages

MAX_DEPTH = 16  # of a web server's folders, which links can make endless


def entries(folder: str) -> dict[str, Entry]:
    """By their names within the folder, in the order of a local folder's."""
    folder = folder.rstrip("/") + "/"
    require_packages(folder)
    if folder[:3].lower() == "hf:":  # its library takes a minute to give up on a wrong endpoint
        with suppress(FileNotFoundError):
            get(f"{folder}.gitattributes")
    others = _on_page if is_web(folder) else filesystems.entries
    listed = {"s3:": s3.entries, "hf:": hub.entries}.get(folder[:3].lower(), others)(folder)
    found: dict[str, Entry] = {}
    for entry in counted(listed, "Listing"):
        *folders, file = entry.name.split("/")
        start = "".join(f"{each}/" for each in folders if each)
        while start + file in found:
            start += "/"
        if (name := start + file) != entry.name:
            name = ListedName(name)
            name.address = folder + entry.name
        found[name] = entry
    return dict(sorted(found.items(), key=lambda item: (item[0].split("/")[:-1], item[0])))


def _on_page(folder: str, above: str = "") -> Iterator[Entry]:
    """HTTP has no listing, but file servers give a page of links."""
    from bs4 import BeautifulSoup

    if above.count("/") > MAX_DEPTH:
        raise ValueError(f"{shown(folder)} is over {MAX_DEPTH} folders deep, which is the limit. Give a manifest.")

    @cache
    def links_in(answer: Answer) -> set[str]:
        links = BeautifulSoup(answer.data, "html.parser").find_all("a", href=True)
        return {without_query(urljoin(folder, str(link["href"]))) for link in links}

    def refuse_other_pages(answer: Answer) -> None:
        """A subfolder's page names it, or links to its parent or to images. A maintenance page would lose its class."""
        name, links = above.split("/")[-2], links_in(answer)
        has_files = any(
            each.startswith(folder) and each.lower().endswith((*EXTENSIONS, "/")) for each in links - {folder}
        )
        is_named = any(f"/{each}".encode() in answer.data for each in (name, quote(name), html.escape(name)))
        if not (has_files or is_named or b'href="../"' in answer.data):
            raise TryAgain("a page that does not list the folder")

    answer = get(folder, check=refuse_other_pages, is_known=True) if above else get(folder)
    if "html" not in answer.content_type:
        raise ValueError(f"{shown(folder)} is not a page of links. Give the shards by a pattern, or a manifest.")
    for url in links_in(answer):
        name = unquote(url.removeprefix(folder))
        if url.startswith(folder) and name and not name.startswith(".") and "/" not in name[:-1]:
            yield from _on_page(url, above + name) if name.endswith("/") else [Entry(above + name)]
