"""The stored vectors: which embedder made them, and reading them."""

import json
from collections.abc import Iterator
from sqlite3 import Connection
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tooling.embedders.base import Vectors
from tooling.library import store
from tooling.library.database import Database
from tracebuilder.runtime.errors import SetupError

Items = Literal["pictures", "figures", "passages"]

STORED_TYPE = np.dtype("<f2")

_PAGE = 10_000


class Space(NamedTuple):
    row: int
    items: Items
    embedder: str


def find_space(db: Connection, items: Items, *, live: bool = True) -> Space | None:
    query = "SELECT row, items, embedder FROM spaces WHERE items = ? AND live = ?"
    found = db.execute(query, [items, live]).fetchone()
    return Space(*found) if found else None


def ensure_space(db: Connection, items: Items, embedder: str, *, live: bool = True) -> Space:
    """Return the embedder's space. Another embedder's in its place is dropped with its vectors."""
    if (space := find_space(db, items, live=live)) and space.embedder == embedder:
        return space
    db.execute("DELETE FROM spaces WHERE items = ? AND live = ?", [items, live])
    query = "INSERT INTO spaces (items, live, embedder) VALUES (?, ?, ?) RETURNING row"
    return Space(db.execute(query, [items, live, embedder]).fetchall()[0][0], items, embedder)


def make_live(db: Connection, space: Space) -> None:
    if not db.execute("SELECT 1 FROM spaces WHERE row = ?", [space.row]).fetchone():
        raise SetupError("Another program re-embedded the library meanwhile. Run this again.")
    db.execute("DELETE FROM spaces WHERE items = ? AND row != ?", [space.items, space.row])
    db.execute("UPDATE spaces SET live = 1 WHERE row = ?", [space.row])


def dimensions(db: Connection, space: Space | None) -> int:
    """Return the length of the space's vectors, or 0 while it has none."""
    if space is None:
        return 0
    query = f"SELECT length(vector) FROM {space.items}_vectors WHERE space = ? LIMIT 1"
    found = db.execute(query, [space.row]).fetchone()
    return int(found[0]) // STORED_TYPE.itemsize if found else 0


def lacks_vectors(db: Connection, items: Items) -> bool:
    space = find_space(db, items)
    query = f"SELECT count(*) < (SELECT count(*) FROM {items}) FROM {items}_vectors WHERE space = ?"
    return bool(db.execute(query, [space.row if space else None]).fetchone()[0])


def vectors_at(db: Connection, space: Space, items: list[int]) -> dict[int, Vectors]:
    found = db.execute(
        f"""SELECT item, vector FROM json_each(?) CROSS JOIN {space.items}_vectors
        ON item = value AND space = ?""",
        [store.as_json(items), space.row],
    )
    return {item: decode(data) for item, data in found}


def picture_vectors(db: Connection, ids: list[str]) -> dict[str, Vectors]:
    """Return the live vector of each of these entries' pictures, by the entry's id."""
    found = db.execute(
        """SELECT entries.id, vector FROM json_each(?) CROSS JOIN entries ON entries.id = value
        JOIN pictures ON entry = entries.row JOIN pictures_vectors ON item = pictures.row
        JOIN spaces ON spaces.row = space AND live""",
        [json.dumps(ids)],
    )
    return {id: decode(data) for id, data in found}


def vector_rows(db: Connection, space: Space) -> NDArray[np.int64]:
    query = f"SELECT row FROM {space.items}_vectors WHERE space = ? ORDER BY row"
    return np.fromiter((row for (row,) in db.execute(query, [space.row])), np.int64)


def vectors_in_rows(db: Connection, space: Space, rows: list[int]) -> tuple[list[int], Vectors]:
    """Return the items and vectors of those rows of the vectors' table that still exist."""
    found = db.execute(
        f"""SELECT item, vector FROM json_each(?) CROSS JOIN {space.items}_vectors
        ON row = value AND +space = ?""",
        [store.as_json(sorted(rows)), space.row],
    ).fetchall()
    return [item for item, _ in found], _matrix([vector for _, vector in found])


def vectors_after(
    database: Database, space: Space, row: int
) -> Iterator[tuple[NDArray[np.int64], Vectors]]:
    """Yield pages of rows with their vectors. No lock is held between two of them."""
    query = f"""SELECT row, vector FROM {space.items}_vectors
        WHERE space = ? AND row > ? ORDER BY row LIMIT {_PAGE}"""
    while True:
        with database.reading() as db:
            found = db.execute(query, [space.row, row]).fetchall()
        if not found:
            return
        yield np.array([one[0] for one in found], np.int64), _matrix([one[1] for one in found])
        row = found[-1][0]


def check_dimensions(space: Space, stored: int, vectors: Vectors) -> None:
    if stored and stored != vectors.shape[1]:
        raise SetupError(
            f"{space.embedder} now gives vectors of {vectors.shape[1]} numbers, and the library's "
            f"have {stored}, so the model has changed. Run: memeagent library reembed"
        )


def decode(stored: bytes) -> Vectors:
    return np.frombuffer(stored, STORED_TYPE).astype(np.float32)


def _matrix(blobs: list[bytes]) -> Vectors:
    return decode(b"".join(blobs)).reshape(len(blobs), -1 if blobs else 0)
