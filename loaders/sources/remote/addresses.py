"""Turn s3:// and hf:// addresses into HTTP requests. Credentials come from where each store's own tools keep them."""

from __future__ import annotations

import base64
import hashlib
import hmac
import os
import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urlsplit

from ..urls import is_web, shown

SIGNED_SECONDS = 900
SIGNER_SECONDS = 60  # botocore renews credentials ten minutes before they expire
_SAMPLE_KEY = "sample-key"
_HUB = re.compile(r"hf://datasets/([^/@]+/[^/@]+)(?:@(refs/(?:convert|pr)/[^/]+|[^/]+))?/?(.*)", re.IGNORECASE)

_lock = threading.RLock()
_regions: dict[str, str] = {}  # of the buckets that turned out to be elsewhere
_signers: dict[str, tuple[Callable[[str], str] | None, float]] = {}  # for each bucket, with its expiry


class Request(NamedTuple):
    url: str
    headers: dict[str, str]


class HubPath(NamedTuple):
    repository: str
    revision: str
    path: str

    @classmethod
    def of(cls, url: str) -> HubPath:
        if not (found := _HUB.fullmatch(url)):
            raise ValueError(f"{shown(url)} must have the form hf://datasets/OWNER/NAME[@REVISION]/PATH.")
        revision = unquote(found[2] or "main").replace("~parquet", "refs/convert/parquet")
        return cls(found[1], quote(revision, safe=""), found[3])

    def request(self, *, listing: bool = False) -> Request:
        from huggingface_hub import get_token

        hub = os.environ.get("HF_ENDPOINT", "https://huggingface.co").rstrip("/")
        place = f"{self.revision}/{quote(self.path)}".rstrip("/")
        url = f"{hub}/datasets/{self.repository}/resolve/{place}"
        if listing:
            url = f"{hub}/api/datasets/{self.repository}/tree/{place}?recursive=true"
        return Request(url, {"Authorization": f"Bearer {token}"} if (token := get_token()) else {})


def request_for(url: str) -> Request:
    scheme = url.partition(":")[0].lower()
    if scheme == "s3":
        return _for_object(url)
    if scheme == "hf":
        return HubPath.of(url).request()
    if not is_web(url):
        raise ValueError(
            f"{shown(url)} is in a store that cannot be read. Give an s3://, https:// or hf:// address. Most stores "
            "also speak S3: set AWS_ENDPOINT_URL to theirs."
        )
    if "@" not in url or "@" not in (parts := urlsplit(url)).netloc:
        return Request(url, {})
    login, _, host = parts.netloc.rpartition("@")
    secret = base64.b64encode(unquote(login).encode()).decode()
    return Request(parts._replace(netloc=host).geturl(), {"Authorization": f"Basic {secret}"})


def ready_request(url: str) -> Request | None:
    """That for an object in a bucket whose signer is at hand."""
    if not url.startswith("s3://"):
        return None
    bucket, _, key = url[len("s3://") :].partition("/")
    sign, expiry = _signers.get(bucket, (None, 0))
    with suppress(UnicodeError):
        return Request(sign(key), {}) if sign and time.monotonic() < expiry else None
    return None


def bucket_and_key(url: str) -> tuple[str, str]:
    bucket, _, key = url[len("s3://") :].partition("/")
    if not re.fullmatch(r"[\w.-]+", bucket):
        raise ValueError(
            f"{shown(url)} must have the form s3://BUCKET/KEY. Keys belong in AWS_ACCESS_KEY_ID and so on."
        )
    return bucket, key


def signed(url: str, operation: str, **parameters: str) -> Request:
    """botocore finds the credentials and the endpoint, and signs. Without credentials, the request is anonymous."""
    try:
        from botocore.exceptions import BotoCoreError, ClientError
    except ImportError:
        raise ValueError(f'Reading {shown(url)} needs botocore, which the "remote" extra installs.') from None

    bucket = bucket_and_key(url)[0]
    try:
        client = _client_for(bucket)[0]
        return Request(client.generate_presigned_url(operation, {"Bucket": bucket, **parameters}, SIGNED_SECONDS), {})
    except (BotoCoreError, ClientError) as error:
        raise ValueError(f"{shown(url)} cannot be signed ({type(error).__name__}). Check your AWS settings.") from None


def _for_object(url: str) -> Request:
    bucket, key = bucket_and_key(url)
    sign, expiry = _signers.get(bucket, (None, 0))
    if time.monotonic() >= expiry:
        with _lock:
            sign, expiry = _signers.get(bucket, (None, 0))
            if time.monotonic() >= expiry:
                sign = _signer(url)
                _signers[bucket] = sign, time.monotonic() + SIGNER_SECONDS
    return Request(sign(key), {}) if sign else signed(url, "get_object", Key=key)


def _signer(url: str) -> Callable[[str], str] | None:
    """botocore takes as long to sign as a photo takes to decode. So it signs one key, and other keys follow that.

    None unless this gives botocore's own signature for that key, as it would not under another kind of signing.
    """
    sample = signed(url, "get_object", Key=_SAMPLE_KEY).url
    parts = urlsplit(sample)
    origin, folder = f"{parts.scheme}://{parts.netloc}", parts.path.removesuffix(_SAMPLE_KEY)
    if not parts.query:
        return lambda key: origin + folder + quote(key, "/~")
    query = parts.query.partition("&X-Amz-Signature=")[0]
    values = dict(pair.partition("=")[::2] for pair in query.split("&"))
    canonical = "&".join(f"{name}={value}" for name, value in sorted(values.items()))
    scope = unquote(values.get("X-Amz-Credential", "")).partition("/")[2]
    secret = f"AWS4{_client_for(bucket_and_key(url)[0])[1].get_frozen_credentials().secret_key}".encode()
    for part in scope.split("/"):
        secret = hmac.digest(secret, part.encode(), "sha256")
    keyed = hmac.new(secret, f"AWS4-HMAC-SHA256\n{values.get('X-Amz-Date')}\n{scope}\n".encode(), "sha256")

    def sign(key: str) -> str:
        path, signature = folder + quote(key, "/~"), keyed.copy()
        request = f"GET\n{path}\n{canonical}\nhost:{parts.netloc}\n\nhost\nUNSIGNED-PAYLOAD"
        signature.update(hashlib.sha256(request.encode()).hexdigest().encode())
        return f"{origin}{path}?{query}&X-Amz-Signature={signature.hexdigest()}"

    return sign if sign(_SAMPLE_KEY) == sample else None


def forget_signers() -> None:
    """The next request follows the AWS settings as they are then."""
    _signers.clear()


def learn_region(url: str, region: str | None) -> bool:
    """Whether a refusal named a region for the bucket that is worth another try."""
    if not region or not url.lower().startswith("s3:"):
        return False
    _regions[bucket_and_key(url)[0]] = region
    forget_signers()
    return True


def _client_for(bucket: str) -> tuple[Any, Any]:
    """With its credentials."""
    settings = tuple((name, os.environ[name]) for name in os.environ if name.startswith("AWS_"))
    with _lock:
        return _client(_regions.get(bucket), settings)


@lru_cache(maxsize=8)
def _client(region: str | None, settings: object) -> tuple[Any, Any]:
    import botocore.config
    import botocore.session

    session = botocore.session.get_session()
    config = botocore.config.Config(signature_version="s3v4" if session.get_credentials() else botocore.UNSIGNED)
    return session.create_client("s3", region or os.environ.get("AWS_REGION"), config=config), session.get_credentials()


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    _client.cache_clear()  # its credentials have locks too


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
