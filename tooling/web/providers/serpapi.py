"""Google and Google Lens, through SerpAPI."""

import logging
import re
from typing import Any

import httpx

from tooling.hits import Match
from tooling.web.fetch import tls_context
from tooling.web.providers.base import Provider, Refused, check_status, listed
from tooling.web.results import Raw
from tooling.web.urls import web_url
from tracebuilder.runtime.errors import SearchError

_ENOUGH_COPIES = 5


class SerpApi(Provider):
    service = "serpapi"
    default_url = "https://serpapi.com"
    searches_pictures = True

    async def search(self, query: str, count: int, *, pictures: bool) -> list[Raw]:
        engine = "google_images" if pictures else "google"
        reply = await self._search(engine=engine, q=self.within_sites(query))
        if pictures:
            return [_picture(result) for result in listed(reply, "images_results")]
        results = listed(reply, "organic_results")
        return [Raw(r.get("link"), r.get("title"), r.get("snippet")) for r in results]

    async def search_picture(self, jpeg: bytes, *, similar: bool) -> list[Raw]:
        """Upload the picture, and search Google Lens once for each kind of match that is wanted."""
        upload = await self._call(
            "POST",
            "/image",
            data={"api_key": self.key},
            files={"image": ("picture.jpg", jpeg, "image/jpeg")},
        )

        async def find(kind: str, match: Match) -> list[Raw]:
            reply = await self._search(engine="google_lens", image_id=upload["image_id"], type=kind)
            return [_picture(one)._replace(match=match) for one in listed(reply, kind)]

        copies = await find("exact_matches", "copy")
        wanted = similar and len(copies) < _ENOUGH_COPIES
        return copies + (await find("visual_matches", "similar") if wanted else [])

    async def _search(self, **params: str) -> dict[str, Any]:
        params["api_key"] = self.key
        return await self._call("GET", "/search.json", params=params)

    async def _call(self, method: str, path: str, **request: Any) -> dict[str, Any]:
        async with httpx.AsyncClient(verify=tls_context(), timeout=None) as http:
            response = await http.request(method, self.url + path, **request)
        if response.status_code in (401, 403):
            raise Refused("its key was refused. Check SERPAPI_API_KEY and the account")
        # The hourly limit has the same status, but passes.
        if response.status_code == 429 and re.search("(?i)r[ua]n out|exhausted", response.text):
            raise Refused("the plan's searches are used up. Add credit to the SerpAPI account")
        check_status(response)
        reply: dict[str, Any] = response.json()
        # A search that worked and found nothing has an `error` too.
        if "error" in reply and reply.get("search_metadata", {}).get("status") != "Success":
            raise SearchError("it reported an error")
        return reply


def _picture(result: dict[str, Any]) -> Raw:
    """Return a picture result, with its thumbnail as the picture if it has one.

    Thumbnails are small, and sites often refuse to serve the original.
    """
    links = (result.get(name) for name in ("thumbnail", "original", "image"))
    picture = next((link for link in links if isinstance(link, str) and web_url(link)), None)
    text = result.get("snippet") or result.get("source")
    return Raw(result.get("link"), result.get("title"), text, picture)


def _hide_key(record: logging.LogRecord) -> bool:
    """Remove the key from a log record, since httpx logs each URL and SerpAPI's hold the key."""
    if "api_key=" in (message := record.getMessage()):
        record.msg, record.args = re.sub(r"api_key=[^&\s]+", "api_key=[key]", message), ()
    return True


logging.getLogger("httpx").addFilter(_hide_key)
