"""What a search provider has to do."""

import math
import re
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

    seconds = math.inf
    """How long the provider is left alone."""


class QuotaSpent(Refused):
    """A free quota is used up. It fills again with time, which a server lives to see."""

    seconds = 3600


class Unsuitable(SearchError):
    """The service works, but cannot search this picture. The message tells the model what to do."""


class Provider(Service):
    """A search service.

    It raises errors in our own words, because a service's message may quote the request and its
    key.
    """

    searches_words = True
    searches_pictures = False
    names_fiction_only = False
    """Whether it only says which fictional figure or scene a picture shows, and finds no copies."""
    upload_pixels = 1024 * 1024
    """The most pixels that an uploaded picture has."""
    terms = ""
    """What a user has to know before using it."""
    one_at_a_time = False
    """Whether it allows only one request at a time."""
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

    async def search(self, query: str, count: int, *, pictures: bool) -> list[Raw]:
        """Return passages or pictures. It is called only if `searches_words` is true."""
        raise NotImplementedError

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
