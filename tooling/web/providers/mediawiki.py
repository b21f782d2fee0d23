"""Wikipedia, or any other MediaWiki site. It needs no key."""

import asyncio
from collections.abc import Awaitable, Callable

from tooling.accounts import Accounts
from tooling.web.providers.base import Provider
from tooling.web.results import Raw, shorten
from tooling.web.urls import Domains
from tooling.web.wiki.article import from_extract
from tooling.web.wiki.client import ApiError, Json, MissingPage, Wiki

WIKIPEDIA = "wikipedia"
WIKIPEDIA_URL = "https://{language}.wikipedia.org"

_LONGEST_QUERY = 300
_AT_ONCE = 3
# Characters and screenshots are rarely free, and Wikimedia serves only certain widths.
_OPENING = {
    "prop": "extracts|pageimages|info",
    "inprop": "url",
    "redirects": 1,
    "exintro": 1,
    "explaintext": 1,
    "exlimit": "max",
    "pilicense": "any",
    "pithumbsize": 500,
}


class MediaWiki(Provider):
    """A provider that searches one wiki.

    Sites differ in which kinds of search they allow, so it tries one after another, and remembers
    which were refused.
    """

    service = "mediawiki"
    waits_its_turn = True

    def __init__(self, accounts: Accounts, domains: Domains, wiki: Wiki, name: str) -> None:
        super().__init__(accounts, domains)
        self.wiki, self.url, self._name = wiki, str(wiki.url), name
        self._slots = asyncio.Semaphore(_AT_ONCE)
        self._first = asyncio.Lock()
        self._renders = True
        self._ways: list[Callable[[str, int], Awaitable[list[Json]]]] = [
            self._at_once,
            self._by_list,
            self._by_prefix,
        ]

    @property
    def name(self) -> str:
        return self._name

    async def search(self, query: str, count: int, *, pictures: bool) -> list[Raw]:
        async with self._first:  # Searches that start together find the API once.
            licence = (await self.wiki.site()).licence or None
        async with self._slots:
            pages = await self._find(shorten(query, _LONGEST_QUERY), count)
            texts = [page.get("extract") or await self._rendered(page["title"]) for page in pages]
        return [
            Raw(
                page.get("fullurl"),
                page["title"],
                text,
                page.get("thumbnail", {}).get("source"),
                licence=licence,
            )
            for page, text in zip(pages, texts, strict=True)
        ]

    async def read(self, title: str) -> str:
        """Return a page's full text, with its infobox unless the wiki keeps its HTML to itself."""
        async with self._slots:
            if text := await self._rendered(title):
                return text
            pages = await self.wiki.pages(titles=title, prop="extracts", explaintext=1)
        return from_extract(next(iter(pages), {}).get("extract") or "").text

    async def _rendered(self, title: str) -> str:
        try:
            return (await self.wiki.article(title)).text if self._renders else ""
        except ApiError:
            self._renders = False
        except MissingPage:
            pass
        return ""

    async def _find(self, query: str, count: int) -> list[Json]:
        """Return the pages that the best kind of search finds.

        Only a refusal leads to the next kind. After a passing error, its poorer results would be
        cached in place of the real ones.
        """
        *earlier, last = self._ways
        for way in earlier:
            try:
                return await way(query, count)
            except ApiError:
                self._ways = [other for other in self._ways if other != way]
        return await last(query, count)

    async def _at_once(self, query: str, count: int) -> list[Json]:
        searching = {"generator": "search", "gsrsearch": query, "gsrlimit": count}
        reply = await self.wiki.call(action="query", **searching, **_OPENING)
        return sorted(reply.get("query", {}).get("pages", ()), key=lambda p: p.get("index", count))

    async def _by_list(self, query: str, count: int) -> list[Json]:
        reply = await self.wiki.call(action="query", list="search", srsearch=query, srlimit=count)
        return await self._titled([hit["title"] for hit in reply["query"]["search"]])

    async def _by_prefix(self, query: str, count: int) -> list[Json]:
        return await self._titled(
            (await self.wiki.call(action="opensearch", search=query, limit=count))[1]
        )

    async def _titled(self, titles: list[str]) -> list[Json]:
        pages = await self.wiki.pages(titles="|".join(titles), **_OPENING) if titles else []
        places = {title: place for place, title in enumerate(titles)}
        found = (page for page in pages if not page.get("missing"))
        return sorted(found, key=lambda page: places.get(page["title"], 0))
