"""Turning what providers send into hits that are safe to store and to show."""

import hashlib
import html
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import httpx

from tooling.hits import Hit, Match
from tooling.vision.boxes import Box
from tooling.web.urls import Domains, host_of, page_key, web_url

MAX_TITLE = 200
MAX_TEXT = 1000

_MARKUP = re.compile(r"(?is)<(script|style)\b.*?</\1>|<!--.*?-->|</?[a-z][^<>]*>")
_INLINE = re.compile(r"(?i)</?(?:b|i|em|strong|mark)>")
# Controls, direction overrides, invisible tag characters and halves of characters. The joiners
# stay, as Bengali and emoji need them.
_INVISIBLE = re.compile(
    "[\x00-\x08\x0e-\x1f\x7f-\x9f\u200b\u202a-\u202e\u2066-\u2069\ufeff\ud800-\udfff"
    "\U000e0000-\U000e007f]"
)
# Large enough that a page that two providers agree on beats either one's first.
_RANK_OFFSET = 20


class Raw(NamedTuple):
    """One search result as a provider sent it. Any part may be missing or of the wrong type."""

    url: object
    title: object
    text: object = None
    picture_url: object = None
    match: Match | None = None
    licence: object = None
    subject: str = ""
    """What identifies a result that is not a page, such as a character. It needs no URL."""
    box: Box | None = None
    """The part of the query that matched, in thousandths of its width and height."""
    confident: bool = False


def one_line(text: str) -> str:
    return " ".join(_INVISIBLE.sub("", text).split())


def shorten(text: str, most: int) -> str:
    """Return the text cut to at most `most` characters.

    The cut is at the end of a word if one ends in the second half. Chinese has no spaces, so the
    end of a clause counts too.
    """
    if len(text) <= most:
        return text
    ends = [end.start() for end in re.finditer("[ 。，、；！？]", text[: most + 1])]
    return text[: ends[-1] if ends and ends[-1] >= most // 2 else most]


def to_hits(results: Iterable[Raw], origin: str, *, secret: str, pictures: bool) -> list[Hit]:
    """Return the usable results as hits, with plain text and checked links.

    `secret` is the provider's key. It is removed, in case the service echoes it.
    """

    def link(value: object) -> httpx.URL | None:
        if not isinstance(value, str) or (secret and secret in value):
            return None
        url = web_url(value)
        return url if url and not url.userinfo else None

    def plain(value: object, most: int) -> str:
        text = _INLINE.sub("", value[: most * 20]) if isinstance(value, str) else ""
        text = one_line(html.unescape(_MARKUP.sub(" ", text)))
        text = text.replace(secret, "[key]") if secret else text
        return text if len(text) <= most else shorten(text, most - 1) + "…"

    hits = []
    for result in results:
        picture = link(result.picture_url)
        url = link(result.url) or (None if result.subject else picture)
        title = plain(result.title, MAX_TITLE) or (url and host_of(url))
        identity = one_line(result.subject) or (url and page_key(url))
        if not identity or not title or (pictures and picture is None):
            continue
        hits.append(
            Hit(
                id="web-" + hashlib.sha256(identity.encode()).hexdigest()[:10],
                title=title,
                text=plain(result.text, MAX_TEXT),
                url=str(url) if url else None,
                origin=origin,
                match=result.match,
                confident=result.confident,
                box=result.box,
                licence=plain(result.licence, MAX_TITLE) or None,
                picture_url=str(picture) if picture else None,
            )
        )
    return hits


def merge(rankings: Sequence[Sequence[Hit]], domains: Domains, limit: int) -> list[Hit]:
    """Return the best hits of several providers as one ranking, with each page once.

    It uses reciprocal rank fusion, because the providers' own scores cannot be compared.
    """
    pages: dict[str, Hit] = {}
    scores: dict[str, float] = {}
    for ranking in rankings:
        wanted = [hit for hit in ranking if _is_wanted(hit, domains)]
        for rank, page in enumerate(dict.fromkeys(hit.id for hit in wanted)):
            scores[page] = scores.get(page, 0) + _RANK_OFFSET / (_RANK_OFFSET + rank)
        for hit in wanted:
            versions = pages.get(hit.id, hit), hit
            pages[hit.id] = max(
                versions, key=lambda one: (one.match == "copy", one.confident, len(one.text))
            )
    best = sorted(scores, key=lambda page: -scores[page])[:limit]
    return [pages[page].model_copy(update={"score": scores[page]}) for page in best]


def _is_wanted(hit: Hit, domains: Domains) -> bool:
    """Whether the user's allow and block lists let a hit through.

    The allow list applies only to the page, because sites keep their pictures on other domains.
    """
    page, picture = web_url(hit.url or ""), web_url(hit.picture_url or "")
    return (page is None or domains.admits(page)) and not (picture and domains.blocks(picture))
