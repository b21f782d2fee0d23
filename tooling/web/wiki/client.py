"""A polite client for one MediaWiki site."""

import asyncio
import json
import re
import time
from collections.abc import AsyncIterator
from importlib.metadata import version
from threading import Lock
from typing import Any, NamedTuple

import httpx

from tooling.web.fetch import MAX_BYTES, StatusError, fetch, fetch_own
from tooling.web.urls import host_of, web_url
from tracebuilder.runtime.errors import SearchError, SetupError
from tracebuilder.runtime.prompts import scrubbed
from tracebuilder.runtime.retries import retried

PAUSE = 0.35
"""The seconds between two requests to one host. Wikimedia allows 200 requests a minute."""
LAG_WAIT = 5.0
_LONGEST_SEARCH_WAIT = 5
_BULK_RETRIES = 6

Json = dict[str, Any]

_turns: dict[str, float] = {}
_taking_a_turn = Lock()


class ApiError(SearchError):
    """The wiki understood the request, and refused it."""


class Site(NamedTuple):
    """What a wiki says about itself, and the address of its API."""

    api: str
    name: str
    licence: str
    main_page: str
    title: str
    """The page that the user's address names, if any."""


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

    async def site(self) -> Site:
        if self._site is None:
            self._site = await self._find()
        return self._site

    async def call(self, **parameters: Any) -> Any:
        return await self._call((await self.site()).api, parameters)

    async def replies(self, **parameters: Any) -> AsyncIterator[Json]:
        """Yield the `query` part of each reply, for as long as the wiki has more."""
        further: Json = {}
        while True:
            reply = await self.call(action="query", **parameters | further)
            yield reply.get("query", {})
            if (following := reply.get("continue")) in (None, further):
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

    async def download(self, url: str, *, max_bytes: int = MAX_BYTES) -> bytes:
        """Return the bytes of a picture that the wiki links to.

        The wiki chose the address, so any host other than the wiki's own must be public.
        """
        target = web_url(url)
        own = target is not None and target.netloc == self.url.netloc
        return await retried(self._get)(url, max_bytes, own=own)

    async def _find(self) -> Site:
        before, title = _split(self.url)
        asked = {"action": "query", "meta": "siteinfo", "siprop": "general|rightsinfo"}
        cause = "no address of it answered as MediaWiki's API does"
        for path, rest in _candidates(before, wikimedia=self.host.endswith("wikipedia.org")):
            api = str(self.url.copy_with(path=path, query=None, fragment=None))
            try:
                found = (await self._call(api, asked))["query"]
            except ApiError:  # It is the API, but keeps this to itself.
                found = {}
            except StatusError as error:
                if error.status not in (400, 403, 404, 410):
                    raise
                cause = str(error) if error.status == 403 else cause
                continue
            except (_NotJson, KeyError, TypeError):
                continue
            general, rights = found.get("general", {}), found.get("rightsinfo", {})
            licence = rights.get("text") or rights.get("url") or ""
            name = general.get("sitename") or self.host
            return Site(
                api, name, licence, general.get("mainpage", ""), (title or rest).replace("_", " ")
            )
        raise SearchError(f"{cause.rstrip('.')}. Give the address of its api.php")

    @retried
    async def _call(self, api: str, parameters: Json) -> Any:
        usual = {"format": "json", "formatversion": 2} | ({"maxlag": 5} if self._bulk else {})
        body = await self._get(str(httpx.URL(api, params=parameters | usual)), MAX_BYTES, own=True)
        try:
            reply = scrubbed(json.loads(body))
        except (ValueError, RecursionError):
            raise _NotJson("it sent a web page, perhaps a challenge, in place of data") from None
        if not isinstance(reply, dict) or not isinstance(reply.get("error"), dict):
            return reply
        code = re.sub(r"[^\w-]", "", str(reply["error"].get("code")))[:40]
        if code in ("maxlag", "ratelimited"):
            raise SearchError("it is too busy", retries=self._retries(LAG_WAIT), wait=LAG_WAIT)
        raise ApiError(f"it refused the request ({code})")

    async def _get(self, url: str, max_bytes: int, *, own: bool) -> bytes:
        with _taking_a_turn:
            turn = _turns[self.host] = max(time.monotonic(), _turns.get(self.host, 0) + PAUSE)
        await asyncio.sleep(turn - time.monotonic())
        try:
            return await (fetch_own if own else fetch)(
                url, max_bytes=max_bytes, headers=self._headers
            )
        except StatusError as error:
            if error.status == 429 or error.status >= 500:
                error.retries = self._retries(error.wait or 0)
            if error.status in (403, 429) and not self._contact:
                error.args = (f"{error} Set MEMEAGENT_WIKI_CONTACT to your email or site",)
            raise

    def _retries(self, wait: float) -> int:
        if self._bulk:
            return _BULK_RETRIES
        return 1 if wait <= _LONGEST_SEARCH_WAIT else 0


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
