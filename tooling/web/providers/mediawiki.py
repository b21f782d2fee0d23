"""Wikipedia, or any other MediaWiki site. It needs no key."""

import asyncio
from collections.abc import Awaitable, Callable

from tooling.accounts import Accounts
from tooling.web.providers.base import Provider
from tooling.web.results import Raw, shorten
from tooling.web.urls import Domains
from tooling.web.wiki.client import ApiError, Json, Wiki
from tooling.web.wiki.markup import Article, from_extract, from_wikitext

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
WIKITEXT = {"rvprop": "content", "rvslots": "main"}


class MediaWiki(Provider):
    """A provider that searches one wiki.

    Sites differ in which kinds of search they allow, so it tries one after another, and remembers
    which were refused.
    """

    service = "mediawiki"

    def __init__(self, accounts: Accounts, domains: Domains, wiki: Wiki, name: str) -> None:
        super().__init__(accounts, domains)
        self.wiki, self.url, self._name = wiki, str(wiki.url), name
        self._slots = asyncio.Semaphore(_AT_ONCE)
        self._ways: list[Callable[[str, int], Awaitable[list[Json]]]] = [
            self._at_once,
            self._by_list,
            self._by_prefix,
        ]

    @property
    def name(self) -> str:
        return self._name

    async def search(self, query: str, count: int, *, pictures: bool) -> list[Raw]:
        async with self._slots:
            pages = await self._find(shorten(query, _LONGEST_QUERY), count)
            bare = [page["title"] for page in pages if not page.get("extract")]
            articles = await self._articles(bare) if bare else {}
            licence = (await self.wiki.site()).licence or None
        return [
            Raw(
                page.get("fullurl"),
                page["title"],
                articles[page["title"]].text if page["title"] in articles else page.get("extract"),
                page.get("thumbnail", {}).get("source"),
                licence=licence,
            )
            for page in pages
        ]

    async def read(self, title: str) -> str:
        """Return a page's full text, with the facts of its infobox.

        The prose comes from the site's own plain text, which has the templates filled in. That text
        lacks the infobox, so the facts come from the wikitext.
        """
        async with self._slots:
            pages = await self.wiki.pages(titles=title, prop="extracts", explaintext=1)
            article = (await self._articles([title])).get(title, Article("", {}, []))
        extract = from_extract(next(iter(pages), {}).get("extract") or "")
        return article._replace(prose=extract or article.prose).text

    async def _find(self, query: str, count: int) -> list[Json]:
        *earlier, last = self._ways
        for way in earlier:
            try:
                return await way(query, count)
            except ApiError as error:
                # Any other error may be about this one query.
                if "notallowed" in str(error) or "disabled" in str(error):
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

    async def _articles(self, titles: list[str]) -> dict[str, Article]:
        try:
            pages = await self.wiki.pages(titles="|".join(titles), prop="revisions", **WIKITEXT)
        except ApiError:
            return {}
        return await asyncio.to_thread(
            lambda: {p["title"]: article_of(p) for p in pages if p.get("revisions")}
        )


def article_of(page: Json, categories: str = "Category") -> Article:
    revision = page["revisions"][0]
    source = revision.get("slots", {}).get("main", revision).get("content", "")
    return from_wikitext(source, page["title"], categories)
