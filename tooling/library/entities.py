"""Which entity an entry belongs to, within a transaction that the caller holds.

The names in a user's own files join whatever has that name. A wiki's page is an entity of its own.
"""

from collections.abc import Sequence
from itertools import count
from pathlib import PurePath
from sqlite3 import Connection, Row
from urllib.parse import urlsplit

from tooling.library.entries import SourceEntry
from tracebuilder.runtime.errors import SetupError


def entity_for(db: Connection, record: SourceEntry, old: Row | None) -> str | None:
    """Return the name under which the library keeps a record's entity.

    `old` is the record's earlier version. It stays where it is, since the user may have joined it.
    """
    name = record.entry.entity
    if old and old["source_entity"] == name:
        return old["entity"] and str(old["entity"])
    if name is None:
        return None
    same_source = db.execute(
        """SELECT entity FROM entries WHERE source_entity = :name
        AND (source = :source OR (:is_page AND url = :url)) LIMIT 1""",
        {"name": name, "source": record.source, "is_page": record.is_page, "url": record.entry.url},
    ).fetchone()
    if same_source:
        return str(same_source[0])
    known = _known_spelling(db, name, old)
    if not known or not record.is_page:
        return known or name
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
