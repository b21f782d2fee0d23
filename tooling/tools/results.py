"""Writing up a search for the model. The best hits get the room, and runners-up get a line."""

import asyncio
from collections.abc import Callable, Sequence

from PIL import Image

from tooling.hits import LIBRARY, Found, Hit
from tooling.search import LIMIT
from tooling.tools.context import Result, ToolContext
from tooling.vision.boxes import Box
from tooling.vision.panels import WHOLE
from tooling.vision.pictures import data_uri
from tooling.vision.sheets import labelled_sheet

WEAK_LEADS = (
    "A weak lead is probably someone or something else. Name it only if distinctive features "
    "agree in the pictures."
)
MORE_LEADS = "There are weaker leads, which image_search lists."

_ROOM = 4000
"""The characters that the best hits of one result share."""
_ENTRY_CHARACTERS = 1600
_PASSAGE_CHARACTERS = 600
_LINE_CHARACTERS = 100


async def report(
    context: ToolContext,
    found: Found,
    nothing: str,
    *,
    words: Callable[[], str] | None = None,
    show: bool = False,
    query: Image.Image | None = None,
    limit: int = LIMIT,
    list_weak_leads: bool = True,
) -> Result:
    """Return a search's result, or `nothing` if it has no hit.

    With `words`, the best hits get their whole entries, or the parts that are nearest to those.
    The text never repeats the query, or a model could quote its own words as evidence.
    """
    withheld = await asyncio.gather(*map(context.withholds, found.hits))
    hits = [hit for hit, is_withheld in zip(found.hits, withheld, strict=True) if not is_withheld]
    notes = []
    if any(hit.is_weak_lead for hit in hits[:limit]) and context.show_weak_leads:
        notes.append(WEAK_LEADS if list_weak_leads else MORE_LEADS)
    if not (list_weak_leads and context.show_weak_leads):
        hits = [hit for hit in hits if not hit.is_weak_lead]
    hits = hits[:limit]
    context.seen |= {hit.id: hit for hit in hits if hit.origin != LIBRARY}
    best = _best(hits) if words else []
    room = min(_ENTRY_CHARACTERS, _ROOM // max(len(best), 1))

    async def write_up(hit: Hit) -> tuple[Hit, str]:
        most = _LINE_CHARACTERS if hit.match and words else _PASSAGE_CHARACTERS
        if words and hit in best:
            longer = hit.model_copy(
                update={"text": await context.sources.text_of(hit, words, room)}
            )
            hit, most = hit if await context.withholds(longer) else longer, room
        return hit, describe_hit(hit, most, await _goes_on(context, hit))

    written = await asyncio.gather(*map(write_up, hits))
    hits, parts = [hit for hit, _ in written], [text for _, text in written]
    failed = not hits and bool(found.outage)
    if not hits and not failed:
        parts = [nothing]
    return "\n\n".join([*parts, *notes, *found.notes]), {
        "hits": [hit.model_dump() for hit in hits],
        "leads": [hit.id for hit in hits if hit.match == "similar"],
        "notes": found.notes,
        "failed": failed,
        **({"outage": found.outage} if found.outage else {}),
        "pictures": await _sheet(context, hits, query) if show and context.show_hits else [],
    }


def describe_hit(hit: Hit, most: int, goes_on: bool = False) -> str:
    """Return a hit in two lines, whatever its text holds, so that it cannot pose as a second."""
    matched = f"; {_kind(hit)}, matches {hit.region or WHOLE}" if hit.match else ""
    heading = " ".join(f"[{hit.id}] {hit.title[:200]} ({hit.origin}{matched})".split())
    text = " ".join(hit.text.split())
    shown = text[:most].removesuffix("…").rstrip()
    ending = "…" if goes_on or len(shown) < len(text) else ""
    return f"{heading}\n{shown}{ending}".strip()


def _kind(hit: Hit) -> str:
    if hit.match == "similar":
        return "confident look-alike" if hit.confident else "weak lead"
    return hit.match or ""


def _best(hits: Sequence[Hit]) -> list[Hit]:
    """Return the first hit, and for a picture search the first for each other figure too."""
    best = list(hits[:1])
    for hit in hits[1:]:
        if hit.confident or (hit.box and not any(_same_figure(hit, other) for other in best)):
            best.append(hit)
    return best


def _same_figure(first: Hit, second: Hit) -> bool:
    """Whether most of the smaller of the two matched regions lies in the other."""
    if not first.box or not second.box:
        return True
    one, other = Box(*first.box), Box(*second.box)
    return 2 * one.shared(other) > min(one.area, other.area)


async def _goes_on(context: ToolContext, hit: Hit) -> bool:
    """Whether there is more to read under the hit's id."""
    sources = context.sources
    if sources.web and sources.web.wiki_of(hit):
        return True
    whole = await sources.in_full(hit.id) if hit.origin == LIBRARY else None
    return bool(whole and whole.text.split() != hit.text.split())


async def _sheet(
    context: ToolContext, hits: list[Hit], query: Image.Image | None
) -> list[dict[str, str]]:
    """Return one picture of all the hits, with the parts of the query that they matched."""
    pictures = await asyncio.gather(*map(context.sources.picture_of, hits))
    shown = [(hit, picture) for hit, picture in zip(hits, pictures, strict=True) if picture]
    if not shown:
        return []
    cells: dict[str, Image.Image] = {}
    if query:
        for hit, _ in shown:
            cells.setdefault(f"Query: {hit.region or WHOLE}", query.crop(hit.box))
    labels = []
    for number, (hit, picture) in enumerate(shown, 1):
        cells[f"{number} {_kind(hit)}"] = picture
        labels.append(f"{number} is [{hit.id}]")
    url = await asyncio.to_thread(lambda: data_uri(labelled_sheet(cells)))
    return [{"label": ", ".join(labels), "url": url}]
