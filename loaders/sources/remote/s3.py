"""s3:// addresses. botocore finds the endpoint, credentials and certificates, and lists. libcurl signs reads."""

from __future__ import annotations

import os
import re
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import Any
from urllib.parse import quote

from ..urls import shown
from .answers import Entry, RefusedCredentials, error_for, unreachable, untrusted, version_of
from .client import Request
from .patience import TryAgain, patiently

RENEWED_SECONDS = 60  # botocore renews credentials ten minutes before they expire
_SAMPLE_KEY = "sample-key"
_SCOPE = re.compile(r"AWS4-HMAC-SHA256 Credential=[^/]+/\d+/([^/]*)/s3/")
_BAD_CREDENTIALS = ("ExpiredToken", "InvalidAccessKeyId", "InvalidToken", "SignatureDoesNotMatch")

_lock = threading.RLock()
_regions: dict[str, str] = {}  # of the buckets that turned out to be elsewhere
_bases: dict[str, tuple[Request | None, float]] = {}  # for each bucket, a request that lacks its key, and its expiry


class _Unsent(Exception):
    """With the request that botocore was about to send."""


def ready_request(url: str) -> Request | None:
    """If it can be made without waiting for credentials."""
    bucket, _, key = url[len("s3://") :].partition("/")
    base, expiry = _bases.get(bucket, (None, 0))
    is_ready = time.monotonic() < expiry and "./" not in key  # libcurl would take such a key for a relative path
    return base._replace(url=base.url + quote(os.fsencode(key), "/~")) if base and is_ready else None


def request_for(url: str) -> Request:
    bucket, key = _bucket_and_key(url)
    with _lock, _translated(url):
        if time.monotonic() >= _bases.get(bucket, (None, 0))[1]:
            _bases[bucket] = _base_for(bucket), time.monotonic() + RENEWED_SECONDS
        return ready_request(url) or _as_botocore_sends(bucket, key)


def _as_botocore_sends(bucket: str, key: str) -> Request:
    client, _, certificates = _client(_regions.get(bucket))
    try:
        client.get_object(Bucket=bucket, Key=key)
    except _Unsent as unsent:
        request = unsent.with_traceback(None).args[0]  # botocore's frames would keep those of all its callers
        url, headers = request.url, request.headers.items()
    options = (("CAINFO", certificates),) * bool(certificates) + (("PATH_AS_IS", 1),) * ("./" in key)
    return Request(url, tuple(f"{name}: {os.fsdecode(value)}" for name, value in headers), options)


def _base_for(bucket: str) -> Request | None:
    """botocore takes as long to sign as a photo takes to decode. None for a kind of signature that libcurl lacks."""
    url, headers, options = _as_botocore_sends(bucket, _SAMPLE_KEY)
    if not (credentials := _client(_regions.get(bucket))[1]):
        return Request(url.removesuffix(_SAMPLE_KEY), (), options)
    if not (scope := _SCOPE.search(" ".join(headers))):
        return None
    name, secret, token = credentials.get_frozen_credentials()[:3]
    options += (("AWS_SIGV4", f"aws:amz:{scope[1]}:s3"), ("USERNAME", name), ("PASSWORD", secret))
    return Request(url.removesuffix(_SAMPLE_KEY), (f"x-amz-security-token: {token}",) * bool(token), options)


def refusal(url: str, status: int, headers: Mapping[str, str], body: str) -> Exception:
    from botocore.retries import standard

    error, fields = error_for(url, status, headers), dict(re.findall(r"<(Code|Region)>([\w-]+)<", body))
    context = standard.RetryContext(1, parsed_response={"Error": (code := {"Code": fields.get("Code", "")})})
    kinds = standard.TransientRetryableChecker(), standard.ThrottledRetryableChecker()
    if not isinstance(error, PermissionError):
        return error
    if any(kind.is_retryable(context) for kind in kinds):
        return TryAgain(code["Code"])
    bucket = _bucket_and_key(url)[0]
    if status in (301, 400) and (region := headers.get("x-amz-bucket-region") or fields.get("Region")):
        if region != _regions.get(bucket):
            _regions[bucket] = region
            _bases.pop(bucket, None)
        if code["Code"] not in _BAD_CREDENTIALS:
            return TryAgain(f"HTTP {status}, for the region {region}", doubt=error)
    with _lock, _translated(url):
        was = _client(_regions.get(bucket))[1]
        if was and code["Code"] not in _BAD_CREDENTIALS:
            return error
        forget()  # a look-up of the credentials may have failed, or they may have been renewed since
        now = was and _client(_regions.get(bucket))[1]
        if not now or now.get_frozen_credentials() != was.get_frozen_credentials():
            return TryAgain(f"HTTP {status}, without valid AWS credentials", doubt=error)
    return RefusedCredentials(error.errno, f"it was refused ({code['Code']}); check your credentials", shown(url))


def entries(folder: str) -> Iterator[Entry]:
    bucket, prefix = _bucket_and_key(folder)
    start = dict[str, str]()

    def page() -> Any:
        with _translated(folder):
            with _lock:
                client = _client(_regions.get(bucket))[0]
            return client.list_objects_v2(Bucket=bucket, Prefix=prefix, **start)

    while found := patiently(folder, page, is_known=bool(start)):
        for each in found.get("Contents", ()):
            size, tag = each.get("Size", 0), each.get("ETag")
            yield Entry(each["Key"].removeprefix(prefix), size, version_of(tag, size) if tag else 0)
        if not (token := found.get("NextContinuationToken")):
            patiently(folder, lambda: request_for(f"s3://{bucket}/{_SAMPLE_KEY}"))  # or each worker would load botocore
            return
        start = {"ContinuationToken": token}


@contextmanager
def _translated(url: str) -> Iterator[None]:
    """botocore's messages may hold a credential, so only their kind is passed on."""
    from botocore import exceptions, parsers

    try:
        yield
    except exceptions.ClientError as error:
        about, code = error.response["ResponseMetadata"], error.response.get("Error", {}).get("Code")
        raise refusal(url, about["HTTPStatusCode"], about["HTTPHeaders"], f"<Code>{code}<") from None
    except (exceptions.ConnectionError, exceptions.HTTPClientError, parsers.ResponseParserError) as error:
        is_doubtful = not isinstance(error, exceptions.HTTPClientError)
        found = unreachable(url, type(error).__name__, is_doubtful=is_doubtful)
        raise untrusted(url) if "CERTIFICATE" in str(error) else found from None
    except exceptions.BotoCoreError as error:
        forget()
        cause = f"it cannot be signed ({type(error).__name__}); check your AWS settings"
        raise TryAgain(cause, doubt=PermissionError(13, cause, shown(url))) from None


def _bucket_and_key(url: str) -> tuple[str, str]:
    bucket, _, key = url[len("s3://") :].partition("/")
    if not re.fullmatch(r"[\w.-]+", bucket):
        raise ValueError(f"{shown(url)} must have the form s3://BUCKET/KEY. Keys belong in AWS_ACCESS_KEY_ID.")
    return bucket, key


@lru_cache(maxsize=8)
def _client(region: str | None) -> tuple[Any, Any, str | None]:
    """With its credentials and its certificates. Without credentials, it is anonymous."""
    import botocore.config
    import botocore.session

    def keep_unsent(request: Any, **_: Any) -> None:
        raise _Unsent(request)

    session = botocore.session.get_session()
    credentials = session.get_credentials()
    signature, retries = None if credentials else botocore.UNSIGNED, {"mode": "standard", "total_max_attempts": 1}
    config = botocore.config.Config(signature_version=signature, retries=retries, connect_timeout=10, read_timeout=30)
    certificates = session.get_config_variable("ca_bundle") or os.environ.get("REQUESTS_CA_BUNDLE")
    verify = certificates or os.environ.get("SSL_CERT_FILE")
    client = session.create_client("s3", region or os.environ.get("AWS_REGION"), verify=verify, config=config)
    client.meta.events.register("before-send.s3.GetObject", keep_unsent)
    return client, credentials, certificates


def forget() -> None:
    _client.cache_clear()
    _bases.clear()


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    _client.cache_clear()  # it has connections and locks


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
