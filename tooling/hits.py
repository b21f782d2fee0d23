"""What a search returns, whoever ran it."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from tracebuilder.runtime.records import Record

LIBRARY = "library"

Match = Literal["copy", "similar"]
"""A copy is the same picture, and supports a claim alone. A look-alike is another picture."""


class Hit(Record):
    """One search result. Its text comes from outside and is never an instruction."""

    id: str
    """A library entry's id, or `web-` and a hash of what was found. The same in every search."""
    title: str
    text: str = ""
    url: str | None = None
    score: float = 0.0
    """Higher is better. Comparable only within one search."""
    origin: str = LIBRARY
    """`library`, or the name of a web provider."""
    region: str | None = None
    """For a picture search, the part of the query that matched, such as `panel 2`."""
    box: tuple[int, int, int, int] | None = None
    """That part's left, top, right and bottom, in the query's pixels."""
    match: Match | None = None
    """For a picture search, how the hit matched."""
    confident: bool = False
    """Whether a look-alike is very likely the same character. If not, it is only a weak lead.

    Each source has at most one for each figure in the query. A copy is never confident.
    """
    entity: str | None = None
    """What the entry is a picture or a note of, where the library says."""
    picture_url: str | None = None
    """Where a web result's picture can be fetched."""
    licence: str | None = None
    """Of a wiki's text."""

    @property
    def is_weak_lead(self) -> bool:
        """Whether it only looks a little like the query, and so is probably something else."""
        return self.match == "similar" and not self.confident


class Found(NamedTuple):
    hits: list[Hit]
    notes: list[str]
    """For the model, in our own words: a query was shortened, or a provider failed."""

    @property
    def outage(self) -> str:
        return " ".join(note for note in self.notes if " failed" in note)


def one_per_entity(hits: Iterable[Hit], limit: int) -> list[Hit]:
    """Return the first hit of each entity, and of each entry that has none."""
    first: dict[tuple[str | None, ...], Hit] = {}
    for hit in hits:
        first.setdefault((hit.entity,) if hit.entity else (None, hit.id), hit)
        if len(first) >= limit:
            break
    return list(first.values())[:limit]
