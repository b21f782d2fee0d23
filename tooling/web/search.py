"""One search over all the configured providers."""

import asyncio
import hashlib
from functools import partial
from typing import NamedTuple

from PIL import Image

from tooling.errors import SearchError
from tooling.hits import Hit
from tooling.images import encode
from tooling.web.cache import Cache, cache_key
from tooling.web.config import WebConfig
from tooling.web.health import Call, Health
from tooling.web.providers import (
    MAX_QUERY,
    MAX_RESULTS,
    MAX_UPLOAD_BYTES,
    Ddgs,
    Provider,
    SerpApi,
    Tavily,
)
from tooling.web.results import merge, one_line, shorten, to_hits
from tooling.web.urls import Domains


class Found(NamedTuple):
    hits: list[Hit]
    notes: list[str]
    """For the model, in our own words: a query was shortened, or a provider failed."""


class Web:
    """A provider's failure becomes a note, never an exception.

    Raises:
        BadInput: A provider lacks its key or its extra, or a URL or a domain is malformed.
    """

    def __init__(self, config: WebConfig) -> None:
        self._domains = Domains(config.allow_domains, config.block_domains)
        self._providers = [
            _provider(name, config, self._domains) for name in dict.fromkeys(config.providers)
        ]
        self._health = {provider.name: Health(provider.name) for provider in self._providers}
        lenses = (p for p in self._providers if isinstance(p, SerpApi) and config.upload_images)
        self._lens = next(lenses, None)
        self._cache = None
        if config.cache_dir and config.cache_hours:
            self._cache = Cache(config.cache_dir, config.cache_hours)
        self._running: dict[str, asyncio.Task[Found]] = {}

    @property
    def can_search_words(self) -> bool:
        return bool(self._providers)

    @property
    def can_search_pictures(self) -> bool:
        return self._lens is not None

    async def search_words(self, query: str, *, pictures: bool = False, limit: int = 5) -> Found:
        """Passages for the words or, with `pictures`, pictures instead."""
        if not self._providers:
            return Found([], ["Web search is off."])
        whole = one_line(query)
        if not whole:
            return Found([], ["The query is empty. Give some words to search for."])
        query = shorten(whole, MAX_QUERY)
        notes = []
        if query != whole:
            notes.append(f"The query was shortened to its first {len(query)} characters.")
        # Ask for spares where the domain lists will remove some.
        spare = 3 if self._domains.allow or self._domains.block else 1
        count = min(max(limit, 1) * spare, MAX_RESULTS)
        asked = ("words", query, count, pictures)
        answers = await asyncio.gather(
            *(
                self._ask(p, asked, partial(p.search, query, count, pictures=pictures), pictures)
                for p in self._providers
            )
        )
        notes += [note for answer in answers for note in answer.notes]
        return Found(merge([answer.hits for answer in answers], self._domains, limit), notes)

    async def search_picture(
        self, picture: Image.Image, *, similar: bool = False, limit: int = 5
    ) -> Found:
        """Pages with a copy, and with `similar` a look-alike. The picture goes to SerpAPI."""
        if self._lens is None:
            return Found([], ["Searching the web by picture is off."])
        jpeg = await asyncio.to_thread(_small_jpeg, picture)
        asked = ("lens", hashlib.sha256(jpeg).hexdigest(), similar)
        lens = partial(self._lens.lens, jpeg, similar=similar)
        answer = await self._ask(self._lens, asked, lens, False)
        return Found(merge([answer.hits], self._domains, limit), list(answer.notes))

    async def aclose(self) -> None:
        """Stop the searches that are still running. No connection outlives its search."""
        running = list(self._running.values())
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)

    async def _ask(self, provider: Provider, asked: object, call: Call, pictures: bool) -> Found:
        """Rollouts of one meme often search for the same thing at once, and share one request."""
        domains = self._domains
        key = cache_key(provider.name, provider.url, asked, domains.allow, domains.block)
        if self._cache and (hits := self._cache.get(key)) is not None:
            return Found(hits, [])
        if key not in self._running:
            self._running[key] = asyncio.create_task(self._request(provider, key, call, pictures))
            self._running[key].add_done_callback(lambda _: self._running.pop(key))
        return await asyncio.shield(self._running[key])

    async def _request(self, provider: Provider, key: str, call: Call, pictures: bool) -> Found:
        try:
            results = await self._health[provider.name].run(call)
        except SearchError as error:
            return Found([], [f"The web search with {provider.name} failed: {error}."])
        secret = provider.key.get_secret_value()
        hits = to_hits(results, provider.name, secret=secret, pictures=pictures)
        if self._cache:
            self._cache.put(key, hits)
        return Found(hits, [])


def _provider(name: str, config: WebConfig, domains: Domains) -> Provider:
    kinds: dict[str, type[Tavily | SerpApi | Ddgs]] = {
        kind.name: kind for kind in (Tavily, SerpApi, Ddgs)
    }
    return kinds[name](config, domains)


def _small_jpeg(picture: Image.Image) -> bytes:
    pixels = 1024 * 1024
    while len(jpeg := encode(picture, max_pixels=pixels)) > MAX_UPLOAD_BYTES:
        pixels //= 2
    return jpeg
