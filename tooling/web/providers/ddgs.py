"""Several search engines, scraped without a key."""

import asyncio

from tooling.accounts import Accounts
from tooling.hub import require
from tooling.web.providers.base import Provider
from tooling.web.results import Raw
from tooling.web.urls import Domains
from tracebuilder.runtime.errors import SearchError


class Ddgs(Provider):
    service = "ddgs"
    may_hide_failure = True

    def __init__(self, accounts: Accounts, domains: Domains) -> None:
        super().__init__(accounts, domains)
        require("ddgs", "Web search with ddgs", "ddgs")

    async def search(self, query: str, count: int, *, pictures: bool) -> list[Raw]:
        return await asyncio.to_thread(self._search, self.within_sites(query), count, pictures)

    def _search(self, query: str, count: int, pictures: bool) -> list[Raw]:
        from ddgs import DDGS
        from ddgs.exceptions import DDGSException, TimeoutException

        try:
            if pictures:
                return [
                    Raw(r.get("url"), r.get("title"), None, r.get("thumbnail") or r.get("image"))
                    for r in DDGS().images(query, max_results=count)
                ]
            results = DDGS().text(query, max_results=count)
        except TimeoutException:
            raise TimeoutError from None
        except DDGSException as error:
            if not str(error).startswith("No results"):
                raise SearchError("its search engines gave an error") from None
            return []
        return [Raw(r.get("href"), r.get("title"), r.get("body")) for r in results]
