"""What a search provider has to do."""

import re
from abc import ABC, abstractmethod
from typing import Any

import httpx

from tooling.accounts import Accounts, Service
from tooling.web.results import Raw
from tooling.web.urls import Domains
from tracebuilder.runtime.errors import SearchError
from tracebuilder.runtime.retries import retry_after

_LONGEST_WAIT = 5
_MOST_SITE_OPERATORS = 8


class Refused(SearchError):
    """A failure that trying again cannot mend, such as a bad key. The message gives the remedy."""


class Provider(Service, ABC):
    """A search service.

    It raises errors in our own words, because a service's message may quote the request and its
    key.
    """

    searches_pictures = False
    waits_its_turn = False
    """Whether it queues for a rate limit. If so, only its single requests are timed."""
    may_hide_failure = False
    """Whether it returns no results when it is throttled. If so, empty results are not cached."""

    def __init__(self, accounts: Accounts, domains: Domains) -> None:
        super().__init__(accounts)
        self.url = re.sub(r"(/search(\.json)?)?/*$", "", self.url, count=1)
        self.domains = domains

    @property
    def name(self) -> str:
        """The provider's name in messages, and the `origin` of its hits."""
        return self.service

    @abstractmethod
    async def search(self, query: str, count: int, *, pictures: bool) -> list[Raw]: ...

    async def search_picture(self, jpeg: bytes, *, similar: bool) -> list[Raw]:
        """Return pages with a copy of the picture and then, with `similar`, with look-alikes.

        It is called only on a provider whose `searches_pictures` is true.
        """
        raise NotImplementedError

    def within_sites(self, query: str) -> str:
        """Return the query with a `site:` operator for each allowed domain, if they are few.

        Filtering the results afterwards would leave few of them.
        """
        if not 0 < len(self.domains.allow) <= _MOST_SITE_OPERATORS:
            return query
        return f"{query} " + " OR ".join(f"site:{domain}" for domain in self.domains.allow)


def listed(reply: dict[str, Any], name: str) -> list[dict[str, Any]]:
    return [item for item in reply.get(name) or () if isinstance(item, dict)]


def check_status(response: httpx.Response) -> None:
    """Raise `SearchError` unless the status is 200.

    The error allows one retry if the service is throttling or failing and asks for no long wait.
    """
    if (status := response.status_code) != 200:
        wait = retry_after(response.headers)
        passing = (status in (408, 429) or status >= 500) and (wait or 0) <= _LONGEST_WAIT
        raise SearchError(f"status {status}", retries=1 if passing else 0, wait=wait)
