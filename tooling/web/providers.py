"""The search services. Each turns a query into raw results, or raises."""

import asyncio
import logging
import re
from abc import ABC, abstractmethod
from typing import Any

import httpx
from pydantic import SecretStr

from tooling.errors import BadInput, SearchError, require
from tooling.hits import Match
from tooling.web.config import WebConfig
from tooling.web.fetch import tls_context
from tooling.web.results import Raw
from tooling.web.urls import Domains, web_url

MAX_QUERY = 400
MAX_RESULTS = 20
_ENOUGH_COPIES = 5
MAX_UPLOAD_BYTES = 500_000
_MOST_SITE_OPERATORS = 8


class Refused(SearchError):
    """Trying again cannot help, as with a bad key. The message gives the remedy."""


class Busy(SearchError):
    """The service is throttling or failing, and may answer after `wait` seconds."""

    def __init__(self, response: httpx.Response) -> None:
        super().__init__(f"status {response.status_code}")
        asked = response.headers.get("Retry-After", "")
        self.wait = int(asked) if asked.isdecimal() else 1


class Provider(ABC):
    """Its errors are in our own words: a service's message may quote the request, key and all."""

    name: str
    url = ""
    key = SecretStr("")

    def __init__(self, domains: Domains) -> None:
        self._domains = domains

    @abstractmethod
    async def search(self, query: str, count: int, *, pictures: bool) -> list[Raw]: ...

    def _within_sites(self, query: str) -> str:
        """Filtering afterwards would leave little, so a short allow list goes into the query."""
        if not 0 < len(self._domains.allow) <= _MOST_SITE_OPERATORS:
            return query
        return f"{query} " + " OR ".join(f"site:{domain}" for domain in self._domains.allow)


class Tavily(Provider):
    name = "tavily"

    def __init__(self, config: WebConfig, domains: Domains) -> None:
        super().__init__(domains)
        # Without a key, Tavily's client would call the real service anonymously.
        self.key = _checked_key(config.tavily_key, self.name, "TAVILY_API_KEY")
        self.url = _checked_url(config.tavily_url, "tavily_url")

    async def search(self, query: str, count: int, *, pictures: bool) -> list[Raw]:
        from tavily import AsyncTavilyClient

        allow, block = self._domains.allow, self._domains.block
        hooks = {"response": [self._check]}
        async with httpx.AsyncClient(verify=tls_context(), event_hooks=hooks) as http:
            client = AsyncTavilyClient(
                self.key.get_secret_value(), api_base_url=self.url, client=http
            )
            reply = await client.search(
                query,
                max_results=count,
                # Beyond Tavily's limits, the lists still apply to what comes back.
                include_domains=allow if 0 < len(allow) <= 300 else None,
                exclude_domains=block[:150] or None,
                include_images=pictures,
                include_image_descriptions=pictures,
            )
        if not pictures:
            return [
                Raw(r.get("url"), r.get("title"), r.get("content")) for r in _in(reply, "results")
            ]
        images = [{"url": i} if isinstance(i, str) else i for i in reply.get("images") or ()]
        return [
            Raw(None, i.get("title") or i.get("description"), i.get("description"), i.get("url"))
            for i in images
            if isinstance(i, dict)
        ]

    async def _check(self, response: httpx.Response) -> None:
        if response.status_code == 401:
            raise Refused("its key was refused. Check TAVILY_API_KEY")
        if response.status_code in (402, 403, 432, 433):
            raise Refused("the plan is used up or forbids this. Check the Tavily account's credit")
        _check_status(response)


class SerpApi(Provider):
    name = "serpapi"

    def __init__(self, config: WebConfig, domains: Domains) -> None:
        super().__init__(domains)
        self.key = _checked_key(config.serpapi_key, self.name, "SERPAPI_API_KEY")
        self.url = _checked_url(config.serpapi_url, "serpapi_url")
        logging.getLogger("httpx").addFilter(_hide_key)

    async def search(self, query: str, count: int, *, pictures: bool) -> list[Raw]:
        engine = "google_images" if pictures else "google"
        reply = await self._search(engine=engine, q=self._within_sites(query))
        if pictures:
            return [_serpapi_picture(result) for result in _in(reply, "images_results")]
        results = _in(reply, "organic_results")
        return [Raw(r.get("link"), r.get("title"), r.get("snippet")) for r in results]

    async def lens(self, jpeg: bytes, *, similar: bool) -> list[Raw]:
        """Copies and then, with `similar`, look-alikes. Each kind is a search of its own."""
        upload = await self._call(
            "POST",
            "/image",
            data={"api_key": self.key.get_secret_value()},
            files={"image": ("picture.jpg", jpeg, "image/jpeg")},
        )

        async def find(kind: str, match: Match) -> list[Raw]:
            reply = await self._search(engine="google_lens", image_id=upload["image_id"], type=kind)
            return [_serpapi_picture(one)._replace(match=match) for one in _in(reply, kind)]

        copies = await find("exact_matches", "copy")
        wanted = similar and len(copies) < _ENOUGH_COPIES
        return copies + (await find("visual_matches", "similar") if wanted else [])

    async def _search(self, **params: str) -> dict[str, Any]:
        params["api_key"] = self.key.get_secret_value()
        return await self._call("GET", "/search.json", params=params)

    async def _call(self, method: str, path: str, **request: Any) -> dict[str, Any]:
        async with httpx.AsyncClient(verify=tls_context(), timeout=None) as http:
            response = await http.request(method, self.url + path, **request)
        if response.status_code in (401, 403):
            raise Refused("its key was refused. Check SERPAPI_API_KEY and the account")
        # The hourly limit has the same status, but passes.
        if response.status_code == 429 and re.search("(?i)r[ua]n out|exhausted", response.text):
            raise Refused("the plan's searches are used up. Add credit to the SerpAPI account")
        _check_status(response)
        reply: dict[str, Any] = response.json()
        # A search that worked and found nothing has an `error` too.
        if "error" in reply and reply.get("search_metadata", {}).get("status") != "Success":
            raise SearchError("it reported an error")
        return reply


class Ddgs(Provider):
    name = "ddgs"

    def __init__(self, config: WebConfig, domains: Domains) -> None:
        super().__init__(domains)
        require("ddgs", "Web search with ddgs", "ddgs")

    async def search(self, query: str, count: int, *, pictures: bool) -> list[Raw]:
        return await asyncio.to_thread(self._search, self._within_sites(query), count, pictures)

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
        except DDGSException:
            # The two cannot be told apart, so this must not be cached as an empty result.
            raise SearchError("it found nothing or is being throttled") from None
        return [Raw(r.get("href"), r.get("title"), r.get("body")) for r in results]


def _serpapi_picture(result: dict[str, Any]) -> Raw:
    """Thumbnails come first: they are small, and sites often refuse to serve the original."""
    links = (result.get(name) for name in ("thumbnail", "original", "image"))
    picture = next((link for link in links if isinstance(link, str) and web_url(link)), None)
    text = result.get("snippet") or result.get("source")
    return Raw(result.get("link"), result.get("title"), text, picture)


def _in(reply: dict[str, Any], name: str) -> list[dict[str, Any]]:
    return [item for item in reply.get(name) or () if isinstance(item, dict)]


def _check_status(response: httpx.Response) -> None:
    if response.status_code in (408, 429) or response.is_server_error:
        raise Busy(response)
    if response.status_code != 200:
        raise SearchError(f"status {response.status_code}")


def _checked_key(key: SecretStr | None, provider: str, variable: str) -> SecretStr:
    text = key.get_secret_value().strip() if key else ""
    if not text:
        raise BadInput(f"Web search with {provider} needs a key. Set {variable}.")
    if not re.fullmatch("[!-~]+", text):
        raise BadInput(f"{variable} holds a space or a character that no key has. Copy it again.")
    return SecretStr(text)


def _checked_url(text: str, setting: str) -> str:
    url = web_url(text)
    if url is None or url.query or url.userinfo:
        raise BadInput(f"{setting} must be a plain http or https address, with no key in it.")
    return re.sub(r"(/search(\.json)?)?/*$", "", str(url), count=1)


def _hide_key(record: logging.LogRecord) -> bool:
    """httpx logs the URL of every request, and SerpAPI wants its key in the URL."""
    if "api_key=" in (message := record.getMessage()):
        record.msg, record.args = re.sub(r"api_key=[^&\s]+", "api_key=[key]", message), ()
    return True
