"""Calling one provider so that its failures cost little and are reported once."""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from threading import Lock
from typing import TypeVar

import httpx

from tooling.web.providers.base import Provider, Refused, Unsuitable
from tooling.web.results import Raw
from tracebuilder.runtime.errors import SearchError
from tracebuilder.runtime.retries import retried

log = logging.getLogger(__name__)

TIMEOUT = 30.0
FAILURES_BEFORE_REST = 3
REST_SECONDS = 60.0

Result = TypeVar("Result")
Call = Callable[[], Awaitable[list[Raw]]]

_busy: dict[str, Lock] = {}
"""A lock for each address that takes one request at a time. All threads and loops share it."""


class Health:
    """One provider's record of failures, which decides whether it is still called."""

    def __init__(self, provider: Provider) -> None:
        self._name, self._timed = provider.name, not provider.waits_its_turn
        self._lock = _busy.setdefault(provider.url, Lock()) if provider.one_at_a_time else None
        self._refusal = ""
        self._refused_until = 0.0
        self._failures = 0
        self._rest_until = 0.0
        self._warned = False

    async def run(self, call: Callable[[], Awaitable[Result]]) -> Result:
        """Return the result of a call to the provider, unless it has refused or keeps failing.

        Raises:
            SearchError: The call failed or was not made. The message is short and holds no key.
        """
        # The turn comes first, so that calls in the queue are not sent after a refusal.
        async with _holding(self._lock):
            return await self._run(call)

    async def _run(self, call: Callable[[], Awaitable[Result]]) -> Result:
        if time.monotonic() < self._refused_until:
            raise SearchError(self._refusal)
        if time.monotonic() < self._rest_until:
            raise SearchError("it keeps failing and is left alone for a minute")
        try:
            async with asyncio.timeout(TIMEOUT if self._timed else None):
                results = await retried(call)()
        except Unsuitable:
            raise
        except Refused as error:
            if not self._refusal:
                span = "this run" if math.isinf(error.seconds) else "now"
                log.warning("Web search with %s is off for %s: %s.", self._name, span, error)
            cause = self._refusal = str(error)
            self._refused_until = time.monotonic() + error.seconds
        except Exception as error:  # Several clients, and replies of any shape.
            cause = _cause(error)
            self._count_failure(cause)
        else:
            self._failures = 0
            return results
        # Raised out here so that the original, which may quote the key, is not chained to it.
        raise SearchError(cause)

    def _count_failure(self, cause: str) -> None:
        if not self._warned:
            log.warning("A web search with %s failed (%s). Going on without it.", self._name, cause)
        self._warned = True
        self._failures += 1
        if self._failures >= FAILURES_BEFORE_REST:
            self._rest_until = time.monotonic() + REST_SECONDS


@asynccontextmanager
async def _holding(lock: "Lock | None") -> AsyncIterator[None]:
    """Hold a lock that other threads share, without blocking this one's event loop."""
    while lock and not lock.acquire(blocking=False):
        await asyncio.sleep(0.02)
    try:
        yield
    finally:
        if lock:
            lock.release()


def _cause(error: Exception) -> str:
    if isinstance(error, SearchError):
        return str(error)
    if isinstance(error, TimeoutError | httpx.TimeoutException):
        return "it did not answer in time"
    if isinstance(error, httpx.TransportError):
        return "it could not be reached"
    return f"its reply could not be read: {type(error).__name__}"
