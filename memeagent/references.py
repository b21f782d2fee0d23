"""A meme's answer key: writing it out for the judge, and keeping it out of search results."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import cache

from PIL import Image

from memeagent.datasets import Meme
from tooling.hits import LIBRARY, Hit
from tooling.search import Sources
from tooling.vision.duplicates import fingerprint, same_picture
from tracebuilder.words import stems

_EXTRAS = ("\n\nWhat the picture shows: ", "\n\nBackground: ", "\n\nChecklist:\n")
_ANOTHER = "\n\nAnother reference: "
_COPIED_RUN = 8
_COPIED_SHARE = 0.9


def full_reference(meme: Meme) -> str:
    """Return all of the answer key. The teachers read it, and the leak screen guards its words."""
    checklist = "\n".join(map(str, meme.checklist if meme.references else ()))
    extras = zip(_EXTRAS, (meme.description, "; ".join(meme.background), checklist), strict=True)
    return _ANOTHER.join(explanations_of(meme)) + "".join(
        label + text for label, text in extras if text
    )


def explanations_of(meme: Meme) -> tuple[str, ...]:
    """Return a meme's reference explanations. Without any, its checklist stands in for one."""
    return meme.references or ("\n".join(map(str, meme.checklist)),)


def explanations_in(reference: str) -> list[str]:
    """Return the reference explanations in a `full_reference`, without its other parts."""
    for label in _EXTRAS:
        reference = reference.partition(label)[0]
    return reference.split(_ANOTHER)


def _runs(words: list[str], length: int) -> set[tuple[str, ...]]:
    return {tuple(words[start : start + length]) for start in range(len(words) - length + 1)}


def _page(url: str | None) -> str:
    return (url or "").partition("://")[2].partition("#")[0].removeprefix("www.").rstrip("/")


def is_answer_key(
    meme: Meme, load: Callable[[], Image.Image], sources: Sources
) -> Callable[[Hit], Awaitable[bool]]:
    """Return a test of whether a search hit gives the meme's answer away.

    Such a hit is the meme's own entry, page or picture, or it copies a reference.
    """
    own_print, once = cache(lambda: fingerprint(load())), asyncio.Lock()

    def copies_reference(hit: Hit) -> bool:
        found = stems(f"{hit.title}\n{hit.text}")
        for words in map(stems, meme.references):
            length = min(_COPIED_RUN, len(words))
            runs = _runs(words, length)
            # A reference often quotes what is written of a character, and that is fair to find.
            needed = _COPIED_SHARE * len(runs) if hit.entity else 1
            if length >= 4 and len(runs & _runs(found, length)) >= needed:
                return True
        return False

    async def check(hit: Hit) -> bool:
        if hit.origin == LIBRARY and hit.id == meme.id:
            return True
        if (meme.source and _page(hit.url) == _page(meme.source)) or copies_reference(hit):
            return True
        if hit.origin != LIBRARY or not (picture := await sources.picture_of(hit)):
            return False
        async with once:  # A search's hits are checked side by side.
            own = await asyncio.to_thread(own_print)
        return await asyncio.to_thread(lambda: same_picture(own, fingerprint(picture)))

    return check
