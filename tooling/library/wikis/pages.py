"""A wiki's page as an entity."""

import logging
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from tooling.library.entries import SourceEntry
from tooling.library.rows import make_entry, slug

log = logging.getLogger(__name__)

MOST_PICTURES = 3
FIRST_ADDED_NAMESPACE = 100
"""The namespaces below this number are MediaWiki's own, such as those of users and templates."""
_MOST_ALIASES = 30


class Aliases:
    """The titles that redirect to each page. SQLite moves them to disk once they are many."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.execute("CREATE TABLE aliases (page, alias, PRIMARY KEY (page, alias))")

    def add(self, pairs: Iterable[tuple[str, str]]) -> None:
        self._db.executemany("INSERT OR IGNORE INTO aliases VALUES (?, ?)", pairs)

    def of(self, page: str) -> list[str]:
        """Return the titles that lead to a page, directly or through other redirects."""
        rows = self._db.execute(
            """WITH RECURSIVE names (name) AS (
                SELECT ?1 UNION SELECT alias FROM aliases JOIN names ON page = name
            ) SELECT name FROM names WHERE name != ?1""",
            [page],
        )
        return [name for (name,) in rows]

    def close(self) -> None:
        self._db.close()


def say_left_out(wiki: str, pages: Mapping[tuple[int, str], int]) -> None:
    """Warn of left-out pages that may be articles, given their counts by namespace."""
    counts = [
        f"{count} in {name!r}"
        for (number, name), count in pages.items()
        if number >= FIRST_ADDED_NAMESPACE and number % 2 == 0  # The odd ones are for talk.
    ]
    if counts:
        log.warning(
            "Pages of %s outside its articles' namespaces are left out: %s. To add one, give its "
            "address.",
            wiki,
            ", ".join(counts),
        )


def page_entries(
    source: str,
    title: str,
    text: str,
    *,
    url: str,
    aliases: Sequence[str],
    site: str,
    licence: str,
    pictures: Mapping[str, str] | None = None,
    download: Callable[[str], bytes] | None = None,
    revised: str = "",
    abridged: bool = False,
    path: str = "",
) -> Iterator[SourceEntry]:
    """One entry with the text and the first picture, and one for each further picture.

    `pictures` maps each address to that picture's own licence, where it is known. `path` tells
    the page from others of the same title.
    """
    shown = dict(list((pictures or {}).items())[:MOST_PICTURES])
    if not text and not shown:
        return
    credit = f"From {site}, under {licence or 'the licence that the wiki states'}."
    if terms := ", ".join(dict.fromkeys(filter(None, shown.values()))):
        credit += f" Pictures: {terms}."
    text, names = f"{text}\n\n{credit}", [*aliases][:_MOST_ALIASES]
    for number, picture in enumerate([*shown] or [None], 1):
        id = slug(title) if number == 1 else f"{slug(title)}-{number}"
        entry = make_entry(id, title, text, url=url, aliases=names, entity=title)
        key = f"{title}|{path}#{number}" if path else f"{title}#{number}"
        yield SourceEntry(
            entry,
            source,
            key,
            f"{site}, {title}",
            picture,
            download=download,
            is_page=True,
            revised=revised,
            abridged=abridged,
        )
        text, names = "", []
