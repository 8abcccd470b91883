"""Tell a store's passing failures from its lasting ones, retry the first and word the second."""

from __future__ import annotations

import errno
import random
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from pbstream.core.credentials import scrubbed
from pbstream.core.errors import AccessError, Error, StorageError, changed

R = TypeVar("R")

TRIES = 7
FIRST_PAUSE = 0.25
PATIENCE_SECONDS = 90
LONGEST_QUOTE = 400
PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
# By name, since the libraries that define them may not be installed.
LINK_FAILURES = {
    *("ConnectionError", "TimeoutError"),  # Python, botocore and requests
    *("ClientConnectionError", "ClientPayloadError"),  # aiohttp
    *("HTTPClientError", "IncompleteReadError"),  # botocore and Azure
    *("ServiceRequestError", "ServiceResponseError"),  # Azure
    *("ChunkedEncodingError", "ProtocolError", "Timeout"),  # requests and urllib3
    "TransportError",  # httpx and google-auth
}


class StatusError(Exception):
    """An HTTP answer that is no success."""

    def __init__(self, status: int, text: str = "") -> None:
        super().__init__(status, text)
        self.status, self.text = status, text

    def __str__(self) -> str:
        return self.text


def retried(
    path: str, request: Callable[[], R], secrets: tuple[str, ...] = (), *, once: bool = False
) -> R:
    """The result of a request about `path`. An absent file is a `FileNotFoundError`."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    for tries in range(1, TRIES + 1):
        try:
            return request()
        except Error:
            raise
        except Exception as error:
            failure = error
        is_last = once or tries == TRIES or (tries > 1 and time.monotonic() > deadline)
        if is_last or not is_passing(failure):
            break
        time.sleep(FIRST_PAUSE * 2 ** (tries - 1) * random.uniform(0.5, 1))
    # A traceback prints the causes too, so the error keeps them only if they hold no secret.
    is_safe = all(scrubbed(str(each), secrets) == str(each) for each in _causes(failure))
    raise _worded(path, failure, tries, secrets) from (failure if is_safe else None)


def is_passing(error: BaseException) -> bool:
    if status := _status(error):
        return status in PASSING_STATUSES
    kinds = (kind.__name__ for each in _causes(error) for kind in type(each).__mro__)
    return not LINK_FAILURES.isdisjoint(kinds)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)


def _status(error: BaseException) -> int | None:
    """The HTTP status behind an error, wherever its library keeps it."""
    response = getattr(error, "response", None)
    if isinstance(response, dict):
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    else:
        status = getattr(error, "status", None) or getattr(response, "status_code", None)
    if isinstance(status, int) and status >= 300:
        return status
    return _status(error.__cause__) if error.__cause__ else None


def _worded(path: str, error: Exception, tries: int, secrets: tuple[str, ...]) -> OSError:
    status = _status(error)
    if status == 404 or (not status and isinstance(error, FileNotFoundError)):
        return FileNotFoundError(errno.ENOENT, "no such file", path)
    if status in (412, 416):
        return changed(path)
    quote = " ".join(scrubbed(str(error), secrets).split())[:LONGEST_QUOTE]
    cause = ": ".join(filter(None, (f"HTTP {status}" if status else type(error).__name__, quote)))
    if status in (401, 403) or isinstance(error, PermissionError) or "ExpiredToken" in cause:
        return AccessError(f"{path}: access is refused, or the credentials have expired ({cause})")
    times = f" {tries} times" if tries > 1 else ""
    return StorageError(f"{path}: the request failed{times} ({cause})")
