"""One search over all the configured providers."""

import asyncio
import hashlib
import logging
from collections.abc import Sequence
from functools import partial

from PIL import Image

from tooling.accounts import Accounts
from tooling.hits import Found, Hit
from tooling.vision.boxes import BoxError, to_pixels
from tooling.vision.panels import find_panels, name_region
from tooling.vision.pictures import encode
from tooling.web.cache import Cache, cache_key
from tooling.web.health import Call, Health
from tooling.web.providers import PROVIDERS
from tooling.web.providers.base import Provider, Unsuitable
from tooling.web.providers.mediawiki import WIKIPEDIA, WIKIPEDIA_URL, MediaWiki
from tooling.web.results import merge, one_line, shorten, to_hits
from tooling.web.urls import Domains, web_url
from tooling.web.wiki.client import Wiki
from tooling.web.wiki.languages import language_of
from tracebuilder.runtime.errors import SearchError, SetupError, warn_once

log = logging.getLogger(__name__)

MAX_QUERY = 400
MAX_RESULTS = 20
MAX_UPLOAD_BYTES = 500_000
SHOWS_PERSON = (
    "It shows a photograph of a person, so no drawn characters were looked for. Search a drawn "
    "part alone."
)


class Web:
    """The web as a source: it asks all the configured providers and merges their results.

    A provider's failure becomes a note, never an exception. The provider that is listed first wins
    a tie in rank.

    `providers` are names, or the addresses of wikis. `contact` tells a wiki whom to write to.

    Raises:
        SetupError: A provider lacks its key or its extra, or may not upload and does nothing else.
    """

    def __init__(
        self,
        providers: Sequence[str],
        accounts: Accounts,
        domains: Domains,
        *,
        cache: Cache | None = None,
        upload_images: bool = False,
        contact: str = "",
        wikipedia: str = WIKIPEDIA_URL,
    ) -> None:
        self._names, self._accounts = list(dict.fromkeys(providers)), accounts
        self._domains, self._cache = domains, cache
        self._contact, self._wikipedia = contact, wikipedia
        self._opened: dict[str, Provider] = {}
        self._health: dict[str, Health] = {}
        usual = self._providers("en")
        if not upload_images and (idle := [p.name for p in usual if not p.searches_words]):
            raise SetupError(
                f"Searching with {' and '.join(idle)} uploads your pictures. "
                "Add --upload-images to allow that, or leave it out of --web."
            )
        for provider in usual:
            if provider.terms:
                warn_once(log, provider.terms)
        self.can_search_words = any(p.searches_words for p in usual)
        self._by_picture = [p for p in usual if p.searches_pictures and upload_images]
        self._running: dict[str, asyncio.Task[Found]] = {}

    def _providers(self, language: str) -> list[Provider]:
        """Return the providers for a query in this language, which decides the Wikipedia to ask."""
        kinds, found = {kind.service: kind for kind in PROVIDERS}, []
        for name in self._names:
            key = self._wikipedia.replace("{language}", language) if name == WIKIPEDIA else name
            if key not in self._opened:
                provider: Provider
                if name in kinds:
                    provider = kinds[name](self._accounts, self._domains)
                else:
                    wiki = Wiki(key, self._contact)
                    shown = name if name == WIKIPEDIA else wiki.host
                    provider = MediaWiki(self._accounts, self._domains, wiki, shown)
                self._opened[key] = provider
            found.append(self._opened[key])
        return found

    def wiki_of(self, hit: Hit) -> MediaWiki | None:
        """Return the wiki that a hit came from, or `None` if it came from another provider."""
        wikis = [
            p for p in self._opened.values() if isinstance(p, MediaWiki) and p.name == hit.origin
        ]
        url = web_url(hit.url or "")
        at_host = (p for p in wikis if url and p.wiki.url.netloc == url.netloc)
        return next(at_host, wikis[-1] if wikis else None)

    async def read(self, hit: Hit) -> Found:
        """Return a wiki's hit with its page's full text. Any other hit is returned as it is."""
        if (wiki := self.wiki_of(hit)) is None:
            return Found([hit], [])
        try:
            text = await self._health_of(wiki).run(partial(wiki.read, hit.title))
        except SearchError as error:
            return Found([hit], [f"Reading the rest from {wiki.name} failed: {error}."])
        return Found([hit.model_copy(update={"text": one_line(text) or hit.text})], [])

    def _health_of(self, provider: Provider) -> Health:
        return self._health.setdefault(provider.name + provider.url, Health(provider))

    @property
    def can_search_pictures(self) -> bool:
        return bool(self._by_picture)

    @property
    def can_name_people(self) -> bool:
        """Whether a provider's look-alikes could be real people."""
        return any(not provider.names_fiction_only for provider in self._by_picture)

    async def search_words(
        self, query: str, *, pictures: bool = False, limit: int = 5, language: str = ""
    ) -> Found:
        """Search for passages, or with `pictures` for pictures. `language` is the meme's."""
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
                for p in self._providers(language_of(query, language))
                if p.searches_words
            )
        )
        notes += [note for answer in answers for note in answer.notes]
        return Found(merge([answer.hits for answer in answers], self._domains, limit), notes)

    async def search_picture(
        self,
        picture: Image.Image,
        *,
        similar: bool = False,
        shows_person: bool | None = False,
        limit: int = 5,
    ) -> Found:
        """Upload a picture, and find its copies and, with `similar`, its look-alikes.

        A picture that shows a person gets no look-alikes. If that is not known, which is `None`,
        it gets them only from the providers that cannot name a real person.
        """
        if not self._by_picture:
            return Found([], ["Searching the web by picture is off."])

        async def ask(provider: Provider) -> Found:
            barred = shows_person or (shows_person is None and not provider.names_fiction_only)
            alike = similar and not barred
            if provider.names_fiction_only and not alike:
                return Found([], [SHOWS_PERSON] if similar else [])
            jpeg = await asyncio.to_thread(_small_jpeg, picture, provider.upload_pixels)
            asked = ("lens", hashlib.sha256(jpeg).hexdigest(), alike)
            search = partial(provider.search_picture, jpeg, similar=alike)
            hits, notes = await self._ask(provider, asked, search, False)
            return Found([hit for hit in hits if alike or hit.match != "similar"], notes)

        answers = await asyncio.gather(*map(ask, self._by_picture))
        hits = merge([answer.hits for answer in answers], self._domains, limit)
        notes = dict.fromkeys(note for answer in answers for note in answer.notes)
        return Found(await asyncio.to_thread(_placed, hits, picture), list(notes))

    async def aclose(self) -> None:
        """Stop the searches that are still running. No connection outlives its search."""
        running = list(self._running.values())
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)

    async def _ask(self, provider: Provider, asked: object, call: Call, pictures: bool) -> Found:
        """Return one provider's results, from the cache if they are there.

        Identical searches that run at once share one request, since a meme's rollouts often search
        for the same thing.
        """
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
            results = await self._health_of(provider).run(call)
        except Unsuitable as error:
            return Found([], [f"{provider.name} cannot search this picture: {error}."])
        except SearchError as error:
            return Found(
                [], [f"The web search with {provider.name} failed: {str(error).rstrip('.')}."]
            )
        hits = to_hits(results, provider.name, secret=provider.key, pictures=pictures)
        if self._cache and (hits or not provider.may_hide_failure):
            await asyncio.to_thread(self._cache.put, key, hits)
        return Found(hits, [])


def _placed(hits: list[Hit], picture: Image.Image) -> list[Hit]:
    """Return the hits with each box turned from thousandths into pixels, and its region named."""
    panels = find_panels(picture) if any(hit.box for hit in hits) else []

    def placed(hit: Hit) -> Hit:
        try:
            box = to_pixels(hit.box or (), picture.size, "thousandths")
        except BoxError:
            return hit.model_copy(update={"box": None})
        region = name_region(box, picture.size, panels)
        return hit.model_copy(update={"box": tuple(box), "region": region})

    return list(map(placed, hits))


def _small_jpeg(picture: Image.Image, pixels: int) -> bytes:
    while len(jpeg := encode(picture, max_pixels=pixels)) > MAX_UPLOAD_BYTES:
        pixels //= 2
    return jpeg
