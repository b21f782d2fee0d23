"""What a search provider has to do."""

import re
from abc import ABC, abstractmethod
from typing import Any

import httpx

from tooling.accounts import Accounts, Service
from tooling.web.results import RawResult
from tooling.web.urls import Domains
from tracebuilder.runtime.errors import SearchError
from tracebuilder.runtime.retries import retry_after

_LONGEST_WAIT = 5
_MOST_SITE_OPERATORS = 8


class Refused(SearchError):
    """Trying again cannot help, as with a bad key. The message gives the remedy."""


class Provider(Service, ABC):
    """Its errors are in our own words: a service's message may quote the request, key and all."""

    searches_pictures = False
    may_hide_failure = False
    """Whether it also finds nothing when it is throttled. That is then not cached."""

    def __init__(self, accounts: Accounts, domains: Domains) -> None:
        super().__init__(accounts)
        self.url = re.sub(r"(/search(\.json)?)?/*$", "", self.url, count=1)
        self.domains = domains

    @property
    def name(self) -> str:
        """For messages, and the `origin` of its hits."""
        return self.service

    @abstractmethod
    async def search(self, query: str, count: int, *, pictures: bool) -> list[RawResult]: ...

    async def search_picture(self, jpeg: bytes, *, similar: bool) -> list[RawResult]:
        """Copies and then, with `similar`, look-alikes. Asked only if it `searches_pictures`."""
        raise NotImplementedError

    def within_sites(self, query: str) -> str:
        """Filtering afterwards would leave little, so a short allow list goes into the query."""
        if not 0 < len(self.domains.allow) <= _MOST_SITE_OPERATORS:
            return query
        return f"{query} " + " OR ".join(f"site:{domain}" for domain in self.domains.allow)


def listed(reply: dict[str, Any], name: str) -> list[dict[str, Any]]:
    return [item for item in reply.get(name) or () if isinstance(item, dict)]


def check_status(response: httpx.Response) -> None:
    """A service that is throttling or failing gets one more try, if it asks for no long wait."""
    if (status := response.status_code) != 200:
        wait = retry_after(response.headers)
        passing = (status in (408, 429) or status >= 500) and (wait or 0) <= _LONGEST_WAIT
        raise SearchError(f"status {status}", retries=1 if passing else 0, wait=wait)
