"""hf:// addresses. huggingface_hub finds the token, and lists."""

from __future__ import annotations

import os
import re
from urllib.parse import unquote

from ..urls import shown
from .answers import Entry, error_for, unreachable, untrusted
from .client import Request
from .patience import patiently

_ADDRESS = re.compile(r"hf://datasets/([^/@]+/[^/@]+)(?:@(refs/(?:convert|pr)/[^/]+|[^/]+))?/?(.*)", re.IGNORECASE)


def _parts(url: str) -> tuple[str, str, str, str]:
    """The endpoint, the repository, the revision and the path."""
    if not (found := _ADDRESS.fullmatch(url)):
        raise ValueError(f"{shown(url)} must have the form hf://datasets/OWNER/NAME[@REVISION]/PATH.")
    revision = unquote(found[2] or "main").replace("~parquet", "refs/convert/parquet")
    return os.environ.get("HF_ENDPOINT", "https://huggingface.co").rstrip("/"), found[1], revision, found[3]


def request_for(url: str) -> Request:
    from huggingface_hub import get_token, hf_hub_url

    endpoint, repository, revision, path = _parts(url)
    address = hf_hub_url(repository, path, repo_type="dataset", revision=revision, endpoint=endpoint)
    return Request(address, (f"Authorization: Bearer {token}",) if (token := get_token()) else ())


def entries(folder: str) -> list[Entry]:
    from huggingface_hub import HfApi, errors

    endpoint, repository, revision, path = _parts(folder)

    def listed() -> list[Entry]:
        place = {"path_in_repo": path.rstrip("/") or None, "revision": revision, "repo_type": "dataset"}
        try:
            found = HfApi(endpoint).list_repo_tree(repository, recursive=True, **place)  # type: ignore[arg-type]
            return [Entry(each.path.removeprefix(path), each.size) for each in found if hasattr(each, "size")]
        except errors.HfHubHTTPError as error:
            headers = {name.lower(): value for name, value in error.response.headers.items()}
            raise error_for(folder, error.response.status_code, headers) from None
        except errors.OfflineModeIsEnabled:
            raise ValueError(f"{shown(folder)} cannot be listed while HF_HUB_OFFLINE is set.") from None
        except Exception as error:  # its HTTP library, and so the classes of these, differ between releases
            found_error = unreachable(folder, type(error).__name__, is_doubtful="Read" not in type(error).__name__)
            raise untrusted(folder) if "CERTIFICATE" in str(error) else found_error from None

    return patiently(folder, listed)
