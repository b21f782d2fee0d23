"""Which entity an entry belongs to, within a transaction that the caller holds.

Equal names in a user's own files are one entity. A wiki's page is an entity of its own.
"""

import logging
from collections.abc import Sequence
from itertools import count
from pathlib import PurePath
from sqlite3 import Connection, Row
from urllib.parse import urlsplit

from tooling.library.entries import SourceEntry
from tracebuilder.runtime.errors import SetupError, warn_once

log = logging.getLogger(__name__)

_IS_PAGE = "(source_entity = title AND key GLOB '*#[1-9]')"
_KEPT_APART = (
    "Some entities are named like a wiki's pages, and are kept apart from them. If they are the "
    "same things, add this source again with --join."
)


def entity_for(db: Connection, record: SourceEntry, old: Row | None) -> str | None:
    """Return the name under which the library keeps a record's entity.

    `old` is the record's earlier version. It stays where it is, since the user may have joined it.
    """
    name = record.entry.entity
    values = {
        "name": name,
        "source": record.source,
        "url": record.entry.url,
        "page": record.key[:-1],  # The keys of one page's entries differ in their last digit.
        "row": old and old["row"],
    }

    def entity_where(condition: str) -> str | None:
        query = f"SELECT entity FROM entries WHERE {condition} AND row IS NOT :row LIMIT 1"
        found = db.execute(query, values).fetchone()
        return found[0] if found else None

    if record.joins and (namesake := entity_where("entity = :name AND source != :source")):
        return namesake
    if old and old["source_entity"] == name:
        return old["entity"] and str(old["entity"])
    if name is None:
        return None
    same_thing = "source = :source"
    if record.is_page:
        same_thing = "(url = :url OR source = :source AND substr(key, 1, length(key) - 1) = :page)"
    if sibling := entity_where(f"source_entity = :name AND {same_thing}"):
        return sibling
    if not (known := _known_spelling(db, name, old)):
        return name
    if not record.is_page:
        if not entity_where(f"entity = :name AND entity = source_entity AND {_IS_PAGE}"):
            return known
        if own := entity_where(f"source_entity = :name COLLATE NOCASE AND NOT {_IS_PAGE}"):
            return own
        warn_once(log, _KEPT_APART)
    names = (qualified_name(name, record.source, number) for number in count(1))
    return next(name for name in names if not _known_spelling(db, name, old))


def qualified_name(name: str, source: str, number: int) -> str:
    """Return a name with its source, such as `Tom (cats.example)`, and any number above 1."""
    site = (urlsplit(source).hostname if "://" in source else None) or PurePath(source).name
    return f"{name} ({site})" if number == 1 else f"{name} ({site}, {number})"


def _known_spelling(db: Connection, name: str, old: Row | None = None) -> str | None:
    """Return the name as other entries spell it, if any has it, so that `rex` joins `Rex`.

    The column ignores the case of ASCII letters.
    """
    query = "SELECT entity FROM entries WHERE entity = ? AND row IS NOT ? LIMIT 1"
    found = db.execute(query, [name, old and old["row"]]).fetchone()
    return found[0] if found else None


def join(db: Connection, names: Sequence[str]) -> None:
    """Make these entities one, under the first name.

    Raises:
        SetupError: The library has no entity of one of the names.
    """
    known = [_known_spelling(db, name) for name in names]
    if None in known:
        raise SetupError(
            f"There is no entity {names[known.index(None)]!r}. "
            "`library list --json` shows their names."
        )
    for other in known[1:]:
        db.execute("UPDATE entries SET entity = ? WHERE entity = ?", [known[0], other])
