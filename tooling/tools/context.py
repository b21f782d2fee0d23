"""What the tools share while they work on one meme, and how they report what they find."""

import asyncio
import weakref
from collections.abc import Awaitable, Callable, Coroutine, Hashable
from contextvars import Context
from dataclasses import dataclass, field
from functools import cached_property
from itertools import repeat
from typing import Any

from PIL import Image

from tooling.hits import LIBRARY, Found, Hit
from tooling.search import LIMIT, Sources
from tooling.vision.boxes import Box, Scale
from tooling.vision.panels import WHOLE, find_panels
from tooling.vision.pictures import data_uri
from tooling.vision.sheets import labelled_sheet

LEAD = "A look-alike is only a lead. It may be someone or something else."
DOUBT = "None of the look-alikes stands out from the others."
STANDS_OUT = 0.8
"""The score from which a library's look-alike is clearly ahead."""
_KINDS = {"copy": "copy", "similar": "look-alike", None: ""}
_HIT_CHARACTERS = 600
Result = tuple[str, dict[str, Any]]


@dataclass
class ToolContext:
    """One meme with its searches. The rollouts of a meme share it, and so share their results."""

    load: Callable[[], Image.Image]
    sources: Sources
    scale: Scale | None = "thousandths"
    show_hits: bool = True
    """Whether a search's result comes with a sheet of the pictures that it found."""
    withhold: Callable[[Hit], Awaitable[bool]] | None = None
    language: str = ""
    """The meme's, as a code, where it is known."""
    seen: dict[str, Hit] = field(default_factory=dict)
    """The web's hits so far, which can be read in full by their ids."""
    _searches: dict[Hashable, "asyncio.Future[Result]"] = field(default_factory=dict)

    @cached_property
    def panels(self) -> list[Box]:
        return find_panels(self.load())

    async def once(
        self, key: Hashable, search: Callable[[], Coroutine[Any, Any, Result]], seconds: int = -1
    ) -> Result:
        """One search for all who ask for it, remembered for so many seconds or else for good."""
        if key not in self._searches:
            # Neither the task nor the timer may lead back here, or the picture stays in memory.
            self._searches[key] = asyncio.create_task(search(), context=Context())
            if seconds >= 0:
                later = asyncio.get_running_loop().call_later
                later(seconds, _forget, weakref.ref(self), key, context=Context())
        # Shielded, because other rollouts may be waiting for the same search.
        text, artifact = await asyncio.shield(self._searches[key])
        if artifact.get("notes"):  # A provider that failed deserves another try later.
            self._searches.pop(key, None)
        return text, artifact

    async def report(
        self,
        found: Found,
        nothing: str,
        *,
        show: bool = False,
        query: Image.Image | None = None,
        limit: int = LIMIT,
    ) -> Result:
        """The text never repeats the query, or a model could quote its own words as evidence."""
        withheld = await asyncio.gather(*map(self.withholds, found.hits))
        hits = [hit for hit, out in zip(found.hits, withheld, strict=True) if not out][:limit]
        self.seen |= {hit.id: hit for hit in hits if hit.origin != LIBRARY}
        leads = [hit.id for hit in hits if hit.match == "similar"]
        longer = await asyncio.gather(*map(self._goes_on, hits))
        parts = [*map(describe_hit, hits, repeat(_HIT_CHARACTERS), longer)]
        if leads:
            unclear = all(h.match == "similar" and h.score < STANDS_OUT for h in hits)
            parts.append(f"{DOUBT} {LEAD}" if unclear and len(hits) > 1 else LEAD)
        failed = not hits and bool(found.outage)
        if not hits and not failed:
            parts = [nothing]
        return "\n\n".join([*parts, *found.notes]), {
            "hits": [hit.model_dump() for hit in hits],
            "leads": leads,
            "notes": found.notes,
            "failed": failed,
            **({"outage": found.outage} if found.outage else {}),
            "pictures": await self._sheet(hits, query) if show and self.show_hits else [],
        }

    async def withholds(self, hit: Hit) -> bool:
        return bool(self.withhold and await self.withhold(hit))

    async def _goes_on(self, hit: Hit) -> bool:
        if self.sources.web and self.sources.web.wiki_of(hit):
            return True
        whole = await self.sources.in_full(hit.id) if hit.origin == LIBRARY else None
        return bool(whole and whole.text.split() != hit.text.split())

    async def _sheet(self, hits: list[Hit], query: Image.Image | None) -> list[dict[str, str]]:
        """One picture for them all, with the parts of the query that they matched."""
        pictures = await asyncio.gather(*map(self.sources.picture_of, hits))
        shown = [(hit, picture) for hit, picture in zip(hits, pictures, strict=True) if picture]
        if not shown:
            return []
        cells: dict[str, Image.Image] = {}
        if query:
            for hit, _ in shown:
                cells.setdefault(f"Query: {hit.region or WHOLE}", query.crop(hit.box))
        labels = []
        for number, (hit, picture) in enumerate(shown, 1):
            cells[f"{number} {_KINDS[hit.match]}"] = picture
            labels.append(f"{number} is [{hit.id}]")
        url = await asyncio.to_thread(lambda: data_uri(labelled_sheet(cells)))
        return [{"label": ", ".join(labels), "url": url}]


def _forget(context: "weakref.ref[ToolContext]", key: Hashable) -> None:
    if alive := context():
        alive._searches.pop(key, None)


def describe_hit(hit: Hit, most: int, goes_on: bool = False) -> str:
    """Two lines, whatever the hit's text holds, so that it cannot pose as a second hit."""
    matched = f"; {_KINDS[hit.match]}, matches {hit.region or WHOLE}" if hit.match else ""
    heading = " ".join(f"[{hit.id}] {hit.title[:200]} ({hit.origin}{matched})".split())
    text = " ".join(hit.text.split())
    ending = "…" if goes_on or len(text) > most else ""
    return f"{heading}\n{text[:most]}{ending}".strip()
