"""Tells the passing failures of HTTP and cloud clients from their other errors.

No client is imported. One that the program has not loaded cannot have raised anything.
"""

import datetime
import email.utils
import errno
import functools
import math
import socket
import ssl
import sys
import time
import urllib.error
from collections.abc import Iterator
from typing import Any

# The classes of each module that say that a request got no whole answer.
_UNANSWERED = {
    "builtins": "ConnectionError TimeoutError",
    "aiohttp": "ClientConnectionError ClientPayloadError",
    "botocore.exceptions": "ConnectionError HTTPClientError IncompleteReadError",
    "google.api_core.exceptions": "RetryError",
    "google.auth.exceptions": "TransportError TimeoutError",
    "http.client": "BadStatusLine IncompleteRead",
    "httplib2": "ServerNotFoundError",
    "httpx": "NetworkError ProxyError RemoteProtocolError TimeoutException",
    "requests.exceptions": "ChunkedEncodingError ConnectionError RetryError Timeout",
    "ssl": "SSLEOFError SSLZeroReturnError",
    "urllib3.exceptions": "MaxRetryError ProtocolError ProxyError SSLError TimeoutError",
}

# The classes that stand for an HTTP answer, and the paths to its status and its headers.
_ANSWERED = [
    ("aiohttp", "ClientResponseError", "status", "headers"),
    ("apitools.base.py.exceptions", "HttpError", "status_code", "response"),
    (
        "botocore.exceptions",
        "ClientError",
        "response.ResponseMetadata.HTTPStatusCode",
        "response.ResponseMetadata.HTTPHeaders",
    ),
    ("google.api_core.exceptions", "GoogleAPICallError", "code", "response.headers"),
    ("googleapiclient.errors", "HttpError", "status_code", "resp"),
    ("httpx", "HTTPStatusError", "response.status_code", "response.headers"),
    ("requests.exceptions", "HTTPError", "response.status_code", "response.headers"),
    ("urllib.error", "HTTPError", "code", "headers"),
]

_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
# AWS gives these with the status 400.
_AWS_THROTTLING = (
    "ProvisionedThroughputExceededException",
    "RequestLimitExceeded",
    "RequestTimeout",
    "Throttling",
    "ThrottlingException",
    "TooManyRequestsException",
)
_UNREACHABLE = (errno.EHOSTDOWN, errno.EHOSTUNREACH, errno.ENETDOWN, errno.ENETUNREACH)


def _is_of(error: BaseException, module: str, names: str) -> bool:
    loaded = sys.modules.get(module)
    return loaded is not None and any(
        isinstance(error, getattr(loaded, name, ())) for name in names.split()
    )


def _at(error: object, path: str) -> Any:
    def step(owner: object, name: str) -> object:
        return owner.get(name) if isinstance(owner, dict) else getattr(owner, name, None)

    return functools.reduce(step, path.split("."), error)


def _answer(error: BaseException) -> tuple[Any, Any] | None:
    """The status and the headers."""
    for module, name, status, headers in _ANSWERED:
        if _is_of(error, module, name):
            return _at(error, status), _at(error, headers)
    return None


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    # A chain may be a circle, and no client's is this long.
    for _ in range(10):
        if error is not None:
            yield error
            error = error.__cause__ or error.__context__


def _is_unanswered_rpc(error: Any) -> bool:
    code = getattr(error.code(), "name", None)
    # A server that sees the deadline pass before its client does resets the stream, and the client
    # takes that for a cancellation. One that the program asked for has other details.
    was_reset = code == "CANCELLED" and "RST_STREAM" in str(error)
    return was_reset or code in ("UNAVAILABLE", "DEADLINE_EXCEEDED")


def is_transient(error: BaseException) -> bool:
    if isinstance(error, ConnectionError | TimeoutError):
        return True
    if answer := _answer(error):
        return answer[0] in _PASSING_STATUSES or (
            _at(error, "response.Error.Code") in _AWS_THROTTLING
        )
    # Clients raise their error for a lost connection when they do not trust a certificate.
    if any(isinstance(cause, ssl.SSLCertVerificationError) for cause in _causes(error)):
        return False
    if isinstance(error, urllib.error.URLError):
        return isinstance(error.reason, OSError) and is_transient(error.reason)
    if _is_of(error, "grpc", "RpcError") and callable(getattr(error, "code", None)):
        return _is_unanswered_rpc(error)
    return (
        isinstance(error, socket.gaierror)
        or (isinstance(error, OSError) and error.errno in _UNREACHABLE)
        or any(_is_of(error, module, names) for module, names in _UNANSWERED.items())
    )


def seconds_in_header(text: str) -> float | None:
    """How long a `Retry-After` header asks to wait, unless it is malformed."""
    try:
        seconds = float(text)
    except ValueError:
        try:
            date = email.utils.parsedate_to_datetime(text)
        except (ValueError, OverflowError):
            return None
        seconds = date.replace(tzinfo=date.tzinfo or datetime.UTC).timestamp() - time.time()
    return max(seconds, 0) if math.isfinite(seconds) else None


def asked_delay(error: BaseException) -> float | None:
    """The seconds that the answer behind `error` asks to wait, if it does."""
    _, headers = _answer(error) or (None, {})
    text = headers.get("retry-after") if hasattr(headers, "get") else None
    return seconds_in_header(text) if isinstance(text, str) else None
