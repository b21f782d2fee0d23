"""Reading and writing entries, within a transaction that the caller holds."""

import io
import json
import os
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import replace
from itertools import count
from pathlib import Path
from sqlite3 import Connection, Row
from typing import Any, Literal, NamedTuple

from PIL import Image

from tooling.library.entities import entity_for
from tooling.library.entries import Entry, SourceEntry, StoredPicture
from tooling.library.spelling import folded
from tooling.library.terms import terms
from tooling.sentences import split_passages

Outcome = Literal["added", "updated", "skipped"]

_ENTRIES = """
    SELECT *, EXISTS (SELECT 1 FROM pictures WHERE entry = entries.row) AS has_picture FROM entries
"""
_WITH_ITS_ENTITY = "id = :id OR entity = (SELECT entity FROM entries WHERE id = :id)"


class Passage(NamedTuple):
    row: int
    text: str
    """The passage's words, or `""` for the passage that stands for the title and aliases."""
    id: str
    title: str
    aliases: list[str]
    url: str | None
    entity: str | None
    opens: bool
    """Whether it is its entry's first passage."""
    has_picture: bool


def as_json(numbers: Iterable[int]) -> str:
    """Return row numbers as JSON, for `IN (SELECT value FROM json_each(?))`, which has no limit."""
    return json.dumps(list(numbers))


def passages_at(db: Connection, rows: Iterable[int]) -> list[Passage]:
    found = db.execute(
        """SELECT passages.row, passages.text, id, title, aliases, url, entity,
        passages.row = (SELECT min(row) FROM passages WHERE entry = entries.row),
        EXISTS (SELECT 1 FROM pictures WHERE entry = entries.row)
        FROM passages JOIN entries ON entries.row = entry
        WHERE passages.row IN (SELECT value FROM json_each(?)) ORDER BY passages.row""",
        [as_json(rows)],
    )
    return [
        Passage(row, text, id, title, json.loads(aliases), url, entity, bool(opens), bool(pictured))
        for row, text, id, title, aliases, url, entity, opens, pictured in found
    ]


def entries_after(db: Connection, row: int, limit: int) -> dict[int, Entry]:
    query = f"{_ENTRIES} WHERE row > ? ORDER BY row LIMIT ?"
    return {found["row"]: _entry(found) for found in db.execute(query, [row, limit])}


def entry_with_id(db: Connection, id: str) -> Entry | None:
    found = db.execute(f"{_ENTRIES} WHERE id = ?", [id]).fetchone()
    return _entry(found) if found else None


def opening(db: Connection, id: str) -> str:
    """Return an entry's first passage or, if it has no text, the first passage of its entity."""
    found = db.execute(
        f"""SELECT passages.text FROM passages JOIN entries ON entries.row = entry
        WHERE ({_WITH_ITS_ENTITY}) AND passages.text != ''
        ORDER BY id != :id, passages.row LIMIT 1""",
        {"id": id},
    ).fetchone()
    return str(found[0]) if found else ""


def full_text(db: Connection, id: str) -> str:
    """An entry's text, followed by whatever else is written of its entity."""
    query = f"SELECT text FROM entries WHERE ({_WITH_ITS_ENTITY}) ORDER BY id != :id, row"
    texts = dict.fromkeys(text for (text,) in db.execute(query, {"id": id}) if text)
    return "\n\n".join(texts)


def passages_of_entity(db: Connection, id: str) -> dict[int, str]:
    """Return the passages of `full_text` by their rows, in order, and each text only once."""
    found = db.execute(
        f"""SELECT passages.row, passages.text FROM passages JOIN entries ON entries.row = entry
        WHERE ({_WITH_ITS_ENTITY}) AND passages.text != '' ORDER BY id != :id, passages.row""",
        {"id": id},
    )
    first_rows: dict[str, int] = {}
    for row, text in found:
        first_rows.setdefault(text, row)
    return {row: text for text, row in first_rows.items()}


def decode(jpeg: bytes) -> Image.Image:
    return Image.open(io.BytesIO(jpeg), formats=["JPEG"]).convert("RGB")


def known_picture(db: Connection, digest: str) -> StoredPicture | None:
    found = db.execute("SELECT jpeg FROM pictures WHERE digest = ? LIMIT 1", [digest]).fetchone()
    return StoredPicture(digest, found[0]) if found else None


def earlier_version(db: Connection, record: SourceEntry) -> Row | None:
    found: Row | None = db.execute(
        f"{_ENTRIES} WHERE source = ? AND key = ?", [record.source, record.key]
    ).fetchone()
    return found


def put(db: Connection, record: SourceEntry, picture: StoredPicture | None) -> Outcome:
    """Add or update an entry. What has not changed keeps its rows, and so its vectors."""
    if old := earlier_version(db, record):
        record, picture = _losing_nothing(db, old, record, picture)
    entry = record.entry
    picture_digest = picture.digest if picture else None
    values: dict[str, Any] = entry.model_dump() | {
        "aliases": json.dumps(entry.aliases, ensure_ascii=False),
        "entity": entity_for(db, record, old),
        "source_entity": entry.entity,
        "revised": record.revised or None,
        "source": record.source,
        "key": record.key,
        "digest": record.digest(picture_digest),
        "body_digest": record.body_digest(picture_digest),
    }
    if old:
        row = values["row"] = old["row"]
        if old["revised"] != values["revised"]:
            db.execute("UPDATE entries SET revised = :revised WHERE row = :row", values)
        is_joining = record.joins and old["entity"] != values["entity"]
        if old["digest"] == values["digest"] and not is_joining:
            return "skipped"
        db.execute(
            """UPDATE entries SET title = :title, text = :text, url = :url, aliases = :aliases,
            kind = :kind, entity = :entity, source_entity = :source_entity, digest = :digest,
            body_digest = :body_digest WHERE row = :row""",
            values,
        )
    elif _is_duplicate(db, record, picture_digest):
        _follow_move(db, record, values["digest"])
        return "skipped"
    else:
        row = db.execute(
            """INSERT INTO entries (id, source, key, digest, body_digest, title, aliases, url, kind,
            text, entity, source_entity, revised)
            VALUES (:id, :source, :key, :digest, :body_digest, :title, :aliases, :url, :kind,
            :text, :entity, :source_entity, :revised)""",
            values | {"id": _free_id(db, entry.id)},
        ).lastrowid
    if not old or any(old[name] != values[name] for name in ("title", "text", "aliases")):
        _put_passages(db, row, entry)
    _put_picture(db, row, picture)
    return "updated" if old else "added"


def _losing_nothing(
    db: Connection, old: Row, record: SourceEntry, picture: StoredPicture | None
) -> tuple[SourceEntry, StoredPicture | None]:
    """Return a new version of an entry, with what the old one has that it lacks or has older.

    An entry with another title is about something else, and inherits nothing.
    """
    entry = record.entry
    if entry.title != old["title"]:
        return record, picture
    found = db.execute("SELECT digest, jpeg FROM pictures WHERE entry = ?", [old["row"]]).fetchone()
    stored = StoredPicture(*found) if found else None
    is_older = bool(record.revised) and record.revised < (old["revised"] or "")
    if is_older or (record.abridged and len(entry.text) < len(old["text"])):
        entry = _entry(old).model_copy(update={"entity": entry.entity})
        return replace(record, entry=entry, revised=old["revised"] or ""), stored or picture
    # A text may describe the picture that it came with, and so does not pass to another.
    if not entry.text and (stored is None or picture in (None, stored)):
        entry = entry.model_copy(update={"text": old["text"]})
    return replace(record, entry=entry), picture or stored


def _is_duplicate(db: Connection, record: SourceEntry, picture_digest: str | None) -> bool:
    if not record.named_by_file:
        query, digest = "SELECT 1 FROM entries WHERE digest = ?", record.digest(picture_digest)
    elif picture_digest and not record.entry.text:
        return known_picture(db, picture_digest) is not None
    else:
        query = "SELECT 1 FROM entries WHERE body_digest = ?"
        digest = record.body_digest(picture_digest)
    return bool(db.execute(query, [digest]).fetchone())


def _follow_move(db: Connection, record: SourceEntry, digest: str) -> None:
    """Hand an entry whose source is gone to the source that now holds it."""
    query = "SELECT row, source FROM entries WHERE digest = ? AND key = ?"
    found = db.execute(query, [digest, record.key]).fetchone()
    if found and Path(found["source"]).is_absolute() and not os.path.lexists(found["source"]):
        db.execute("UPDATE entries SET source = ? WHERE row = ?", [record.source, found["row"]])


def _free_id(db: Connection, wanted: str) -> str:
    """Return the wanted id, with a numeric suffix if it is taken.

    A binary search finds the number quickly, even among thousands of entries of one name.
    """

    def id(number: int) -> str:
        return wanted if number == 1 else f"{wanted}-{number}"

    def is_free(number: int) -> bool:
        return not db.execute("SELECT 1 FROM entries WHERE id = ?", [id(number)]).fetchone()

    free = next(2**power for power in count() if is_free(2**power))
    return id(bisect_left(range(free), True, free // 2 + 1, key=is_free))


def _put_passages(db: Connection, row: int, entry: Entry) -> None:
    db.execute("DELETE FROM passages WHERE entry = ?", [row])
    passages = split_passages(entry.text)
    if entry.aliases or not passages:
        passages.append("")
    names = name_terms(entry.title, json.dumps(entry.aliases))
    for text in passages:
        added = db.execute("INSERT INTO passages (entry, text) VALUES (?, ?)", [row, text])
        db.execute(
            "INSERT INTO keywords (rowid, names, body) VALUES (?, ?, ?)",
            [added.lastrowid, names, body_terms(text)],
        )


def name_terms(title: str, aliases: str) -> str:
    return " ".join(dict.fromkeys(terms(folded("\n".join([title, *json.loads(aliases)])))))


def body_terms(text: str) -> str:
    return " ".join(terms(folded(text)))


def _put_picture(db: Connection, row: int, picture: StoredPicture | None) -> None:
    digest = picture.digest if picture else None
    db.execute("DELETE FROM pictures WHERE entry = ? AND digest IS NOT ?", [row, digest])
    if picture:
        db.execute(
            """INSERT INTO pictures (entry, digest, jpeg) SELECT :row, :digest, :jpeg
            WHERE NOT EXISTS (SELECT 1 FROM pictures WHERE entry = :row)""",
            {"row": row, "digest": digest, "jpeg": picture.jpeg},
        )


def _entry(found: Row) -> Entry:
    fields = {name: found[name] for name in Entry.model_fields}
    return Entry.model_validate(fields | {"aliases": json.loads(found["aliases"])})
