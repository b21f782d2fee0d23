"""The stored vectors: which embedder made them, filling in missing ones, and replacing all."""

import io
from collections.abc import Callable, Iterator
from sqlite3 import Connection
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image

from tooling.embedders import PictureEmbedder, SentenceEncoder, Vectors
from tooling.errors import BadInput
from tooling.library import store
from tooling.library.database import Database

Items = Literal["pictures", "passages"]

STORED_TYPE = np.dtype("<f2")

# A kill loses at most one batch. Passages come in many, so that those of like length can meet.
_BATCH = {"pictures": 16, "passages": 256}


class Space(NamedTuple):
    row: int
    items: Items
    embedder: str


def find_space(db: Connection, items: Items, *, live: bool = True) -> Space | None:
    query = "SELECT row, items, embedder FROM spaces WHERE items = ? AND live = ?"
    found = db.execute(query, [items, live]).fetchone()
    return Space(*found) if found else None


def ensure_space(db: Connection, items: Items, embedder: str, *, live: bool = True) -> Space:
    """The embedder's space. One of another embedder in its place is dropped with its vectors."""
    if (space := find_space(db, items, live=live)) and space.embedder == embedder:
        return space
    db.execute("DELETE FROM spaces WHERE items = ? AND live = ?", [items, live])
    query = "INSERT INTO spaces (items, live, embedder) VALUES (?, ?, ?) RETURNING row"
    return Space(db.execute(query, [items, live, embedder]).fetchall()[0][0], items, embedder)


def make_live(db: Connection, space: Space) -> None:
    if not db.execute("SELECT 1 FROM spaces WHERE row = ?", [space.row]).fetchone():
        raise BadInput("Another program re-embedded the library meanwhile. Run this again.")
    db.execute("DELETE FROM spaces WHERE items = ? AND row != ?", [space.items, space.row])
    db.execute("UPDATE spaces SET live = 1 WHERE row = ?", [space.row])


def dimensions(db: Connection, space: Space | None) -> int:
    """The length of the space's vectors, or 0 while it has none."""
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
    return {item: np.frombuffer(data, STORED_TYPE).astype(np.float32) for item, data in found}


def check_dimensions(space: Space, stored: int, vectors: Vectors) -> None:
    if stored and stored != vectors.shape[1]:
        raise BadInput(
            f"{space.embedder} now gives vectors of {vectors.shape[1]} numbers, and the library's "
            f"have {stored}, so the model has changed. Run: memeagent library reembed"
        )


def decode(jpeg: bytes) -> Image.Image:
    return Image.open(io.BytesIO(jpeg), formats=["JPEG"]).convert("RGB")


class Filler:
    """Gives a vector to each item that lacks one in a space. It looks at no item twice."""

    def __init__(
        self, database: Database, space: Space, embed: Callable[[list[int]], dict[int, Vectors]]
    ) -> None:
        self.space = space
        self._database = database
        self._embed = embed
        self._last = 0

    @classmethod
    def of_pictures(cls, database: Database, space: Space, embedder: PictureEmbedder) -> "Filler":
        def embed(rows: list[int]) -> dict[int, Vectors]:
            query = "SELECT row, jpeg FROM pictures WHERE row IN (SELECT value FROM json_each(?))"
            with database.reading() as db:
                jpegs = dict(db.execute(query, [store.as_json(rows)]))
            vectors = embedder.embed_pictures([decode(jpeg) for jpeg in jpegs.values()])
            return dict(zip(jpegs, vectors, strict=True))

        return cls(database, space, embed)

    @classmethod
    def of_passages(cls, database: Database, space: Space, encoder: SentenceEncoder) -> "Filler":
        def embed(rows: list[int]) -> dict[int, Vectors]:
            with database.reading() as db:
                passages = store.passages_at(db, rows)
            # A passage often says only "he" or "it", so the title goes with it.
            texts = [f"{one.title}: {one.text or ', '.join(one.aliases)}" for one in passages]
            vectors = encoder.embed([text.removesuffix(": ") for text in texts])
            return dict(zip((one.row for one in passages), vectors, strict=True))

        return cls(database, space, embed)

    def fill(self) -> Iterator[int]:
        """Yields the size of each batch once it is stored. The model runs outside any lock."""
        while rows := self._missing():
            if vectors := self._embed(rows):
                self._keep(vectors)
            self._last = rows[-1]
            yield len(vectors)

    def _missing(self) -> list[int]:
        items = self.space.items
        with self._database.reading() as db:
            found = db.execute(
                f"""SELECT row FROM {items} WHERE row > ? AND NOT EXISTS
                (SELECT 1 FROM {items}_vectors WHERE item = {items}.row AND space = ?)
                ORDER BY row LIMIT ?""",
                [self._last, self.space.row, _BATCH[items]],
            ).fetchall()
            if not found:
                self._last = db.execute(f"SELECT ifnull(max(row), 0) FROM {items}").fetchone()[0]
        return [row for (row,) in found]

    def _keep(self, vectors: dict[int, Vectors]) -> None:
        items = self.space.items
        rows = np.stack(list(vectors.values()))
        with self._database.writing() as db:
            check_dimensions(self.space, dimensions(db, self.space), rows)
            # Selecting skips an item or a space that another writer has removed meanwhile.
            db.executemany(
                f"""INSERT OR IGNORE INTO {items}_vectors (space, item, vector)
                SELECT spaces.row, {items}.row, ? FROM spaces, {items}
                WHERE spaces.row = ? AND {items}.row = ?""",
                [
                    (vector.tobytes(), self.space.row, item)
                    for item, vector in zip(vectors, rows.astype(STORED_TYPE), strict=True)
                ],
            )
