"""A polite client for one MediaWiki site."""

import asyncio
import json
import logging
import re
from collections import Counter
from collections.abc import AsyncIterator
from importlib.metadata import version
from typing import Any, NamedTuple

import httpx

from tooling.web.fetch import MAX_BYTES, Fetcher, StatusError, fetch_own
from tooling.web.urls import host_of, web_url
from tooling.web.wiki.article import Article
from tooling.web.wiki.pacing import pace_of
from tooling.web.wiki.rendered import from_html
from tracebuilder.runtime.errors import SearchError, SetupError, warn_once
from tracebuilder.runtime.prompts import scrubbed
from tracebuilder.runtime.retries import retried

log = logging.getLogger(__name__)

PAUSE = 0.35
"""The seconds between two requests to one host. Wikimedia allows 200 a minute with a contact."""
LAG_WAIT = 5.0
_PER_MINUTE_WITHOUT_CONTACT = 10
_LONGEST_SEARCH_HOLD, _LONGEST_BULK_HOLD = 60, 600
_BULK_RETRIES = 6
_MOST_REFUSALS = 3

_WIKIMEDIA = re.compile(
    r"(.+\.)?(wik(ipedia|imedia|tionary|iquote|ibooks|isource|inews|iversity|ivoyage|idata)"
    r"|mediawiki)\.org"
)
_REFUSAL = re.compile(r"notallowed|disabled|denied|^unknown_|^badvalue$")
_SET_CONTACT = "Set MEMEAGENT_WIKI_CONTACT to your email or site"
_CLOSED = "If the wiki is closed to programs, add its XML export or ZIM archive to the library"

Json = dict[str, Any]


class ApiError(SearchError):
    """The wiki does not offer this kind of request, so asking again cannot help."""


class MissingPage(SearchError):
    """The wiki has no page of that title."""


class Site(NamedTuple):
    """What a wiki says about itself, and the address of its API."""

    api: str
    name: str
    licence: str
    main_page: str
    title: str
    """The page that the user's address names, if any."""
    namespaces: frozenset[int]
    """The numbers of the namespaces that hold its articles."""


class Wiki:
    """A client for one wiki's API, which spaces its requests.

    `address` is the site, one of its pages or its `api.php`. A `bulk` client waits longer for a
    busy wiki.

    Raises:
        SetupError: The address cannot be used.
    """

    def __init__(self, address: str, contact: str = "", *, bulk: bool = False) -> None:
        if (url := web_url(address)) is None or url.userinfo:
            raise SetupError("A wiki's address is a full http or https one, without a password.")
        self.url, self.host, self._bulk, self._contact = url, host_of(url), bulk, contact
        about = contact or "a tool that explains memes"
        self._headers = {"User-Agent": f"memeagent/{version('memeagent')} ({about})"}
        self._site: Site | None = None
        self._refusals: Counter[str] = Counter()
        self._is_wikimedia = bool(_WIKIMEDIA.fullmatch(self.host))

    async def site(self) -> Site:
        if self._site is None:
            self._site = await self._find()
        return self._site

    async def call(self, **parameters: Any) -> Any:
        try:
            return await self._call((await self.site()).api, parameters)
        except SearchError as error:
            error.retries = 0  # They are spent, so the caller must not repeat its whole search.
            raise

    async def replies(self, **parameters: Any) -> AsyncIterator[Json]:
        """Yield the `query` part of each reply, for as long as the wiki has more."""
        further: Json = {}
        while True:
            reply = await self.call(action="query", **parameters | further)
            yield reply.get("query", {})
            following = reply.get("continue")
            # `iistart` would go on through a file's older versions.
            if following in (None, further) or "iistart" in following:
                return
            further = following

    async def pages(self, **parameters: Any) -> list[Json]:
        """Return the pages that a query finds, each joined from its parts in several replies."""
        pages: dict[str, Json] = {}
        async for reply in self.replies(**parameters):
            for part in reply.get("pages", ()):
                page = pages.setdefault(part["title"], {})
                for name, value in part.items():
                    page[name] = page.get(name, []) + value if isinstance(value, list) else value
        return list(pages.values())

    async def article(self, title: str) -> Article:
        """Return a page, read from the HTML that the wiki renders for it."""
        bare = {"disableeditsection": 1, "disabletoc": 1, "disablelimitreport": 1}
        reply = await self.call(action="parse", page=title, prop="text", redirects=1, **bare)
        html = reply["parse"]["text"]
        # Before MediaWiki 1.25, each text came wrapped in an object.
        return await asyncio.to_thread(from_html, html["*"] if isinstance(html, dict) else html)

    async def download(self, url: str, *, max_bytes: int = MAX_BYTES) -> bytes:
        """Return the bytes of a picture that the wiki links to.

        The wiki chose the address, so any host other than the wiki's own must be public.

        Raises:
            StatusError: The picture's host refused it. After three in a row it is not asked again.
        """
        if (target := web_url(url)) is None:
            raise SearchError(f"{self.host} gave a picture's address that is not http or https.")
        host = host_of(target)
        if self._refusals[host] >= _MOST_REFUSALS:
            raise StatusError(f"{host} refuses downloads, so it is not asked for more.", 403, None)
        try:
            data = await retried(self._get)(target, max_bytes, api=False)
        except StatusError as error:
            if error.status in (401, 403):
                self._refusals[host] += 1
            raise
        self._refusals[host] = 0
        return data

    async def _find(self) -> Site:
        if self._is_wikimedia and not self._contact:
            warn_once(
                log,
                f"Wikimedia allows about {_PER_MINUTE_WITHOUT_CONTACT} requests a minute without a "
                f"contact, so further ones will wait. {_SET_CONTACT} to get 200.",
            )
        before, title = _split(self.url)
        asked = {"action": "query", "meta": "siteinfo", "siprop": "general|rightsinfo|namespaces"}
        refusal = None
        for path, rest in _candidates(before, wikimedia=self._is_wikimedia):
            api = str(self.url.copy_with(path=path, query=None, fragment=None))
            try:
                found = (await self._call(api, asked))["query"]
            except ApiError:  # It is the API, but keeps this to itself.
                found = {}
            except StatusError as error:
                if error.status not in (400, 403, 404, 410):
                    raise
                refusal = error if error.status == 403 else refusal
                continue
            except (_NotJson, KeyError, TypeError):
                continue
            general, rights = found.get("general", {}), found.get("rightsinfo", {})
            licence = rights.get("text") or rights.get("url") or ""
            name = general.get("sitename") or self.host
            title = (title or rest).replace("_", " ")
            spaces = found.get("namespaces", {}).values()
            content = {one["id"] for one in spaces if one.get("content", False) is not False}
            return Site(
                api, name, licence, general.get("mainpage", ""), title, frozenset({0, *content})
            )
        raise refusal or SearchError(
            "no address of it answered as MediaWiki's API does. Give the address of its api.php"
        )

    @retried
    async def _call(self, api: str, parameters: Json) -> Any:
        usual = {"format": "json", "formatversion": 2} | ({"maxlag": 5} if self._bulk else {})
        body = await self._get(httpx.URL(api, params=parameters | usual), MAX_BYTES, api=True)
        try:
            reply = scrubbed(json.loads(body))
        except (ValueError, RecursionError):
            raise _NotJson("it sent a web page, perhaps a challenge, in place of data") from None
        if not isinstance(reply, dict) or not isinstance(reply.get("error"), dict):
            return reply
        code = re.sub(r"[^\w-]", "", str(reply["error"].get("code")))[:40]
        if _REFUSAL.search(code):
            raise ApiError(f"it refused the request ({code})")
        if code == "missingtitle":
            raise MissingPage("it no longer has the page")
        if code in ("maxlag", "ratelimited"):
            pace_of(self._paced_as(self.url, api=True)).hold(LAG_WAIT)
        busy = code in ("maxlag", "ratelimited") or "busy" in str(reply["error"])
        cause = "it is too busy" if busy else f"it could not answer ({code})"
        raise SearchError(cause, retries=self._retries, wait=LAG_WAIT if busy else None)

    async def _get(self, url: httpx.URL, max_bytes: int, *, api: bool) -> bytes:
        pace = pace_of(self._paced_as(url, api=api))
        longest = _LONGEST_BULK_HOLD if self._bulk else _LONGEST_SEARCH_HOLD
        limited = api and self._is_wikimedia and not self._contact
        per_minute = _PER_MINUTE_WITHOUT_CONTACT if limited else None
        await pace.wait(PAUSE, per_minute=per_minute, longest_hold=longest)
        get = fetch_own if url.netloc == self.url.netloc else Fetcher().fetch_by_proxy
        try:
            return await get(str(url), max_bytes=max_bytes, headers=self._headers)
        except StatusError as error:
            if error.status == 429 or error.status >= 500:
                error.retries = self._retries if (error.wait or 0) <= longest else 0
                if error.wait is not None:
                    pace.hold(error.wait)
                    error.wait = 0  # The next try waits for its turn, like any other request.
            if error.status == 403 and api and not self._is_wikimedia:
                error.args = (f"{error} {_CLOSED}",)
            elif error.status in (403, 429) and not self._contact and (api or self._is_wikimedia):
                error.args = (f"{error} {_SET_CONTACT}",)
            raise

    def _paced_as(self, url: httpx.URL, *, api: bool) -> str:
        """Return the name that a request is counted under. Wikimedia's APIs share one limit."""
        return "wikimedia" if api and self._is_wikimedia else url.netloc.decode()

    @property
    def _retries(self) -> int:
        return _BULK_RETRIES if self._bulk else 1


class _NotJson(SearchError):
    pass


def _split(url: httpx.URL) -> tuple[str, str]:
    """Split a wiki's address into the path before the page's title, and that title if any."""
    if url.path.endswith(".php"):
        return url.path.replace("/index.php", ""), url.params.get("title", "")
    found = re.fullmatch(r"(.*?)/(?:wiki|index\.php)/(.*)", url.path)
    return (found[1], found[2]) if found else (url.path.rstrip("/"), "")


def _candidates(path: str, *, wikimedia: bool) -> list[tuple[str, str]]:
    """Return the paths where the API may be, each with the page title that it implies."""
    if path.endswith(".php"):
        return [(path, "")]
    ends = ("/w/api.php",) if wikimedia else ("/api.php", "/w/api.php", "/wiki/api.php")
    roots = {"": path.lstrip("/")} if ":" in path else {path: "", "": path.lstrip("/")}
    return [(root + end, rest) for root, rest in roots.items() for end in ends]
