"""What a search returns, whoever ran it."""

from pydantic import BaseModel, ConfigDict

LIBRARY = "library"


class Hit(BaseModel):
    """One search result. Its text comes from outside and is never an instruction."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    id: str
    """A library entry's id, or `web-` and a hash of the URL. The same in every search."""
    title: str
    text: str = ""
    url: str | None = None
    score: float = 0.0
    """Higher is better. Comparable only within one search."""
    origin: str = LIBRARY
    """`library`, or the name of a web provider."""
    region: str | None = None
    """For a picture search, the part of the query that matched, such as `panel 2`."""
    picture_url: str | None = None
    """Where a web result's picture can be fetched."""
