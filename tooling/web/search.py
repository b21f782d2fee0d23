"""One search over all the configured providers."""

import asyncio
import hashlib
from collections.abc import Sequence
from functools import partial

from PIL import Image

from tooling.accounts import Accounts
from tooling.hits import Found
from tooling.vision.pictures import encode
from tooling.web.cache import Cache, cache_key
from tooling.web.health import Call, Health
from tooling.web.providers import PROVIDERS
from tooling.web.providers.base import Provider
from tooling.web.results import merge, one_line, shorten, to_hits
from tooling.web.urls import Domains
from tracebuilder.runtime.errors import SearchError

MAX_QUERY = 400
MAX_RESULTS = 20
MAX_UPLOAD_BYTES = 500_000


class Web:
    """A provider's failure becomes a note, never an exception. The first wins a tie in rank.

    Raises:
        SetupError: A provider lacks its key or its extra.
    """

    def __init__(
        self,
        providers: Sequence[str],
        accounts: Accounts,
        domains: Domains,
        *,
        cache: Cache | None = None,
        upload_images: bool = False,
    ) -> None:
        kinds = {kind.service: kind for kind in PROVIDERS}
        self._providers = [kinds[name](accounts, domains) for name in dict.fromkeys(providers)]
        self._health = {name: Health(name) for name in providers}
        self._lens = next(
            (p for p in self._providers if p.searches_pictures and upload_images), None
        )
        self._domains, self._cache = domains, cache
        self._running: dict[str, asyncio.Task[Found]] = {}

    @property
    def can_search_pictures(self) -> bool:
        return self._lens is not None

    async def search_words(self, query: str, *, pictures: bool = False, limit: int = 5) -> Found:
        """Passages for the words or, with `pictures`, pictures instead."""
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
        """Pages with a copy, and with `similar` a look-alike. The picture is uploaded."""
        if self._lens is None:
            return Found([], ["Searching the web by picture is off."])
        jpeg = await asyncio.to_thread(_small_jpeg, picture)
        asked = ("lens", hashlib.sha256(jpeg).hexdigest(), similar)
        lens = partial(self._lens.search_picture, jpeg, similar=similar)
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
        key = cache_key(provider.service, provider.url, asked, domains.allow, domains.block)
        if self._cache and (hits := self._cache.get(key)) is not None:
            return Found(hits, [])
        if key not in self._running:
            self._running[key] = asyncio.create_task(self._request(provider, key, call, pictures))
            self._running[key].add_done_callback(lambda _: self._running.pop(key))
        return await asyncio.shield(self._running[key])

    async def _request(self, provider: Provider, key: str, call: Call, pictures: bool) -> Found:
        try:
            results = await self._health[provider.service].run(call)
        except SearchError as error:
            return Found([], [f"The web search with {provider.service} failed: {error}."])
        hits = to_hits(results, provider.service, secret=provider.key, pictures=pictures)
        if self._cache and (hits or not provider.may_hide_failure):
            await asyncio.to_thread(self._cache.put, key, hits)
        return Found(hits, [])


def _small_jpeg(picture: Image.Image) -> bytes:
    pixels = 1024 * 1024
    while len(jpeg := encode(picture, max_pixels=pixels)) > MAX_UPLOAD_BYTES:
        pixels //= 2
    return jpeg
