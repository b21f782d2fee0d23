"""The library and the web as one source of evidence."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain, zip_longest

from PIL import Image

from tooling.hits import LIBRARY, Found, Hit
from tooling.library import Library, likeness
from tooling.vision.pictures import load_picture
from tooling.web.fetch import Fetcher
from tooling.web.search import Web
from tracebuilder.runtime.errors import Error, ModelUnavailable, SearchError, SetupError, warn_once

log = logging.getLogger(__name__)

LIMIT = 5
_SPARES = 2
"""How many hits are asked for beyond the limit, to stand in for results that are withheld."""
_BY_WORDS = ThreadPoolExecutor(32, "library search")
"""These threads mostly wait for the sentence encoder, which takes their queries in one batch."""


@dataclass
class Sources:
    library: Library | None = None
    web: Web | None = None
    fetcher: Fetcher = field(default_factory=Fetcher)
    has_words: bool = field(init=False)
    has_pictures: bool = field(init=False)

    def __post_init__(self) -> None:
        if self.library and not len(self.library):
            self.library.close()
            self.library = None
        self._library_pictures = bool(self.library and self.library.has_pictures)
        self._unchecked = ""
        """Why pictures cannot be checked for people, once that is known."""
        self.has_words = bool(self.library or (self.web and self.web.can_search_words))
        self.has_pictures = self._library_pictures or bool(
            self.web and self.web.can_search_pictures
        )

    @property
    def has_local_pictures(self) -> bool:
        """Whether the library can be searched by picture with no upload and at no charge."""
        return bool(self._library_pictures and self.library and not self.library.is_hosted)

    @property
    def has_web_pictures(self) -> bool:
        return bool(self.web and self.web.can_search_pictures)

    @cached_property
    def summary(self) -> str:
        """What can be searched, in a line for the model."""
        library = "no library"
        if self.library:
            pictures = "with pictures" if self._library_pictures else "text only"
            library = f"a library of {self.library.summary()} ({pictures})"
        web = "no web"
        if self.web:
            web = "the web" if self.web.can_search_words else "the web, by picture only"
        return f"{library}; {web}"

    async def warm_up(self) -> None:
        """Load the sentence encoder and the text index, for which a first search would wait."""
        if library := self.library:
            await _in_library(lambda: library.search_text("meme", 1))

    async def search_words(
        self, query: str, *, pictures: bool = False, language: str = ""
    ) -> Found:
        count, searches = LIMIT + _SPARES, []
        if library := self.library:
            search = library.search_pictures_by_words if pictures else library.search_text
            searches.append(_in_library(lambda: search(query, count), _BY_WORDS))
        if self.web:
            searches.append(
                self.web.search_words(query, pictures=pictures, limit=count, language=language)
            )
        return _merged(await asyncio.gather(*searches))

    async def search_picture(
        self, picture: Image.Image, *, similar: bool = False, web: bool = True
    ) -> Found:
        """Return copies and then, with `similar`, look-alikes, of which the confident come first.

        A photograph of a person gets copies only.
        """
        count = LIMIT + _SPARES
        searches: list[Awaitable[Found]] = []
        if (library := self.library) and self._library_pictures:
            search = partial(library.search_picture, picture, count, similar=similar)
            searches.append(_in_library(search))
        if web and self.web and self.web.can_search_pictures:
            searches.append(self._picture_on_web(self.web, picture, similar, count))
        hits, notes = _merged(await asyncio.gather(*searches))
        return Found(sorted(hits, key=lambda hit: (hit.match != "copy", not hit.confident)), notes)

    async def _picture_on_web(
        self, web: Web, picture: Image.Image, similar: bool, limit: int
    ) -> Found:
        """Search the web by picture. It is sent whole, so any person in it bars all look-alikes."""
        person = await asyncio.to_thread(self._shows_person, picture) if similar else False
        if person is None and web.can_name_people:
            warn_once(
                log,
                "The web is searched for copies only, because photographs of people cannot be told "
                f"from other pictures. {self._unchecked}",
            )
        return await web.search_picture(picture, similar=similar, shows_person=person, limit=limit)

    def _shows_person(self, picture: Image.Image) -> bool | None:
        """Return whether the picture holds a photograph of a person, or `None` if it is unknown."""
        if self.library and self.library.is_hosted:
            self._unchecked = "Local models are not run beside a hosted embedder."
        if not self._unchecked:
            try:
                return bool(likeness.figure_encoder().shows_person(picture))
            except (SetupError, ModelUnavailable) as error:
                # A download that failed is not tried again for every picture.
                self._unchecked = str(error)
        return None

    async def in_full(self, id: str) -> Hit | None:
        """Return the library's entry of that id, with all that is written of it and its entity."""
        return await asyncio.to_thread(self.library.in_full, id) if self.library else None

    async def text_of(self, hit: Hit, words: Callable[[], str], limit: int) -> str:
        """Return a hit's whole entry or, if that is long, its parts that are nearest `words`."""
        if hit.origin != LIBRARY or not (library := self.library):
            return hit.text

        def read() -> str:
            whole = library.in_full(hit.id)
            if not whole or len(whole.text) <= limit:
                return whole.text if whole else hit.text
            return library.excerpt(hit.id, words(), limit)

        return await asyncio.to_thread(read)

    async def picture_of(self, hit: Hit) -> Image.Image | None:
        """Return the picture behind a hit, if it has one and it can be had."""
        try:
            if hit.origin == LIBRARY and self.library:
                return await asyncio.to_thread(self.library.picture, hit.id)
            if hit.picture_url:
                provider = self.web and self.web.wiki_of(hit)
                get = provider.wiki.download if provider else partial(self.fetcher.fetch, timeout=8)
                data = await get(hit.picture_url, max_bytes=5_000_000)
                return await asyncio.to_thread(load_picture, data)
        except (SearchError, SetupError):
            pass
        return None

    async def aclose(self) -> None:
        if self.web:
            await self.web.aclose()
        if self.library:
            self.library.close()


def _in_library(search: Callable[[], list[Hit]], pool: Executor | None = None) -> Awaitable[Found]:
    def guarded() -> Found:
        try:
            return Found(search(), [])
        except Error as error:
            # The remedy is for the user. It names paths, and the model can do nothing with it.
            log.warning("A library search failed. %s", error)
            return Found([], ["The library search failed."])

    return asyncio.get_running_loop().run_in_executor(pool, guarded)


def _merged(results: list[Found]) -> Found:
    """Take from each source in turn, since their scores share no scale. A page appears once."""
    hits: list[Hit] = []
    for hit in chain.from_iterable(zip_longest(*(found.hits for found in results))):
        if hit and not any(h.url and h.url == hit.url and h.origin != hit.origin for h in hits):
            hits.append(hit)
    return Found(hits, [note for found in results for note in found.notes])
