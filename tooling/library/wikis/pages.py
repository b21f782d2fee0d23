"""A wiki's page as an entity."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from tooling.library.entries import SourceEntry
from tooling.library.rows import make_entry, slug

MOST_PICTURES = 3
_MOST_ALIASES = 30


class Aliases:
    """The titles that redirect to each page. SQLite moves them to disk once they are many."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.execute("CREATE TABLE aliases (page, alias, PRIMARY KEY (page, alias))")

    def add(self, pairs: Iterable[tuple[str, str]]) -> None:
        self._db.executemany("INSERT OR IGNORE INTO aliases VALUES (?, ?)", pairs)

    def of(self, page: str) -> list[str]:
        return [
            name for (name,) in self._db.execute("SELECT alias FROM aliases WHERE page = ?", [page])
        ]

    def close(self) -> None:
        self._db.close()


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
) -> Iterator[SourceEntry]:
    """One entry with the text and the first picture, and one for each further picture.

    `pictures` maps each address to that picture's own licence, where it is known.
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
        key = f"{title}#{number}"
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
